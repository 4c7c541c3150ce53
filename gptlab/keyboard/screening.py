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
from gptlab.text.cursor import ADDRESS, DIGIT, WORD, folded, straightened

GAP = ""  # stands for a word that was left out. No phrase crosses it
# A street and house number, and the rest of the line, which may name the town.
STREET = regex.compile(
    r"""(?ix) (?<!\S)
    (?: \d\S{0,8}[ ] (?:\S+[ ]){0,3}
        (?: street | st | road | rd | avenue | ave | lane | ln | drive | dr | court | close | place
          | square | boulevard | blvd | way | terrace | crescent | gardens | rue | chemin )\b
      | (?: calle | avenida | via | piazza | rua | \S{0,30}(?:straße|strasse|straat|weg|laan) )
        [ ] (?:\S+[ ]){0,3} \d
    ) .*"""
)
# As in "my password is ...", but not in a question such as "what the password is again?".
STATES_IT = regex.compile(r"(?: is|:| ?=) (?!.{0,200}\?)\S")
ANSWERS = 3  # the messages after one that asks for a secret, any of which may give it
SPACED = regex.compile(r" ?\S+")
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

    for message, is_secret in _marked(list(map(straightened, messages))):
        start = len(sequence)
        sequence.append(places[START])
        if is_secret:
            kept_back.update((word, NEAR_SECRET) for word in WORD.findall(message))
            message = ""
        for unspaced in message.split():
            symbols, reason = read(unspaced)
            sequence.extend(symbols)
            if reason:
                kept_back[unspaced, reason] += 1
        lengths.append(len(sequence) - start)
    owners = np.repeat(np.array(list(map(fingerprint, messages)), np.uint32), lengths)
    return Screened(list(places), np.frombuffer(sequence, np.int32), owners, kept_back)


def public_words(messages: list[str]) -> Counter[str]:
    """Count what lies between spaces, with the space before it, unless it may be a secret."""
    public = (message for message, is_secret in _marked(messages) if not is_secret)
    counts = Counter(word for message in public for word in SPACED.findall(message))
    return Counter({word: uses for word, uses in counts.items() if not _why_private(word.strip())})


def fingerprint(message: str) -> int:
    """Two messages are the same if they have the same letters, so a pasted one counts once."""
    return zlib.crc32(NOT_A_LETTER.sub("", folded(message)).encode())


def _why_private(unspaced: str) -> str | None:
    if ADDRESS.search(unspaced):
        return IN_ADDRESS
    return HAS_DIGIT if DIGIT.search(unspaced) else None


def _marked(messages: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield each message, and whether it may hold a secret.

    A street address is joined into one word, which is then left out for its digit.
    """
    awaited = 0  # how many more messages may answer a request for a secret
    for message in messages:
        plain = _plain(message)
        cues = list(_cues().finditer(plain))
        if DIGIT.search(message):  # STREET is slow, and never matches without a digit
            message = STREET.sub(lambda street: street[0].replace(" ", "_"), message)
        yield message, bool(cues) or awaited > 0
        is_asking = cues and not STATES_IT.match(plain, cues[-1].end())
        awaited = ANSWERS if is_asking else awaited - 1


@functools.cache
def _cues() -> regex.Pattern[str]:
    cues = _plain("|".join(words_in(DATA / "secret_words.txt")))
    choices = cues.replace("_", " ").replace("*", r"\pL*")
    return regex.compile(rf"(?<!\pL)(?:{choices})(?!\pL)")


def _plain(text: str) -> str:
    text = folded(text)
    return text if text.isascii() else regex.sub(r"\pM", "", unicodedata.normalize("NFD", text))
