"""From a prompt to calls: padding, the choice of a function, chunks, and what the cache holds.

`ship/templates/Predictor.swift` is its twin.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from os.path import commonprefix

import numpy as np

from gptlab.errors import GptlabError, positive_number, whole_number
from gptlab.formats import Runtime
from gptlab.spec import Arrays, Layout, describe, example_inputs
from gptlab.text.prompts import seeded_ids

Call = tuple[str, Arrays]  # a function, and its inputs

FEW_TOKENS = 3  # up to this many are read faster one by one than in a padded chunk


@dataclass(frozen=True)
class Sampling:
    """How the next token is picked. `ship/TextPrediction/Generation.swift` has its twin."""

    temperature: float = 0.0  # 0 takes the likeliest token
    seed: int = 0
    top_k: int | None = None  # only so many of the likeliest tokens are drawn from
    top_p: float | None = None  # and of those, only the fewest that have this much probability

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and self.temperature >= 0):
            raise GptlabError(f"temperature must be 0 or more, not {self.temperature!r}.")
        whole_number("seed", self.seed, 0, 2**128)
        if self.top_k is not None:
            whole_number("top_k", self.top_k)
        if self.top_p is not None and positive_number("top_p", self.top_p) > 1:
            raise GptlabError(f"top_p is a probability, so it must be at most 1, not {self.top_p}.")

    def pick(self, logits: np.ndarray, random: np.random.Generator) -> int:
        if not self.temperature:
            return int(logits.argmax())
        with np.errstate(over="ignore"):  # a tiny temperature sends all but the best to -inf
            scores = (logits.astype(np.float64) - logits.max()) / self.temperature
        if self.top_k or self.top_p:
            order = np.argsort(-scores, kind="stable")
            cumulative = np.exp(scores[order[: self.top_k]]).cumsum()
            kept = np.searchsorted(cumulative, (self.top_p or 1) * cumulative[-1]) + 1
            scores[order[kept:]] = -np.inf
        # With Gumbel noise added, the largest score is a draw from the softmax.
        return int((scores + random.gumbel(size=scores.shape)).argmax())


GREEDY = Sampling()


class Session:
    """Runs prompts. With a KV cache it reads only the new tokens, and gives the same answers."""

    def __init__(self, runtime: Runtime, layout: Layout) -> None:
        self.runtime = runtime
        self.layout = layout
        self.cached: list[int] = []  # the tokens whose keys and values are in the cache
        self.needs_reset = False  # whether the cache may hold something that no mask hides
        self.calls = 0
        self.lock = threading.RLock()  # threads share one cache, so they take turns

    def forget(self) -> None:
        self.cached = []
        self.needs_reset = True

    def logits(self, ids: list[int], first: int) -> np.ndarray:
        """A row for each position from `first` to the end of the prompt."""
        layout = self.layout
        layout.length(len(ids))
        with self.lock:
            if layout.context:
                rows = np.concatenate(list(self._through_cache(ids, first)))
                if not np.isfinite(rows[-1]).all():  # no mask hides a NaN from the next prompt
                    self.forget()
                return rows
            if layout.gives_last_row:
                ends = range(first + 1, len(ids) + 1)
                return np.concatenate([self._rows(last_call(layout, ids[:end])) for end in ends])
            if not layout.is_known:
                self.runtime.reset()
            rows = self._rows(last_call(layout, ids))[: len(ids)]  # without the padding
            return rows[first - len(ids) :]  # from the end: another tool's package may give fewer

    def generate(self, ids: list[int], count: int, sampling: Sampling = GREEDY) -> Iterator[int]:
        count = whole_number("The number of new tokens", count, 0)
        shape = self.layout.shape
        if shape and len(ids) + count - 1 > shape.longest:
            raise GptlabError(
                f"A prompt of {len(ids)} tokens and {count} new ones do not fit {shape}: "
                "ask for fewer, or convert a longer shape."
            )
        tokens = list(ids)
        random = np.random.default_rng(sampling.seed)
        for _ in range(count):
            tokens.append(sampling.pick(self.logits(tokens, len(tokens) - 1)[-1], random))
            yield tokens[-1]

    def prepare_last_call(self, ids: list[int]) -> Call:
        """Fill the cache for a prompt, and return the call that would give its last logits."""
        self.layout.length(len(ids))
        if self.layout.context:
            list(self._through_cache(ids[:-1], first=len(ids)))
        return last_call(self.layout, ids)

    def _through_cache(self, ids: list[int], first: int) -> Iterator[np.ndarray]:
        """Read what the cache lacks of `ids`, and yield the rows from `first` on."""
        layout = self.layout
        done = min(first, len(commonprefix([self.cached, ids])))  # noqa: RUF071 (not paths)
        # With no prefix to reuse, clear the cache, where padding leaves its keys. A package that
        # never pads needs that only after `forget`, since its mask hides old entries.
        if not done and (self.needs_reset or layout.pads):
            self.runtime.reset()
            self.needs_reset = False
        while done < len(ids):
            next_row = max(first, done)
            goal = len(ids)
            if layout.gives_last_row:  # then a call must end at each row that is wanted
                goal = min(next_row + 1, goal)
            size = _call_size(layout, goal - done)
            start = min(done, layout.context - size)  # a chunk cannot hang over the end
            end = min(start + size, goal)
            call = _cached_call(layout, ids[start:end], start, size)
            self.cached = ids[:start]  # in case the call is interrupted
            if end <= first:
                self.calls += 1
                self.runtime.advance(*call)
            elif layout.gives_last_row:
                yield self._rows(call)
            else:
                yield self._rows(call)[next_row - start : end - start]
            self.cached = ids[:end]
            done = end

    def _rows(self, call: Call) -> np.ndarray:
        if not self.layout.logits:
            names = ", ".join(self.layout.outputs)
            raise GptlabError(f"The logits come in several outputs ({names}): use predict.")
        self.calls += 1
        logits = self.runtime.predict(*call)[self.layout.logits]
        return logits.reshape(-1, logits.shape[-1])


def last_call(layout: Layout, ids: list[int]) -> Call:
    """The call that gives a prompt's last logits. A cache must hold the tokens before it."""
    if not layout.tokens:
        wanted = describe(layout.inputs)
        raise GptlabError(f"This model takes more than a prompt ({wanted}): use predict.")
    if layout.context:
        size = layout.inputs[0].at(1)[-1]
        start = max(0, len(ids) - size)
        return _cached_call(layout, ids[start:], start, size)
    size = layout.shape.fit(len(ids)) if layout.shape else len(ids)
    return _call(layout, layout.function_for(len(ids)), ids, len(ids) - 1, size)


def example_call(layout: Layout, length: int) -> Call:
    """The function and the seeded inputs for a run at `length`."""
    if layout.tokens and layout.vocab_size:
        return last_call(layout, seeded_ids(layout.vocab_size, length))
    name = layout.function_for(length)
    return name, example_inputs(layout.functions[name], length)


def largest_call(layout: Layout, length: int) -> Call:
    """As `example_call`, for the function that needs the most memory."""
    if not (layout.chunk and layout.vocab_size):
        return example_call(layout, length)
    ids = seeded_ids(layout.vocab_size, length)[-layout.chunk :]
    return _cached_call(layout, ids, length - len(ids), layout.chunk if layout.pads else len(ids))


def _call_size(layout: Layout, unread: int) -> int:
    """The tokens in the next call, with its padding."""
    if not layout.chunk:
        return 1
    if not layout.pads:
        return min(layout.chunk, unread)
    has_one_token_function = len(layout.functions) > 1
    return 1 if unread <= FEW_TOKENS and has_one_token_function else layout.chunk


def _cached_call(layout: Layout, ids: list[int], start: int, size: int) -> Call:
    function = layout.chunk_function if size > 1 else layout.default_function
    return _call(layout, function, ids, start, size)


def _call(layout: Layout, function: str, ids: list[int], position: int, size: int) -> Call:
    """Padding goes on the right, where no token looks. It repeats the last token, since the row
    of token 0 may be all zeros, which gives NaN where an epsilon is flushed to zero.
    """
    tokens, *others = layout.functions[function]
    padded = np.full((*tokens.at(1)[:-1], size), ids[-1], tokens.dtype)
    padded[..., : len(ids)] = ids
    values = {layout.position: position, layout.row: len(ids) - 1}
    scalars = {spec.name: np.array([values[spec.name]], spec.dtype) for spec in others}
    return function, {tokens.name: padded} | scalars
