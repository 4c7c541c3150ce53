"""From a file to predictions: one module a runtime, behind the `Runtime` protocol."""
