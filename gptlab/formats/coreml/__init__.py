"""Core ML's `.mlpackage`."""
