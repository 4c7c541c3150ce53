"""A checkpoint's tokenizer, as transformers loads it. Remote code is never run."""

from contextlib import suppress
from typing import Any

from gptlab.errors import refusing
from gptlab.models.checkpoints import Checkpoint
from gptlab.models.configs import read_config

SAMPLE_TEXT = "We don't meet at 10, but in the café."


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    from transformers import AutoTokenizer, TokenizersBackend

    def load(kind: Any) -> Any:
        return kind.from_pretrained(checkpoint.for_transformers(), trust_remote_code=False)

    with refusing(Exception, f"Cannot load the tokenizer of {checkpoint.source}"):
        settings = checkpoint.file("tokenizer_config.json")
        names_class = settings and read_config(settings).get("tokenizer_class")
        if names_class or not checkpoint.file("tokenizer.json"):
            return load(AutoTokenizer)
        # With no class named, AutoTokenizer rebuilds the file as the family's usual tokenizer,
        # which may split text differently. So it is used only if it agrees with the file.
        own = load(TokenizersBackend)
        with suppress(Exception):
            usual = load(AutoTokenizer)
            if usual.tokenize(SAMPLE_TEXT) == own.tokenize(SAMPLE_TEXT):
                return usual  # which knows the family's start and end tokens too
        return own
