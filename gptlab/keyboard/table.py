"""Which words follow which, as the arrays that an app ships. `Lexicon.swift` is its twin.

It is a trigram model. Its symbols are words, punctuation, and a newline for the start of a message.
They are sorted by their bare forms, which have no capitals, accents, apostrophes or hyphens.
Each has a number: its place, plus one. A phrase's key holds the numbers of its 2 or 3 symbols.
"""

import bisect
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import regex

from gptlab.keyboard.spelling import USUAL, Alphabet
from gptlab.text.blocking import Blocking
from gptlab.text.cursor import WORD, Cursor
from gptlab.text.tables import string_table
from gptlab.text.words import Vocabulary

SYMBOL = regex.compile(rf"{WORD.pattern}|[^ \t]")
START = "\n"
SENTENCE_ENDS = (START, ".", "?", "!")
BITS = 21  # of a symbol's number, so that three fit one key
MOST_SYMBOLS = 2**BITS - 1
CONTEXT_CHARACTERS = 100
FORMS = 4  # of a word for the model: with a space before it and without, each in two cases


@dataclass(frozen=True, eq=False)
class WordTable:
    spellings: list[str]
    unigrams: np.ndarray  # each symbol's probability, which is 0 for punctuation
    keys: np.ndarray  # of the phrases, sorted
    chances: np.ndarray  # of each phrase's last word, after the others
    cases: np.ndarray  # of that word: USUAL, LOWER or CAPITAL
    capitalises: bool  # whether sentences open with a capital
    alphabet: Alphabet

    def candidates(
        self, cursor: Cursor, vocabulary: Vocabulary, next_tokens: np.ndarray | None
    ) -> Iterator[str]:
        """Yield the words that start as typed, the likeliest first.

        `next_tokens` is the model's probability of each token. That is split, by frequency,
        among the words that start with the token, so one call of the model scores them all.
        """
        typed, prefix = cursor.typed, self.alphabet.bare(cursor.typed)
        start, end = (bisect.bisect_left(self._bare, prefix + tail) for tail in (b"", b"\xff"))
        context = [START, *SYMBOL.findall(cursor.before[-CONTEXT_CHARACTERS:])][-2:]
        scores = self.unigrams[start:end].astype(np.float64)
        cases = np.full(len(scores), USUAL)
        for key in self._contexts(context):
            phrases = slice(*np.searchsorted(self.keys, [key << BITS, (key + 1) << BITS]))
            places = (self.keys[phrases] & MOST_SYMBOLS) - 1
            chances = self.chances[phrases].astype(np.float64)
            scores *= 1 - chances.sum()  # what the phrases leave goes to the shorter context
            is_typed = (start <= places) & (places < end)
            scores[places[is_typed] - start] += chances[is_typed]
            cases[places[is_typed] - start] = self.cases[phrases][is_typed]
        if next_tokens is not None:
            tokens, shares = (table[start:end] for table in self._for_model(vocabulary))
            for form in range(FORMS // 2 if cursor.is_after_space else FORMS):
                scores += next_tokens[tokens[:, form]] * shares[:, form]
        opens_sentence = self.capitalises and context[-1] in SENTENCE_ENDS
        spare = []  # what is typed already saves no typing, so it comes last
        while scores.any():
            place = int(scores.argmax())
            spelling = self.spellings[start + place]
            word = self.alphabet.written(spelling, cases[place], typed, opens_sentence)
            scores[place] = 0
            if word == typed:
                spare = [word]
            elif self.alphabet.has_marks_of(spelling, typed):
                yield word
        yield from spare

    @functools.lru_cache(4)  # noqa: B019 (it keeps only the last few tables alive)
    def without(self, blocking: Blocking) -> "WordTable":
        """This table, less the blocked words and every phrase that has one."""
        is_kept = np.array([not blocking.blocks(word) for word in self.spellings])
        phrases = self.phrases()
        is_whole = np.append(True, is_kept)[phrases].all(axis=0)
        first, middle, last = np.append(0, is_kept.cumsum())[phrases[:, is_whole]]
        return replace(
            self,
            spellings=[self.spellings[place] for place in np.flatnonzero(is_kept)],
            unigrams=self.unigrams[is_kept],
            keys=key_of(first, middle, last),
            chances=self.chances[is_whole],
            cases=self.cases[is_whole],
        )

    def phrases(self) -> np.ndarray:
        """The numbers of each phrase's symbols, as [3, phrases]. The first of a pair is 0."""
        return split_keys(self.keys)

    @functools.cached_property
    def nbytes(self) -> int:
        own = sum(array.nbytes for array in self._own_arrays().values())
        return own + 8 * FORMS * len(self.spellings)  # a token and a share, of 4 bytes each

    def arrays(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        tokens, shares = self._for_model(vocabulary)
        return self._own_arrays() | {"tokens": tokens, "shares": shares}

    def _own_arrays(self) -> dict[str, np.ndarray]:
        return {
            **string_table("bare", ((word, 0) for word in self._bare)),
            **string_table("spellings", ((word.encode(), 0) for word in self.spellings)),
            "unigrams": self.unigrams,
            "keys": self.keys,
            "chances": self.chances,
            "cases": self.cases,
            "switches": np.array([self.capitalises, self.alphabet.is_turkic], np.uint8),
        }

    @functools.cached_property
    def _bare(self) -> list[bytes]:
        return list(map(self.alphabet.bare, self.spellings))

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {self.alphabet.symbol(word): n for n, word in enumerate(self.spellings, 1)}

    def _contexts(self, context: list[str]) -> list[int]:
        """For a context of one or two symbols: the key of its last, and the key of both."""
        *earlier, last = (self._numbers.get(self.alphabet.symbol(form)) for form in context)
        return [last, *(each << BITS | last for each in earlier if each)] if last else []

    @functools.lru_cache(2)  # noqa: B019
    def _for_model(self, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
        """For each form of each word: its first token, and its share of that token's words."""
        swapped = [word[0].swapcase() + word[1:] for word in self.spellings]
        columns = [
            vocabulary.first_tokens(words, after)
            for after in ("a ", START)
            for words in (self.spellings, swapped)
        ]
        tokens = np.array(columns, np.int32).T.clip(max=vocabulary.size - 1).copy()
        weights = np.broadcast_to(self.unigrams[:, None], tokens.shape)
        totals = np.bincount(tokens.ravel(), weights.ravel())
        return tokens, (weights / totals[tokens].clip(min=1e-30)).astype(np.float32)


def key_of(first: np.ndarray | int, middle: np.ndarray, last: np.ndarray) -> np.ndarray:
    return first << 2 * BITS | middle << BITS | last


def split_keys(keys: np.ndarray) -> np.ndarray:
    return np.stack([keys >> 2 * BITS, keys >> BITS & MOST_SYMBOLS, keys & MOST_SYMBOLS])
