"""Decides which words and phrases of a text may ship, and counts them."""

import numpy as np

from gptlab.errors import GptlabError
from gptlab.keyboard.dictionary import Dictionary
from gptlab.keyboard.screening import Screened
from gptlab.keyboard.spelling import CAPITAL, LOWER, USUAL, Alphabet
from gptlab.keyboard.table import (
    BITS,
    MOST_SYMBOLS,
    SENTENCE_ENDS,
    START,
    WordTable,
    key_of,
    split_keys,
)
from gptlab.text.cursor import DIGIT, WORD

COMMON_WORDS = 30_000  # of the dictionary, which every lexicon has
EVERYDAY_WORDS = 5000  # of those, which are seldom names
LEAST_MESSAGES = 3  # that a phrase must be in
DISCOUNT = 0.75  # taken from each phrase's count, for the words that never followed
DICTIONARY_WEIGHT = 20_000  # it counts as a text of so many words, but never outweighs the text


class Counting:
    def __init__(
        self, text: Screened, dictionary: Dictionary | None, allowed: list[str], alphabet: Alphabet
    ) -> None:
        self.text = text
        self.dictionary = dictionary or Dictionary({})
        self.alphabet = alphabet
        self.allowed = {alphabet.symbol(word): word for word in allowed}
        self.symbols = list(map(alphabet.symbol, text.forms))  # of each form
        is_end = np.array([form in SENTENCE_ENDS for form in text.forms])
        self.is_opening = np.append(True, is_end[text.sequence[:-1]])  # whether it opens a sentence

    def table(self) -> WordTable:
        spelt = self._spellings(self._safe_symbols())
        symbols = sorted(spelt, key=lambda symbol: (self.alphabet.bare(symbol), symbol))
        if len(symbols) > MOST_SYMBOLS:
            raise GptlabError(f"The text has over {MOST_SYMBOLS:,} distinct words: use a part.")
        numbers = {symbol: number for number, symbol in enumerate(symbols, 1)}
        sequence = np.array([numbers.get(symbol, 0) for symbol in self.symbols])[self.text.sequence]
        is_word = np.array([False, *(bool(WORD.match(symbol)) for symbol in symbols)])
        if not is_word.any():
            raise GptlabError(
                f"The text is too short: no word is in {LEAST_MESSAGES} different messages. "
                "Give more of it, or a dictionary."
            )
        unigrams = self._unigrams(symbols, np.bincount(sequence, minlength=len(is_word)) * is_word)
        phrases = self._phrases(sequence, is_word, numbers[START])
        spellings = [spelt[symbol] for symbol in symbols]
        return WordTable(spellings, unigrams, *phrases, self._capitalises(), self.alphabet)

    def _safe_symbols(self) -> set[str]:
        """The symbols that may ship: those that are allowed, or that the dictionary knows.

        Any other must be in `LEAST_MESSAGES` messages. If there is a dictionary, it must also be
        punctuation, or known words joined by hyphens. Nothing with a digit ships.
        """
        distinct, places = np.unique(np.array(self.symbols, object), return_inverse=True)
        spread = _messages_with(places[self.text.sequence], self.text.messages)
        found = {START, *self.allowed, *self.dictionary.commonest(COMMON_WORDS)}
        for symbol, messages in zip(distinct, spread, strict=True):
            is_habit = messages >= LEAST_MESSAGES and all(map(self._is_public, symbol.split("-")))
            if is_habit or self.dictionary.knows(symbol):
                found.add(symbol)
        return {symbol for symbol in found if symbol and not DIGIT.search(symbol)}

    def _is_public(self, part: str) -> bool:
        if not self.dictionary.counts or not WORD.match(part):
            return True
        return part in self.allowed or self.dictionary.knows(part)

    def _spellings(self, symbols: set[str]) -> dict[str, str]:
        """Each symbol's usual form inside a sentence.

        A form with odd capitals is kept only if it is in `LEAST_MESSAGES` messages: "monKey" may
        be a password, and "Close" a part of someone's name.
        """
        forms, sequence = self.text.forms, self.text.sequence
        inside = np.bincount(sequence, ~self.is_opening)
        spread = _messages_with(sequence, self.text.messages)
        found = dict(zip(self.symbols, map(self.alphabet.lower, forms), strict=True))
        found |= self.dictionary.spellings
        everyday = set(self.dictionary.commonest(EVERYDAY_WORDS))
        for place in np.argsort(inside, kind="stable"):
            form, symbol = forms[place], self.symbols[place]
            is_odd = symbol in everyday or any(map(str.isupper, form[1:]))
            is_plain = form == self.alphabet.lower(form) or not is_odd
            if inside[place] and (is_plain or spread[place] >= LEAST_MESSAGES):
                found[symbol] = form
        found |= self.allowed
        return {symbol: found.get(symbol, symbol) for symbol in symbols}

    def _unigrams(self, symbols: list[str], counts: np.ndarray) -> np.ndarray:
        """Each symbol's probability, from its count in the text and in the dictionary."""
        usual = self.dictionary.counts
        prior = np.array([usual.get(symbol, 0) for symbol in symbols], np.float64)
        weight = np.clip(counts.sum(), 1, DICTIONARY_WEIGHT)
        is_allowed = np.array([symbol in self.allowed for symbol in symbols])
        total = counts[1:] + is_allowed + weight * prior / (prior.sum() or 1)
        return (total / total.sum()).astype(np.float32)

    def _phrases(
        self, sequence: np.ndarray, is_word: np.ndarray, start: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sorted keys of the pairs and triples that may ship, their chances and their cases."""
        # 0 is a symbol that may not ship. It is counted, so that it lowers the others' chances.
        ends_pair = (is_word[sequence] | (sequence == 0)) & (np.roll(sequence, 1) > 0)
        pairs = np.flatnonzero(ends_pair)  # the place of each pair's last symbol
        triples = pairs[(sequence[pairs - 1] != start) & (sequence[pairs - 2] > 0)]
        ends = np.append(pairs, triples)
        firsts = np.append(np.zeros_like(pairs), sequence[triples - 2])
        found = key_of(firsts, sequence[ends - 1], sequence[ends])
        keys, places, counts = np.unique(found, return_inverse=True, return_counts=True)
        _, contexts = np.unique(keys >> BITS, return_inverse=True)
        chances = (counts - DISCOUNT) / np.bincount(contexts, counts)[contexts]
        # Each phrase takes the commonest of its last word's 3 cases.
        votes = np.bincount(3 * places + self._cases()[ends], minlength=3 * len(keys))
        cases = votes.reshape(-1, 3).argmax(axis=1)
        is_habit = _messages_with(places, self.text.messages[ends]) >= LEAST_MESSAGES
        is_kept = is_habit & is_word[split_keys(keys)[-1]]
        return keys[is_kept], chances[is_kept].astype(np.float32), cases[is_kept].astype(np.uint8)

    def _cases(self) -> np.ndarray:
        """The case of each symbol in the text. A capital that opens a sentence is ignored."""

        def case_of(form: str) -> int:
            lower = self.alphabet.lower(form)
            if form == lower:
                return LOWER
            return CAPITAL if form == self.alphabet.capitalised(lower) else USUAL

        cases = np.array(list(map(case_of, self.text.forms)), np.uint8)[self.text.sequence]
        return np.where(self.is_opening, USUAL, cases)

    def _capitalises(self) -> bool:
        """Whether most of the text's sentences start with a capital."""
        openings = np.bincount(self.text.sequence, self.is_opening)
        capitals = openings[[form[:1].isupper() for form in self.text.forms]].sum()
        return bool(capitals > openings[[form[:1].islower() for form in self.text.forms]].sum())


def _messages_with(places: np.ndarray, messages: np.ndarray) -> np.ndarray:
    """For each place, the number of different messages that it occurs in."""
    pairs = np.sort(places.astype(np.int64) << 32 | messages)
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32)
