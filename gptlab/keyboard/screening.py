"""Reads messages as a sequence of symbols, with a gap wherever a secret may be."""

import functools
import unicodedata
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import regex

from gptlab.files import DATA, words_in
from gptlab.keyboard.table import START, SYMBOL
from gptlab.text.cursor import ADDRESS, WORD, folded, straightened

GAP = ""  # no phrase crosses it
STREETS = "street|st|road|rd|avenue|ave|lane|ln|drive|dr|court|place|square|boulevard|blvd"
STREET = regex.compile(rf"(?i)(?<!\S)\d\S{{0,8}} (?:\S+ ){{1,3}}(?:{STREETS})\b\S*")
DIGIT = regex.compile(r"\pN")
NOT_A_LETTER = regex.compile(r"\PL+")

HAS_DIGIT = "it has a digit"
IN_ADDRESS = "it is in an address"
NEAR_SECRET = "its message may hold a password"


@dataclass(frozen=True)
class Screened:
    forms: list[str]  # each distinct symbol, as it is written
    sequence: np.ndarray  # the text, as places in `forms`
    messages: np.ndarray  # for each item of the sequence, the `fingerprint` of its message
    kept_back: Counter[tuple[str, str]]  # by the text and the reason

    def uses(self) -> Counter[str]:
        return Counter(dict(zip(self.forms, np.bincount(self.sequence).tolist(), strict=True)))


def screen(messages: list[str]) -> Screened:
    places: dict[str, int] = defaultdict(lambda: len(places))
    sequence, lengths = array("i"), []
    kept_back = Counter[tuple[str, str]]()

    @functools.cache
    def read(unspaced: str) -> tuple[list[int], str | None]:
        reason = _why_private(unspaced)
        return [places[form] for form in ([GAP] if reason else SYMBOL.findall(unspaced))], reason

    for message, is_secret in _with_secrets_marked(list(map(straightened, messages))):
        start = len(sequence)
        sequence.append(places[START])
        if is_secret:
            kept_back.update((word, NEAR_SECRET) for word in WORD.findall(message))
            message = ""
        for unspaced in STREET.sub(lambda street: street[0].replace(" ", "_"), message).split():
            symbols, reason = read(unspaced)
            sequence.extend(symbols)
            if reason:
                kept_back[unspaced, reason] += 1
        lengths.append(len(sequence) - start)
    owners = np.repeat(np.array(list(map(fingerprint, messages)), np.uint32), lengths)
    return Screened(list(places), np.frombuffer(sequence, np.int32), owners, kept_back)


def public_words(messages: list[str]) -> Counter[str]:
    """Count what lies between spaces, with the space before it, unless it may be a secret."""
    public = (message for message, is_secret in _with_secrets_marked(messages) if not is_secret)
    counts = Counter(word for message in public for word in SPACED.findall(message))
    return Counter({word: uses for word, uses in counts.items() if not _why_private(word.strip())})


def fingerprint(message: str) -> int:
    """Two messages are the same if they have the same letters, so a pasted one counts once."""
    return zlib.crc32(NOT_A_LETTER.sub("", folded(message)).encode())


def _why_private(unspaced: str) -> str | None:
    if ADDRESS.search(unspaced):
        return IN_ADDRESS
    return HAS_DIGIT if DIGIT.search(unspaced) else None


def _with_secrets_marked(messages: list[str]) -> Iterator[tuple[str, bool]]:
    """A secret may also be the next message, after "What is the password?" or "The PIN is"."""
    is_awaited = False
    for message in messages:
        plain = _plain(message)
        cue = _cues().search(plain)
        yield message, is_awaited or bool(cue)
        is_awaited = bool(cue) and (len(plain[cue.end() :].split()) < 3 or plain[-1] in "?:")


@functools.cache
def _cues() -> regex.Pattern[str]:
    cues = _plain("|".join(words_in(DATA / "secret_words.txt")))
    choices = cues.replace("_", " ").replace("*", r"\pL*")
    return regex.compile(rf"(?<!\pL)(?:{choices})(?!\pL)")


def _plain(text: str) -> str:
    text = folded(text)
    return text if text.isascii() else regex.sub(r"\pM", "", unicodedata.normalize("NFD", text))
