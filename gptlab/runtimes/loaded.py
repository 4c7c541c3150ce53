"""`load`: a model ready to call, with the same checks whatever runs it."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from gptlab.errors import GptlabError, whole_number
from gptlab.files import AnyPath
from gptlab.runtimes.base import LoadOptions, Source
from gptlab.spec.inputs import Arrays, describe


def load(
    package: AnyPath,
    runtime: str = "auto",
    *,
    function: str | None = None,
    compute_units: str | None = None,
    reshape_hint: str | None = None,
) -> "Loaded":
    """Load a package into this process."""
    source = Source.open(package, LoadOptions(runtime, function, compute_units, reshape_hint))
    held = ExitStack()
    loaded = Loaded(held.enter_context(source.prepared()))
    weakref.finalize(loaded, held.close)
    return loaded


class Loaded:
    def __init__(self, source: Source) -> None:
        self._source, self._interface = source, source.interface
        self._runtime = source.load()

    def __repr__(self) -> str:
        inputs = describe(self._interface.inputs)
        return f"<Loaded on the {self._source.options.runtime} runtime, taking {inputs}>"

    def predict(self, inputs: Mapping[str, Any]) -> Arrays:
        """Outputs by name, fp16 widened to fp32 as coremltools does. Shapes must be as declared."""
        outputs = self._runtime.predict(*self._interface.check(inputs))
        return {name: _widened(array) for name, array in outputs.items()}

    def example_inputs(self, length: int | None = None) -> Arrays:
        """Seeded inputs that `predict` accepts, at `length` or the longest."""
        return self._interface.example(self._interface.length(length))[1]

    def reset(self) -> None:
        """Return a stateful model's states to zeros."""
        self._runtime.reset()

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        """[len(ids), vocab], or [1, vocab] for logits="last". Pads, and picks the bucket."""
        every_row = self._interface.stamp.settings.get("logits") != "last"
        return _widened(self._logits(self._interface.ids(ids), every_row))

    def generate(
        self, ids: Sequence[int], count: int, *, temperature: float = 0.0, seed: int = 0
    ) -> list[int]:
        """The `count` ids that follow the prompt: greedy, or sampled if `temperature` is set."""
        tokens, count = self._interface.ids(ids), whole_number("The number of new tokens", count, 0)
        if not temperature >= 0:
            raise GptlabError(f"temperature must be 0 or more, not {temperature}.")
        shape = self._interface.shape
        if shape and len(tokens) + count - 1 > shape.longest:
            raise GptlabError(
                f"A prompt of {len(tokens)} tokens and {count} new ones do not fit {shape}: "
                "ask for fewer, or convert a longer shape."
            )
        random = np.random.default_rng(seed)
        for step in range(count):
            scores = _widened((self._call(tokens) if step else self._logits(tokens))[-1])
            if temperature:
                scores = scores / temperature + random.gumbel(size=scores.shape)
            tokens.append(int(scores.argmax()))
        return tokens[len(tokens) - count :]

    def _logits(self, ids: list[int], every_row: bool = False) -> np.ndarray:
        """A KV cache gives `every_row` if asked. Other packages give the rows that they have."""
        if not self._interface.stamp.context:
            return self._call(ids)
        self._interface.length(len(ids))
        self.reset()
        first = 1 if every_row else len(ids)
        advance = getattr(self._runtime, "advance", self._runtime.predict)
        for end in range(1, first):
            advance(*self._interface.feed(ids[:end]))
        return np.concatenate([self._call(ids[:end]) for end in range(first, len(ids) + 1)])

    def _call(self, ids: list[int]) -> np.ndarray:
        outputs = self._runtime.predict(*self._interface.feed(ids))
        name = next((name for name in outputs if "logits" in name), next(iter(outputs)))
        return outputs[name].reshape(-1, outputs[name].shape[-1])[: len(ids)]


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array
