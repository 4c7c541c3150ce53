"""A Core ML program as data. Nothing here imports coremltools."""
