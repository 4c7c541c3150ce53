"""The words that are never suggested. `Blocking.swift` is its twin."""

import functools
import struct
import unicodedata
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import regex

from gptlab.errors import GptlabError
from gptlab.files import DATA, words_in
from gptlab.text.cursor import DIGIT, ELISION, folded
from gptlab.text.tables import string_table

BETWEEN_PARTS = regex.compile(f"-|'s$|^{ELISION}")


@dataclass(frozen=True)
class Blocking:
    entries: tuple[str, ...]  # folded words, in which * stands for any letters

    @classmethod
    def of(cls, blocked: Iterable[str] | None = None, allow_offensive: bool = False) -> "Blocking":
        own = word_list("blocked", blocked)
        offensive = () if allow_offensive else words_in(DATA / "blocked_words.txt")
        return cls((*offensive, *(folded(word) for word in own if not DIGIT.search(word))))

    def blocks(self, word: str) -> bool:
        """A compound is blocked if any of its parts is. So is every word with a digit."""
        if DIGIT.search(word):
            return True
        whole, pattern = folded(word), _pattern(self.entries)
        return any(pattern.fullmatch(part) for part in {whole, *BETWEEN_PARTS.split(whole)} if part)

    def tables(self) -> dict[str, np.ndarray]:
        """An app gets only the length and the checksum of each piece between an entry's stars."""
        entries = []
        for entry in self.entries:
            pieces = entry.encode().split(b"*")
            entries.append(b"".join(struct.pack("<II", len(p), zlib.crc32(p)) for p in pieces))
        return string_table("blocked", ((entry, 0) for entry in sorted(entries)))


@functools.lru_cache(maxsize=8)
def _pattern(entries: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile("|".join(regex.escape(entry).replace(r"\*", ".*") for entry in entries))


def word_list(name: str, words: Iterable[str] | None) -> list[str]:
    """Check the argument `name`, split its phrases into words, and compose their accents (NFC)."""
    if words is None:
        return []
    listed = list(words) if isinstance(words, Iterable) else [words]
    if isinstance(words, str) or not all(isinstance(word, str) for word in listed):
        raise GptlabError(f'{name}= takes a list of words, as in ["tea", "Kyoto"].')
    return unicodedata.normalize("NFC", " ".join(listed)).split()
