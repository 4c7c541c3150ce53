"""Text in and out of a model: prompts, tokenizers and words."""
