"""From a runtime to a memory curve."""
