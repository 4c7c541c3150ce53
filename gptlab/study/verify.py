"""Run the saved file against PyTorch, and time it. Runs in a worker, with default allocators."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from gptlab.export import graphs
from gptlab.runtimes.base import Runtime, Source
from gptlab.runtimes.loaded import Loaded
from gptlab.spec.inputs import Arrays, example_inputs
from gptlab.spec.interface import example_ids
from gptlab.spec.model import GPT2
from gptlab.spec.prompts import Prompt
from gptlab.spec.recipe import Recipe
from gptlab.spec.shapes import Buckets
from gptlab.study import logits

T = TypeVar("T")

# Rounding to fp16 moves logits by under 0.5% of the largest; a wrong graph, by tens of percent.
TOLERANCE = 0.03
LOSSY = 1.0  # compression moves them far too: `quality` says what that costs
ROWS = 16  # compared at a time: differences of all the logits at once would double the memory
TIMED_CALLS, TIME_BUDGET_MS = 5, 100


class Stopwatch:
    """A runtime that times its calls at one shape, so that a check can double as a timed call."""

    def __init__(self, runtime: Runtime, inputs: Arrays) -> None:
        self.runtime, self.shapes, self.reset = runtime, _shapes(inputs), runtime.reset
        self.times: list[float] = []
        self.is_warm = False  # the first call pages the weights in

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        outputs, ms = _timed(self.runtime.predict, function, inputs)
        self.times += [ms] * (self.is_warm and _shapes(inputs) == self.shapes)
        self.is_warm = True
        return outputs


def verify(
    source: Source, recipe: Recipe | None, length: int, prompt: Prompt | None
) -> dict[str, Any]:
    """The fields of a `Run` that this pass learns."""
    found: dict[str, Any] = {}
    loaded, found["load_ms"] = _timed(Loaded, source)
    if source.compiled:
        del loaded
        loaded, found["warm_load_ms"] = _timed(Loaded, source)
    function, inputs = source.interface.example(length)
    loaded._runtime = watch = Stopwatch(loaded._runtime, inputs)
    if recipe:
        found |= _judge(_pairs(loaded, recipe, length), LOSSY if recipe.weights else TOLERANCE)
    while len(watch.times) < TIMED_CALLS and sum(watch.times) < TIME_BUDGET_MS:
        watch.predict(function, inputs)
    found["predict_ms"] = statistics.median(watch.times)
    if prompt is not None:
        model = recipe.model if recipe and isinstance(recipe.model, GPT2) else None
        found["logits"] = logits.view(loaded, source.interface, model, prompt)
    return found


def _pairs(loaded: Loaded, recipe: Recipe, length: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The package's outputs and PyTorch's, at `length` and at the shortest."""
    interface = loaded._interface
    lengths = sorted({min(interface.shape.lengths[0] if interface.shape else 2, length), length})
    if isinstance(recipe.model, GPT2):
        if interface.takes_position and not recipe.kv_cache:  # a padded prompt tests the position
            lengths = sorted({*lengths, length // 2 + 1})
        if isinstance(interface.shape, Buckets):  # each is a graph of its own
            lengths = sorted({*lengths, *(n for n in interface.shape.lengths if n < length)})
        ids = example_ids(recipe.model.vocab_size, length)
        expected = graphs.reference_logits(recipe.model, ids)  # causal, so it serves every prefix
        for count in lengths:
            actual = torch.from_numpy(loaded._logits(ids[:count], every_row=True))
            wanted = expected[count - len(actual) : count]
            yield from zip(actual.split(ROWS), wanted.split(ROWS), strict=True)
        return
    for count in lengths:
        inputs = example_inputs(recipe.inputs, count)
        outputs = map(torch.from_numpy, loaded.predict(inputs).values())
        originals = graphs.module(recipe)(*map(torch.from_numpy, inputs.values()))
        yield from zip(outputs, originals, strict=True)


def _judge(pairs: Iterator[tuple[Tensor, Tensor]], tolerance: float) -> dict[str, Any]:
    errors, scales = [0.0], [0.0]
    for ours, theirs in pairs:
        if ours.squeeze().shape != theirs.squeeze().shape:
            shapes = f"{list(ours.shape)} where PyTorch gives {list(theirs.shape)}"
            return {"error": f"The package gives {shapes}: tracing may have fixed a length."}
        theirs = theirs.reshape(ours.shape).float()
        errors.append(float((theirs - ours.float()).abs_().max()))
        scales.append(max(map(abs, map(float, theirs.aminmax()))))
    error = float(np.max(errors))
    if not np.isfinite(error):
        return {"error": 'The outputs are not finite: trace the package, or try precision="fp32".'}
    if error > tolerance * max(scales):
        wrong = f"The package differs from PyTorch by {error:.3g}, more than rounding explains."
        return {"max_logit_error": error, "error": wrong}
    return {"max_logit_error": error}


def _timed(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return function(*arguments), 1000 * (time.perf_counter() - start)


def _shapes(inputs: Arrays) -> list[tuple[int, ...]]:
    return [array.shape for array in inputs.values()]
