"""The explorer: a form, its estimate, and the runs so far."""
