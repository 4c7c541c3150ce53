"""`Lexicon`: which words follow which. `ship/TextPrediction/Lexicon.swift` is its twin.

It is a trigram model with absolute discounting. Its symbols are words in lower case, punctuation,
and a newline for the start of a message. Each has a number: its place in sorted order, plus one.
"""

import bisect
import functools
import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import regex

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.files import megabytes
from gptlab.text import corpus
from gptlab.text.tables import string_table
from gptlab.text.words import WORD, Cursor, Vocabulary, folded, straightened

SYMBOL = regex.compile(rf"{WORD.pattern}|[^ \t]")
START = "\n"
SENTENCE_ENDS = (START, ".", "?", "!")
BITS = 21  # of a symbol's number, so that three fit one key
DISCOUNT = 0.75
CONTEXT_CHARACTERS = 100
LAST = 1e-300  # a score below that of any word
FORMS = 4  # of a word for the model: with a space before it and without, each in two cases


class Lexicon:
    """Which words follow which in a text. A word or phrase that occurs only once is left out."""

    @workers.progress("Counting words")
    def __init__(self, text: corpus.Text) -> None:
        messages = corpus.messages_in(text, least_words=2)
        self._digest = digest(messages)
        forms, sequence = _read(messages)
        uses = Counter[str]()
        for form, count in zip(forms, np.bincount(sequence).tolist(), strict=True):
            uses[folded(form)] += count
        symbols = sorted(symbol for symbol in uses if uses[symbol] > 1)[: 2**BITS - 1]
        self._symbols = [symbol.encode() for symbol in symbols]
        # Punctuation and numbers are a context for words, and are never offered.
        counts = np.array([uses[s] * any(map(str.isalpha, s)) for s in symbols], np.float64)
        if not counts.any():
            raise GptlabError("The text is too short: no word occurs twice. Give more of it.")
        self._unigrams = (counts / counts.sum()).astype(np.float32)
        numbers = np.array([self._number(form) for form in forms], np.int64)
        self._keys, self._chances = _ngrams(numbers[sequence], counts > 0)
        spellings, self._capitalises = _spellings(forms, sequence)
        self._spellings = [spellings[symbol] for symbol in symbols]

    @functools.cached_property
    def nbytes(self) -> int:
        """The size of its exported tables."""
        own = sum(table.nbytes for table in self._own_tables().values())
        return own + 8 * FORMS * len(self._symbols)

    def __repr__(self) -> str:
        words = np.count_nonzero(self._unigrams)
        sizes = f"{words:,} words and {len(self._keys):,} phrases, {megabytes(self.nbytes)}"
        return f"<Lexicon of {sizes}>"

    def _candidates(
        self, cursor: Cursor, vocabulary: Vocabulary, next_tokens: np.ndarray | None
    ) -> Iterator[str]:
        """Yield the words that start as typed, the likeliest first.

        `next_tokens` is the model's probability of each token. A word's first token shares that
        with the other words that start with it, so one call of the model serves for them all.
        """
        prefix = folded(cursor.typed).encode()
        start, end = (bisect.bisect_left(self._symbols, prefix + tail) for tail in (b"", b"\xff"))
        context = [START, *SYMBOL.findall(cursor.before[-CONTEXT_CHARACTERS:])][-2:]
        scores = self._unigrams[start:end].astype(np.float64)
        for key in self._contexts(context):
            first, last = np.searchsorted(self._keys, [key << BITS, (key + 1) << BITS])
            places = (self._keys[first:last] & (2**BITS - 1)) - 1
            chances = self._chances[first:last].astype(np.float64)
            scores *= 1 - chances.sum()  # what the discounts left goes to the shorter context
            is_typed = (start <= places) & (places < end)
            scores[places[is_typed] - start] += chances[is_typed]
        if next_tokens is not None:
            tokens, shares = (table[start:end] for table in self._for_model(vocabulary))
            for form in range(FORMS // 2 if cursor.is_after_space else FORMS):
                scores += next_tokens[tokens[:, form]] * shares[:, form]
        opens_sentence = self._capitalises and context[-1] in SENTENCE_ENDS
        while scores.any():
            place = int(scores.argmax())
            word = _in_case(self._spellings[start + place], cursor.typed, opens_sentence)
            scores[place] = 0
            if word == cursor.typed and scores.any():
                scores[place] = LAST  # it saves no key, so it takes only a spare place
            else:
                yield word

    def _contexts(self, context: list[str]) -> list[int]:
        """The keys of the last symbol and of the last two, as far as they are known."""
        *earlier, last = map(self._number, context)
        return [last, *(each << BITS | last for each in earlier if each)] if last else []

    def _number(self, form: str) -> int:
        """A symbol that was left out has the number 0."""
        symbol = folded(form).encode()
        place = bisect.bisect_left(self._symbols, symbol)
        return place + 1 if self._symbols[place : place + 1] == [symbol] else 0

    @functools.lru_cache(2)  # noqa: B019 (it keeps only the last two lexicons alive)
    def _for_model(self, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
        """For each form of each word: its first token, and its share of that token's words."""
        columns = []
        for lead in ("a ", START):
            for cased in (self._spellings, [s[0].swapcase() + s[1:] for s in self._spellings]):
                skipped = len(vocabulary.encode(lead.strip(" ")))
                texts = [lead + word for word in cased]
                encoded = vocabulary.tokenizer(texts, add_special_tokens=False)["input_ids"]
                columns.append([ids[min(skipped, len(ids) - 1)] if ids else 0 for ids in encoded])
        tokens = np.array(columns, np.int32).T.clip(max=vocabulary.size - 1).copy()
        weights = np.broadcast_to(self._unigrams[:, None], tokens.shape)
        totals = np.bincount(tokens.ravel(), weights.ravel())
        return tokens, (weights / totals[tokens].clip(min=1e-30)).astype(np.float32)

    def _own_tables(self) -> dict[str, np.ndarray]:
        return {
            **string_table("symbols", ((symbol, 0) for symbol in self._symbols)),
            **string_table("spellings", ((word.encode(), 0) for word in self._spellings)),
            "unigrams": self._unigrams,
            "keys": self._keys,
            "chances": self._chances,
            "capitalises": np.array([self._capitalises], np.uint8),
        }

    def _tables(self, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
        tokens, shares = self._for_model(vocabulary)
        return self._own_tables() | {"tokens": tokens, "shares": shares}


def require_lexicon(lexicon: object) -> None:
    if not isinstance(lexicon, Lexicon | None):
        raise GptlabError(f"lexicon= takes a gl.Lexicon(text), not a {type(lexicon).__name__}.")


def digest(messages: list[str]) -> bytes:
    """Stands for a text, whatever its spacing and however it is split into messages."""
    return hashlib.sha256("".join(messages).replace(" ", "").encode()).digest()


def _read(messages: list[str]) -> tuple[list[str], np.ndarray]:
    """Each distinct symbol as it is written, and the text as places in that list."""
    places: dict[str, int] = defaultdict(lambda: len(places))
    sequence = array("i")
    for message in messages:
        sequence.extend(map(places.__getitem__, SYMBOL.findall(START + straightened(message))))
    return list(places), np.frombuffer(sequence, np.int32)


def _ngrams(numbers: np.ndarray, is_word: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of the bigrams and trigrams that end in a word, and their probabilities."""
    pairs = numbers[:-1] << BITS | numbers[1:]
    triples = numbers[:-2] << 2 * BITS | pairs[1:]
    keys, counts = np.unique(np.concatenate([pairs, triples[numbers[:-2] > 0]]), return_counts=True)
    last, middle = keys & (2**BITS - 1), keys >> BITS & (2**BITS - 1)
    is_word = np.append(False, is_word)[last]
    # A word that was left out still takes its share of its context.
    _, contexts = np.unique(keys >> BITS, return_inverse=True)
    totals = np.bincount(contexts, counts * (is_word | (last == 0)))[contexts]
    is_kept = is_word & (counts > 1) & (middle > 0)
    return keys[is_kept], ((counts - DISCOUNT)[is_kept] / totals[is_kept]).astype(np.float32)


def _spellings(forms: list[str], sequence: np.ndarray) -> tuple[dict[str, str], bool]:
    """Each symbol's usual form inside a sentence, and whether most sentences open in capitals."""
    is_end = np.array([form in SENTENCE_ENDS for form in forms])
    is_opening = np.append(True, is_end[sequence[:-1]])
    inside, opening = (np.bincount(sequence, mask) for mask in (~is_opening, is_opening))
    # A word that only opens sentences keeps the form that it has there.
    spellings = {folded(forms[at]): forms[at] for at in np.lexsort([opening, inside])}
    capitals = opening[[form[0].isupper() for form in forms]].sum()
    return spellings, capitals > opening[[form[0].islower() for form in forms]].sum()


def _in_case(word: str, typed: str, opens_sentence: bool) -> str:
    """Capitals that were typed stay. "iPhone" and "London" keep their own."""
    if typed == typed.upper() and typed[1:] != typed[1:].lower():
        return word.upper()
    wants_capital = typed[0] != typed[0].lower() if typed else opens_sentence
    return word[0].upper() + word[1:] if wants_capital and word == word.lower() else word
