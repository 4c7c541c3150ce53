"""Run the saved file against PyTorch, and time it. Runs in a worker, with default allocators."""

import statistics
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from gptlab.export import graphs
from gptlab.runtimes.base import Source
from gptlab.runtimes.loaded import Loaded
from gptlab.spec.interface import example_ids
from gptlab.spec.prompts import Prompt
from gptlab.spec.recipe import Recipe
from gptlab.study import logits

T = TypeVar("T")

# Rounding to fp16 moves logits by under 0.5% of the largest; a wrong graph, by tens of percent.
TOLERANCE = 0.03
TIMED_CALLS, TIME_BUDGET_MS = 5, 300


def verify(
    source: Source, recipe: Recipe | None, length: int, prompt: Prompt | None
) -> dict[str, Any]:
    """The fields of a `Run` that this pass learns."""
    found: dict[str, Any] = {}
    loaded, found["load_ms"] = _timed(Loaded, source)
    if source.compiled:
        del loaded
        loaded, found["warm_load_ms"] = _timed(Loaded, source)
    if recipe:
        found |= _against_reference(loaded, recipe, length)
    else:
        loaded._runtime.predict(
            *source.interface.example(length)
        )  # the first call is never typical

    example = source.interface.example(length)
    times: list[float] = []
    while len(times) < TIMED_CALLS and sum(times) < TIME_BUDGET_MS:
        times.append(_timed(loaded._runtime.predict, *example)[1])
    found["predict_ms"] = statistics.median(times)
    if prompt is not None:
        found["logits"] = logits.view(
            loaded, source.interface, recipe.model if recipe else None, prompt
        )
    return found


def _against_reference(loaded: Loaded, recipe: Recipe, length: int) -> dict[str, Any]:
    """Compare at `length` and at the shortest. The model is causal: one reference serves both."""
    ids = example_ids(recipe.model.vocab_size, length)
    expected = graphs.reference_logits(recipe.model, ids)
    errors = []
    for count in {min(recipe.shape.lengths[0], length), length}:
        actual = torch.from_numpy(loaded._logits(ids[:count]))
        pairs = zip(actual.split(16), expected[:count].split(16), strict=True)
        errors += [float((ours - theirs).abs_().max()) for ours, theirs in pairs]
    error = float(np.max(errors))
    if not np.isfinite(error):
        return {"error": 'The outputs are not finite: try precision="fp32".'}
    if error > TOLERANCE * float(expected[-16:].abs().max()):
        wrong = f"The package differs from PyTorch by {error:.3g}, more than rounding explains."
        return {"max_logit_error": error, "error": wrong}
    return {"max_logit_error": error}


def _timed(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return function(*arguments), 1000 * (time.perf_counter() - start)
