"""Capitals and accents, as people type them or leave them out. `Spelling.swift` is its twin."""

import re
import unicodedata
from dataclasses import dataclass

from gptlab.text.cursor import folded

# Unicode does not split these into a letter and an accent, so this does. The added stroke, U+0335,
# then acts as an accent: "o" finds "ø", but "ø" does not find "o".
STROKED = str.maketrans(
    {"ł": "l\u0335", "ø": "o\u0335", "đ": "d\u0335", "ß": "ss\u0335", "œ": "oe"}
)
# What people do not bother to type: accents, apostrophes, hyphens, middle dots and joiners.
LEFT_OUT = re.compile("[\u0300-\u036f'\\-·\u200c\u200d]")
DOTLESS_I = "\u0131"
USUAL, LOWER, CAPITAL = range(3)  # how a word is written in a phrase


@dataclass(frozen=True)
class Alphabet:
    is_turkic: bool = False  # whether i and its dotless twin each have a capital of their own

    @classmethod
    def of(cls, text: str) -> "Alphabet":
        return cls(sum(map(text.count, f"{DOTLESS_I}İğ")) > len(text) / 200)

    def lower(self, word: str) -> str:
        word = word.replace("I", DOTLESS_I) if self.is_turkic else word
        return word.replace("İ", "i").lower()

    def upper(self, word: str) -> str:
        return (word.replace("i", "İ") if self.is_turkic else word).upper()

    def capitalised(self, word: str) -> str:
        """A word with capitals of its own, such as "iPhone", keeps them."""
        return self.upper(word[0]) + word[1:] if word == self.lower(word) else word

    def symbol(self, word: str) -> str:
        """The form in which a lexicon counts a word."""
        return folded(self.lower(word))

    def bare(self, word: str) -> bytes:
        """The form in which a lexicon finds a word: "dont" for "Don't", and "cafe" for "café"."""
        return LEFT_OUT.sub("", self._marked(word)).encode()

    def has_marks_of(self, word: str, typed: str) -> bool:
        """Whether the word has each accent and apostrophe that was typed, in the same place."""
        missing = self._marked(typed)
        for letter in self._marked(word):
            if missing.startswith(letter):
                missing = missing[1:]
            elif not LEFT_OUT.match(letter):
                break
        return not missing

    def _marked(self, word: str) -> str:
        return unicodedata.normalize("NFD", self.symbol(word).translate(STROKED))

    def written(self, word: str, case: int, typed: str, opens_sentence: bool) -> str:
        """The word in its phrase's case. A typed first capital stays, and so does ALL CAPS."""
        if typed == self.upper(typed) and typed[1:] != self.lower(typed[1:]):
            return self.upper(word)
        word = word if case == USUAL else self.lower(word)
        is_capital = typed[0] != self.lower(typed[0]) if typed else opens_sentence
        return self.capitalised(word) if is_capital or case == CAPITAL else word
