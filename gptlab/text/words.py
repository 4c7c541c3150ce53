"""Words, as a keyboard sees them, and the part of one that each token holds."""

import bisect
import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import regex

from gptlab.errors import GptlabError
from gptlab.files import DATA
from gptlab.models import Model
from gptlab.text import prompts

INITIAL = r"[\p{L}\p{Nd}]"  # an apostrophe or a mark starts no word, and emoji end in marks
LETTER = r"[\p{L}\p{Nd}\p{Mn}\p{Mc}]"
WORD = regex.compile(f"{INITIAL}(?:'*{LETTER})*")
LAST_WORD = regex.compile(f"(?:{INITIAL}(?:{LETTER}|')*)?", regex.REVERSE)
PIECE = regex.compile(f" ?(?:{LETTER}|['’])*")
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")  # as SentencePiece spells one


class Cursor(NamedTuple):
    """A text, split at the start of its last word."""

    before: str
    is_after_space: bool  # that space belongs to the word's first token
    typed: str


def cursor_in(text: str) -> Cursor:
    text = straightened(text)
    typed = LAST_WORD.match(text)[0]
    rest = text.removesuffix(typed)
    return Cursor(rest.removesuffix(" "), rest.endswith(" "), typed)


def straightened(text: str) -> str:
    """iOS types a curly apostrophe, where most of what a model has read has a straight one."""
    return text.replace("’", "'")


def folded(word: str) -> str:
    """The form in which two spellings of one word are equal."""
    return straightened(word.lower()).replace("ς", "σ")  # noqa: RUF001 (Swift has no final sigma)


def blocking(blocked: Iterable[str] | None) -> re.Pattern[str]:
    """A pattern for the folded words that are never suggested. Swift reads it too."""
    if blocked is None:
        return _default_blocking()
    listed = list(blocked) if isinstance(blocked, Iterable) else [blocked]
    if isinstance(blocked, str) or not all(isinstance(word, str) for word in listed):
        raise GptlabError('blocked= takes a list of words, as in ["darn", "heck*"], or [].')
    choices = (re.escape(folded(word.strip())).replace(r"\*", ".*") for word in listed)
    return re.compile(f"^(?:{'|'.join(choices)})(?:'s)?$")


@functools.cache
def _default_blocking() -> re.Pattern[str]:
    lines = (DATA / "blocked_words.txt").read_text(encoding="utf-8").splitlines()
    return blocking(word for line in lines if not line.startswith("#") for word in line.split())


def as_word(letters: bytes) -> str | None:
    """The word that the bytes spell, or `None` for anything else, such as a quotation mark."""
    word = straightened(letters.decode(errors="replace")).rstrip("'")
    return word if WORD.fullmatch(word) else None


class Pieces:
    """The tokens that can be part of a word, sorted by their bytes so that a prefix is a range."""

    def __init__(self, token_bytes: list[bytes]) -> None:
        found = sorted((piece, at) for at, piece in enumerate(token_bytes) if _is_in_word(piece))
        self.keys = [piece for piece, _ in found]
        self.tokens = np.array([token for _, token in found], np.int32)

    def starting_with(self, prefix: bytes) -> range:
        """With no prefix, these are the pieces that continue a word. A space sorts before them."""
        start = bisect.bisect_left(self.keys, prefix or b"!")
        return range(start, bisect.bisect_left(self.keys, prefix + b"\xff\xff"))


class Vocabulary:
    """A model's tokenizer as a keyboard uses it: all that is typed is plain text."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self.start_tokens = prompts.start_tokens(tokenizer)
        # A model's first position predicts poorly, and an empty text needs something to follow.
        openings = [self.start_tokens, self.encode("\n"), [tokenizer.eos_token_id]]
        self.lead: list[int] = next((ids for ids in openings if ids and ids[0] in range(size)), [0])
        self.pieces = Pieces(_token_bytes(tokenizer, self.encode("a"))[:size])

    def encode(self, text: str) -> list[int]:
        """Tokens that were added to the tokenizer, but not to the model, are left out."""
        ids = prompts.tokenize(text, self.tokenizer, split_special_tokens=True)
        return [token for token in ids if token < self.size]


def vocabulary_of(model: Model) -> Vocabulary | None:
    """The model's vocabulary, if it has a tokenizer. It is cached, as every key asks for it."""
    return _vocabulary(model, repr(model.fingerprint()))


@functools.lru_cache(maxsize=2)
def _vocabulary(model: Model, fingerprint: str) -> Vocabulary | None:
    tokenizer = model.tokenizer()
    return Vocabulary(tokenizer, model.vocab_size) if tokenizer else None


def _token_bytes(tokenizer: Any, anchor: list[int]) -> list[bytes]:
    """Each token is decoded after `anchor`, as some tokenizers drop a text's first space."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of: Any = {character: byte for byte, character in bytes_to_unicode().items()}
    pairs = [[*anchor, token] for token in range(len(tokenizer))]
    texts = tokenizer.decode(pairs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    skipped = len(tokenizer.decode(anchor, clean_up_tokenization_spaces=False))
    found = []
    for token, text in enumerate(texts):
        if "\ufffd" not in text:
            found.append(text[skipped:].encode())
            continue
        # It holds a part of a character, so only its name tells its bytes.
        name = tokenizer.convert_ids_to_tokens(token)
        if match := BYTE_TOKEN.fullmatch(name):
            found.append(bytes.fromhex(match[1]))
        else:
            found.append(bytes(map(byte_of.get, name)) if set(name) <= byte_of.keys() else b"")
    return found


def _is_in_word(piece: bytes) -> bool:
    """A part of a character may yet be a letter, unless it starts as emoji do."""
    is_emoji = b"\xf0\x9f" in piece
    return bool(piece and not is_emoji and PIECE.fullmatch(piece.decode(errors="ignore")))
