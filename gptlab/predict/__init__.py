"""From a request to a package, and from a package to predictions."""
