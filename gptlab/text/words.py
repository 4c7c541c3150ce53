"""A model's tokens as a keyboard uses them: the part of a word that each one holds."""

import bisect
import functools
import re
from typing import Any

import numpy as np
import regex

from gptlab.errors import GptlabError
from gptlab.models import Model
from gptlab.text import prompts
from gptlab.text.cursor import LETTER, WORD, straightened

BATCH = 200  # words: with more, collecting garbage takes most of the time
PIECE = regex.compile(rf" ?(?:{LETTER}|['’·\u200C])*")
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")  # as SentencePiece spells one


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
        """The places of the pieces with this prefix. With none, of those that continue a word."""
        start = bisect.bisect_left(self.keys, prefix or b"!")  # "!" sorts just after a space
        return range(start, bisect.bisect_left(self.keys, prefix + b"\xff\xff"))


class Vocabulary:
    """A model's tokenizer as a keyboard uses it: all that is typed is plain text."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self.start_tokens = prompts.start_tokens(tokenizer)
        self.pieces = Pieces(_token_bytes(tokenizer, self.encode("a"))[:size])

    def lead(self, start: str | None = None) -> list[int]:
        """The tokens that a message follows: those of `start`, or what the model was trained on.

        Training puts the end token between texts, unless the tokenizer has a start token. In a chat
        model, the end token only ends a turn, and a message follows a line break.
        """
        if start is not None:
            ids = prompts.tokenize(start, self.tokenizer) if isinstance(start, str) else []
            if not ids or max(ids) >= self.size:
                raise GptlabError('start= takes the text before each message, such as "</s>".')
            return ids
        between = [] if self.tokenizer.chat_template else [self.tokenizer.eos_token_id]
        choices = [self.start_tokens, between, self.encode("\n")]
        return next((ids for ids in choices if ids and ids[0] in range(self.size)), [0])

    def encode(self, text: str) -> list[int]:
        """Tokens that were added to the tokenizer, but not to the model, are left out."""
        ids = prompts.tokenize(text, self.tokenizer, split_special_tokens=True)
        return [token for token in ids if token < self.size]

    def first_tokens(self, words: list[str], after: str) -> list[int]:
        """The token that starts each word, where it follows the text `after`."""
        skipped = len(self.encode(after.strip(" ")))
        found = []
        for start in range(0, len(words), BATCH):
            texts = [after + word for word in words[start : start + BATCH]]
            encoded = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False)
            found += [ids[min(skipped, len(ids) - 1)] if ids else 0 for ids in encoded["input_ids"]]
        return found


def vocabulary_of(model: Model) -> Vocabulary | None:
    """The model's vocabulary, if it has a tokenizer. It is cached, as every key asks for it."""
    return _vocabulary(model, repr(model.fingerprint()))


@functools.lru_cache(maxsize=2)
def _vocabulary(model: Model, fingerprint: str) -> Vocabulary | None:
    tokenizer = model.tokenizer()
    return Vocabulary(tokenizer, model.vocab_size) if tokenizer else None


def _token_bytes(tokenizer: Any, anchor: list[int]) -> list[bytes]:
    """Each token's bytes. It is decoded after `anchor`, as some tokenizers drop a first space."""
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
