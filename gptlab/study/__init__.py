"""From curves to answers."""
