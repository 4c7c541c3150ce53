"""The user's own text, as a list of messages."""

import os
import unicodedata
from collections.abc import Iterable

from gptlab import files
from gptlab.errors import GptlabError

Text = str | Iterable[str] | os.PathLike[str]

LIMIT_MB = 64


def messages_in(text: Text, least_words: int) -> list[str]:
    """Each line that is not blank is a message, with spaces and accents as a phone types them."""
    if isinstance(text, os.PathLike):
        text = files.read_text(files.absolute(text), LIMIT_MB)
    parts = [text] if isinstance(text, str | bytes) or not isinstance(text, Iterable) else [*text]
    if others := [type(part).__name__ for part in parts if not isinstance(part, str)]:
        raise GptlabError(f"Text is a string, a list of strings or a Path, not {others[0]}.")
    if sum(map(len, parts)) > LIMIT_MB * files.MB:
        raise GptlabError(f"The text is over the limit of {LIMIT_MB} MB: use a part of it.")
    whole = "\n".join(parts).encode(errors="replace").decode()  # half an emoji crashes a tokenizer
    lines = unicodedata.normalize("NFC", whole).splitlines()
    messages = [" ".join(line.split()) for line in lines if line.strip()]
    if len(messages) == 1 and os.path.isfile(messages[0]):
        raise GptlabError(f"A string is the text itself. For the file, pass Path({messages[0]!r}).")
    if (count := sum(len(message.split()) for message in messages[:least_words])) < least_words:
        problem = "too short" if count else "empty"
        raise GptlabError(f"The text is {problem}: give at least {least_words} words.")
    return messages
