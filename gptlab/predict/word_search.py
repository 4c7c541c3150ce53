"""The likeliest next words: a best-first search over the tokens that agree with what is typed.

`ship/TextPrediction/WordSearch.swift` is its twin, step for step.
"""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from gptlab.errors import GptlabError
from gptlab.predict.session import Session
from gptlab.text.blocking import Blocking
from gptlab.text.cursor import Cursor, cursor_in, folded
from gptlab.text.words import Pieces, Vocabulary, as_word

BYTES_PER_TOKEN = 16  # text is first cut to this much a token. A usual token has 4 bytes
MOST_TOKENS = 8  # of one word
SPARE_TOKENS = 2  # tried at each step beyond the number of words, as some lead to no new word
STEPS_PER_WORD = 3  # each may be a call of the model
# A draft is dropped below this share of its likeliest rival's probability.
PLAUSIBLE = 0.05  # less gives words like "muchfor"
MOST_WORDS = 1000


class Draft(NamedTuple):
    """The start of a word, or a whole one."""

    cost: float = 0.0  # minus the log of its probability
    tokens: tuple[int, ...] = ()
    letters: bytes = b""
    is_whole: bool = False


class Words(Protocol):
    """A lexicon, which takes the place of the search."""

    def candidates(
        self, cursor: Cursor, vocabulary: Vocabulary, next_tokens: np.ndarray | None
    ) -> Iterator[str]: ...


class WordSearch:
    """It keeps the model's answers for one context, and reuses them while a word is typed."""

    def __init__(self, session: Session, vocabulary: Vocabulary, start: str | None = None) -> None:
        self.session = session
        self.vocabulary = vocabulary
        self.start = start
        self.lead = vocabulary.lead(start)
        self.look_ahead = min(MOST_TOKENS, session.layout.length() // 2)
        self.before: str | None = None
        self.context: list[int] = []
        self.first: np.ndarray | None = None  # the probability of each token after the context
        self.followers: dict[tuple[tuple[int, ...], int], list[Draft]] = {}

    def next_words(
        self, text: str, count: int, blocking: Blocking, words: Words | None = None
    ) -> list[str]:
        def candidates(cursor: Cursor) -> Iterator[str]:
            if words:
                self._read(cursor.before)
                yield from words.candidates(cursor, self.vocabulary, self._probabilities(()))
            elif not cursor.head:  # the search knows no compounds, only their parts
                self._read(cursor.before)
                yield from self._candidates(cursor, count)

        data = text.encode(errors="replace")
        data = data[window_start(len(data), BYTES_PER_TOKEN * self.session.layout.length()) :]
        with self.session.lock:
            return offered(candidates, cursor_in(data.decode(errors="ignore")), count, blocking)

    def _read(self, before: str) -> None:
        if before != self.before:
            room = self.session.layout.length() - self.look_ahead
            self.context = window(self.lead, self.vocabulary.encode(before), room)
            self.first, self.followers, self.before = None, {}, before

    def _candidates(self, cursor: Cursor, count: int) -> Iterator[str]:
        """Yield whole words that start as typed, the likeliest first."""
        drafts = [Draft()]
        steps_left = self.look_ahead + STEPS_PER_WORD * count
        while drafts:
            draft = min(drafts, key=lambda each: each.cost)
            drafts.remove(draft)
            if draft.is_whole:
                word = as_word(draft.letters)
                if word and word.startswith(cursor.typed):
                    yield word
            elif len(draft.tokens) <= self.look_ahead and steps_left:
                steps_left -= 1
                key = draft.tokens, count
                # Once a draft covers all that is typed, its successors can serve later keystrokes.
                is_lasting = draft.tokens and len(draft.letters) >= len(cursor.typed.encode())
                if not (following := is_lasting and self.followers.get(key)):
                    chances = self._probabilities(draft.tokens)
                    following = _successors(draft, chances, self.vocabulary.pieces, cursor, count)
                if is_lasting:
                    self.followers[key] = following
                drafts += following

    def _probabilities(self, tokens: tuple[int, ...]) -> np.ndarray:
        if not tokens and self.first is not None:
            return self.first
        ids = [*self.context, *tokens]
        logits = self.session.logits(ids, len(ids) - 1)[-1].astype(np.float64)
        if not np.isfinite(logits.max()):
            raise GptlabError(
                "The package's logits have infinities or NaN: run gl.measure for details."
            )
        chances = np.exp(logits - logits.max())
        chances /= chances.sum()
        if not tokens:
            self.first = chances
        return chances


def offered(
    candidates: Callable[[Cursor], Iterator[str]], cursor: Cursor, count: int, blocking: Blocking
) -> list[str]:
    """The first distinct words that are not blocked. A compound's last part is tried alone too."""
    if cursor.is_in_address:
        return []
    words = candidates(cursor)
    if cursor.head:
        endings = filter(cursor.can_follow_head, candidates(cursor.after_head()))
        words = chain(words, (cursor.head + ending for ending in endings))
    found: dict[str, str] = {}
    while len(found) < count and (word := next(words, None)):
        if not blocking.blocks(word):
            found.setdefault(folded(word), word)
    return list(found.values())


def window(lead: list[int], ids: list[int], room: int) -> list[int]:
    """`lead`, then the end of `ids`, in at most `room` tokens."""
    kept = lead[: room - 1] if ids else lead[:room]
    return kept + ids[window_start(len(ids), room - len(kept)) :]


def window_start(length: int, room: int) -> int:
    """How much to drop from the start of `length` items, so that the rest fit in `room`.

    It grows by half the room at a time, so the KV cache stays valid in between.
    """
    step = max(1, room // 2)
    return math.ceil(max(0, length - room) / step) * step


def likeliest(count: int, scores: np.ndarray) -> np.ndarray:
    """The places of the `count` highest scores, from the highest down. A tie goes to the first."""
    least = np.partition(scores, -count)[-count] if 0 < count < len(scores) else -np.inf
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def _successors(
    draft: Draft, chances: np.ndarray, pieces: Pieces, cursor: Cursor, count: int
) -> list[Draft]:
    """The likeliest ways to add a token to `draft`, or to end it, that agree with the typing."""
    missing = cursor.typed.encode()[len(draft.letters) :]
    is_first = not draft.tokens
    leads = [b""]
    if is_first:  # A word's first token starts with a space. If none was typed, it need not.
        leads = [b" "] if cursor.is_after_space else [b" ", b""]
    ranges = [pieces.starting_with(lead + missing) for lead in leads]
    agreeing = np.concatenate([np.arange(each.start, each.stop) for each in ranges])
    chosen = list(agreeing[likeliest(count + SPARE_TOKENS, chances[pieces.tokens[agreeing]])])
    # Of the tokens that cover only a part of what is typed, only the longest is tried.
    for part in (lead + missing[:end] for end in reversed(range(len(missing))) for lead in leads):
        if (places := pieces.starting_with(part)) and pieces.keys[places[0]] == part:
            chosen.append(places[0])
            break

    def cost_of(chance: float) -> float:
        return draft.cost - math.log(max(chance, 1e-300))

    successors = []
    for place in chosen:
        token = int(pieces.tokens[place])
        letters = draft.letters + pieces.keys[place].removeprefix(b" ")
        successors.append(Draft(cost_of(chances[token]), (*draft.tokens, token), letters))
    if is_first or missing:
        return successors
    ending = 1 - chances[pieces.tokens[agreeing]].sum()  # any other token ends the word
    successors.append(Draft(cost_of(ending), letters=draft.letters, is_whole=True))
    limit = min(each.cost for each in successors) - math.log(PLAUSIBLE)
    return [each for each in successors if each.cost <= limit]
