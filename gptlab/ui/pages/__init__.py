"""Results as pages, for a notebook or a report."""
