"""What to try: a model, a shape strategy, inputs and options, as frozen, validated values."""
