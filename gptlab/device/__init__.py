"""Evidence from phones: readings, logs, and the Swift that gathers them."""
