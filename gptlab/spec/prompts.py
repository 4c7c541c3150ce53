"""A prompt is text, or token ids as a list or typed out."""

import re
from collections.abc import Sequence
from typing import Any

from gptlab.errors import GptlabError, numbers_in, whole_number

Prompt = str | Sequence[int]


def encode(prompt: Prompt, tokenizer: Any = None, vocab_size: int = 2**31) -> list[int]:
    if not isinstance(prompt, str):
        ids = [whole_number("Each id of a prompt", token, 0) for token in prompt]
    elif tokenizer:
        ids = tokenizer.encode(prompt, add_special_tokens=False)
    elif re.fullmatch(r"[0-9\s,\[\]]*", prompt):
        ids = numbers_in(prompt)
    else:
        raise GptlabError("This model has no tokenizer: give the prompt as ids, like 464 3290 318.")
    if not ids:
        raise GptlabError("The prompt is empty: give at least one token.")
    if max(ids) >= vocab_size:
        raise GptlabError(f"The id {max(ids)} is outside the vocabulary, 0 to {vocab_size - 1}.")
    return ids
