"""From a recipe to a file on disk."""
