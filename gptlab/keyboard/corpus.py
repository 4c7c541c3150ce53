"""The user's own text, as a list of messages."""

import os
import random
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.keyboard import exports

Text = str | os.PathLike[str] | Iterable[str] | Iterable[os.PathLike[str]]

LIMIT_MB = 64


def messages_in(text: Text, least_words: int = 1) -> list[str]:
    """The messages that are not blank, with spaces and accents as a phone types them."""
    whole = "\n".join(_read(text)).encode(errors="replace").decode()  # half an emoji is no text
    lines = unicodedata.normalize("NFC", whole).splitlines()
    messages = [" ".join(line.split()) for line in lines if line.strip()]
    if messages and all(map(os.path.isfile, messages)):
        raise GptlabError(f"A string is the text itself. For the file, pass Path({messages[0]!r}).")
    if not messages:
        raise GptlabError("The text is empty: give some messages.")
    if sum(len(message.split()) for message in messages[:least_words]) < least_words:
        raise GptlabError(f"The text is too short: give at least {least_words} words.")
    return messages


def _read(text: Text) -> list[str]:
    if isinstance(text, Mapping) or hasattr(text, "column_names") or hasattr(text, "columns"):
        raise GptlabError(
            f"The text is a {type(text).__name__}: "
            'pass the column that has the messages, as in table["text"].'
        )
    parts: list[Any] = [text]
    if isinstance(text, Iterable) and not isinstance(text, str | bytes):
        parts = list(text)
    are_files = all(isinstance(part, os.PathLike) for part in parts)
    if are_files:
        paths = map(files.absolute, parts)
        parts = [message for path in paths for message in exports.read_file(path, LIMIT_MB)]
    if others := [type(part).__name__ for part in parts if not isinstance(part, str)]:
        remedy = " If a column has empty cells, call its dropna()." if "float" in others else ""
        raise GptlabError(f"Text is a string, a Path or a list of either, not {others[0]}.{remedy}")
    if sum(map(len, parts)) > LIMIT_MB * files.MB:
        raise GptlabError(f"The text is over the limit of {LIMIT_MB} MB: use a part of it.")
    if are_files:
        return parts
    if isinstance(text, str):
        return exports.read(text, "The text")
    return exports.whatsapp("\n".join(parts).strip().splitlines()) or parts


def hold_out(text: Text) -> tuple[list[str], list[str]]:
    """The messages to learn from, and the last tenth of them to judge the keyboard on."""
    messages = messages_in(text)
    learnt = len(messages) * 9 // 10
    return messages[:learnt], messages[learnt:]


def chit_chat() -> tuple[list[str], list[str]]:
    """A public corpus: messages to learn from, and those of every tenth conversation, shuffled."""
    try:
        from chitchat_dataset import Dataset
    except ImportError:
        raise GptlabError("This needs the corpus extra: pip install '.[corpus]'.") from None
    learnt: list[str] = []
    held_out: list[str] = []
    for number, conversation in enumerate(Dataset().values()):
        messages = [message["text"] for turn in conversation["messages"] for message in turn]
        (learnt if number % 10 else held_out).extend(messages)
    random.Random(0).shuffle(held_out)
    return learnt, held_out
