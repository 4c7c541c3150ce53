"""The words that are safe to ship: those of a language, or of the user's own list."""

import functools
import gzip
import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import metadata, resources

import regex

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.keyboard.spelling import Alphabet
from gptlab.text.blocking import word_list
from gptlab.text.cursor import ELISION, WORD, folded, straightened

Choice = str | Iterable[str] | os.PathLike[str] | None

PACKAGE = "pyspellchecker"
LANGUAGES = "en es fr de it pt nl ru ar fa lv eu".split()
LEAST_COVERED = 0.65  # of a text's words, by its language
SURELY_COVERED = 0.9  # then no other language is tried
LIMIT_MB = 64
LOAN_WORD_COUNT = 500  # just enough to put a word such as "café" among the common ones
PRONOUNS = ("I", "I'm", "I'll", "I've", "I'd")
ELIDED = regex.compile(f"^{ELISION}")
ENTRY = regex.compile(rf"^[^\w#\n]*(?=\pL)({WORD.pattern})(?:[^\w\n]+(\d{{1,15}}))?", regex.M)
CREDIT = f"""The words and counts in lexicon.safetensors come in part from the dictionaries of
{PACKAGE} (github.com/barrust/pyspellchecker), whose licence follows. Its makers counted the words
in the OpenSubtitles corpus of OPUS (Lison and Tiedemann, 2016), from www.opensubtitles.org.

"""


@dataclass(frozen=True)
class Dictionary:
    counts: dict[str, float]  # by symbol
    spellings: dict[str, str] = field(default_factory=dict)  # where they are not the symbols
    language: str | None = None
    alphabet: Alphabet = field(default_factory=Alphabet)

    def knows(self, symbol: str) -> bool:
        return symbol in self.counts or ELIDED.sub("", symbol) in self.counts

    def commonest(self, count: int) -> list[str]:
        return sorted(self.counts, key=self.counts.__getitem__, reverse=True)[:count]


def choose(choice: Choice, words: Counter[str], alphabet: Alphabet) -> Dictionary | None:
    """The dictionary that `choice` names, for a text that has these `words`."""
    if choice is None:
        return None
    if isinstance(choice, os.PathLike):
        return _own(files.read_text(files.absolute(choice), LIMIT_MB), alphabet)
    if not isinstance(choice, str):
        return _own("\n".join(word_list("dictionary", choice)), alphabet)
    if choice == "auto":
        return _covering(words)
    if choice not in LANGUAGES:
        raise _refusal(f"There is no dictionary for {choice!r}")
    return _of_language(choice)


def licence() -> str:
    """What must go with the words of a language's dictionary."""
    return CREDIT + str(metadata.distribution(PACKAGE).read_text("licenses/LICENSE"))


def _covering(words: Counter[str]) -> Dictionary:
    shares = {}
    for language in LANGUAGES:
        knows = _of_language(language).knows
        known = sum(count for word, count in words.items() if knows(folded(word)))
        shares[language] = known / words.total() if words else 1
        if shares[language] >= SURELY_COVERED:
            break
    best = max(shares, key=shares.__getitem__)
    if shares[best] < LEAST_COVERED:
        raise _refusal(
            f"No dictionary covers the text ({best} has {shares[best]:.0%} of its words)"
        )
    return _of_language(best)


def _refusal(cause: str) -> GptlabError:
    choices = f"one of {', '.join(LANGUAGES)}; a list of your language's words, or a Path to one"
    return GptlabError(f"{cause}. Pass dictionary= {choices}; or None, if the text is public.")


@functools.lru_cache(maxsize=1)
def _of_language(language: str) -> Dictionary:
    file = resources.files("spellchecker") / "resources" / f"{language}.json.gz"
    counts = json.loads(gzip.decompress(file.read_bytes()))
    if language != "en":
        return Dictionary(counts, language=language)
    # The English list is all in lower case, and it has no counts for words such as "café".
    counts |= {word: LOAN_WORD_COUNT for word in counts if not word.isascii()}
    return Dictionary(counts, {folded(word): word for word in PRONOUNS}, language)


def _own(text: str, alphabet: Alphabet) -> Dictionary:
    """Read a word on each line, perhaps with its count. Without counts, earlier means commoner."""
    entries = ENTRY.findall(unicodedata.normalize("NFC", straightened(text)))
    if not entries:
        raise GptlabError("The dictionary is empty: give it a word on each line.")
    initials = [alphabet.bare(word)[:1] for word, _ in entries]
    if initials == sorted(initials):  # it is alphabetical, so rank the short words first
        entries.sort(key=lambda entry: len(entry[0]))
    counts: dict[str, float] = {}
    spellings: dict[str, str] = {}
    for rank, (word, count) in enumerate(entries):
        symbol = alphabet.symbol(word)
        counts[symbol] = counts.get(symbol, 0) + (int(count or 0) or 1 / (10 + rank))
        spellings[symbol] = max(word, spellings.get(symbol, ""))  # lower case, if it has both
    return Dictionary(counts, spellings, alphabet=alphabet)
