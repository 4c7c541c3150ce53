"""From a prompt to ids, and back to text. A prompt is text, or ids as a list or typed out."""

import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from gptlab import files, workers
from gptlab.errors import GptlabError, numbers_in, whole_number
from gptlab.models import Model, read_config

LIMIT_MB = 16  # of a file of text

T = TypeVar("T")
Prompt = str | Sequence[int]


def sample(model: Model, length: int) -> list[int]:
    """English prose, repeated if need be. A model with no tokenizer gets seeded ids."""
    if not (tokenizer := model.tokenizer()):
        return seeded_ids(model.vocab_size, length)
    ids = encode(passage(), tokenizer, model.vocab_size)
    return list(itertools.islice(itertools.cycle(ids), length))


def digest(text: Prompt) -> str:
    """A hash to store in place of a private text. Its first 16 digits ignore spacing."""
    exact = text if isinstance(text, str) else list(map(int, text))
    words = text.split() if isinstance(text, str) else exact
    loose, strict = (hashlib.sha256(ascii(each).encode()).hexdigest() for each in (words, exact))
    return f"{loose[:16]}-{strict[:8]}"


def text_of(text: Prompt | os.PathLike[str]) -> Prompt:
    """A `Path` stands for the text in its file."""
    if isinstance(text, str) and "." in text and os.path.isfile(text):
        raise GptlabError(f"{text!r} is a file's name. For its text, pass Path({text!r}).")
    if isinstance(text, os.PathLike):
        return files.read_text(files.absolute(text), LIMIT_MB)
    return text


def passage() -> str:
    return (files.DATA / "passage.txt").read_text(encoding="utf-8")


def seeded_ids(vocab_size: int, length: int) -> list[int]:
    workers.require_room(64 * length, f"A prompt of {length:,} tokens")
    return np.random.default_rng(0).integers(vocab_size, size=length).tolist()


def encode(prompt: Prompt, tokenizer: Any = None, vocab_size: int = 2**31) -> list[int]:
    if not isinstance(prompt, Iterable):
        raise GptlabError(f"A prompt is text or a list of ids, not {prompt!r}.")
    if not isinstance(prompt, str):
        ids = [whole_number("Each id of a prompt", token, 0) for token in prompt]
    elif tokenizer:
        ids = tokenize(prompt, tokenizer)
        if ids and ids[: len(start := start_tokens(tokenizer))] != start:
            ids = start + ids
    elif re.fullmatch(r"[0-9\s,\[\]]*", prompt):
        ids = numbers_in(prompt)
    else:
        raise GptlabError("This model has no tokenizer: give the prompt as ids, like 464 3290 318.")
    if not ids:
        raise GptlabError("The prompt is empty: give at least one token.")
    if max(ids) >= vocab_size:
        raise GptlabError(f"The id {max(ids)} is outside the vocabulary, 0 to {vocab_size - 1}.")
    return ids


def tokenize(text: str, tokenizer: Any, **options: Any) -> list[int]:
    """The ids of a text alone, with no start or end token."""
    text = text.encode(errors="replace").decode()  # half an emoji would crash a tokenizer
    return list(tokenizer.encode(text, add_special_tokens=False, verbose=False, **options))


def start_tokens(tokenizer: Any) -> list[int]:
    """What the tokenizer puts before every text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    is_added = [*encoded["special_tokens_mask"], 0]  # the 0 is in case "a" gives no token
    return list(encoded["input_ids"][: is_added.index(0)])


def end_tokens(model: Model, tokenizer: Any) -> list[int]:
    """Every token of the vocabulary that the tokenizer or a config names as the end of a text."""
    named = [model.config()["eos_token_id"]]
    if checkpoint := model.checkpoint:
        paths = filter(None, map(checkpoint.file, ["generation_config.json", "config.json"]))
        named = [tokenizer and tokenizer.eos_token_id]
        named += [read_config(path).get("eos_token_id") for path in paths]
    ids = [token for each in named for token in (each if isinstance(each, list) else [each])]
    return list(dict.fromkeys(n for n in ids if type(n) is int and 0 <= n < model.vocab_size))


def require_tokenizer(model: Model, tokenizer: T | None) -> T:
    if tokenizer is None:
        remedy = "use a pretrained model, or load the package and generate from ids"
        if model.checkpoint and model.checkpoint.revision:
            remedy = (
                "if the hub has one, try again with a network. "
                "If not, save the model and a tokenizer in a folder"
            )
        elif model.checkpoint:
            remedy = f"save one in {model.checkpoint.source}, with the tokenizer's save_pretrained"
        raise GptlabError(f"{model} has no tokenizer: {remedy}.")
    return tokenizer


def continuation(tokenizer: Any, prompt: list[int], new: list[int]) -> str:
    """The text that `new` adds. Some tokenizers would drop its first space if it stood alone."""
    if not tokenizer:
        return "".join(f" {token}" for token in new)
    decode = functools.partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    before = decode(prompt)
    after = decode(prompt + new)
    return str(after[len(before) :] if after.startswith(before) else decode(new))
