"""Tables of memory readings from a phone."""
