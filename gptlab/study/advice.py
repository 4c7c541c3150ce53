"""Which package to ship: one with no flexible shape, inside a budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gptlab import files
from gptlab.errors import GptlabError, require_choice
from gptlab.export import convert
from gptlab.export.package import Package
from gptlab.files import MB, megabytes
from gptlab.runtimes.base import LoadOptions
from gptlab.spec import budgets
from gptlab.spec.model import GPT2
from gptlab.spec.recipe import COMPRESSION, TARGETS, Recipe
from gptlab.spec.shapes import Buckets, Shape, Static
from gptlab.study.measure import Point, Trial, run_points
from gptlab.study.run import Run
from gptlab.study.study import Study

BASES = {
    "portable": "This rests on a plan of each graph and on the portable runtime, not on Core ML. "
    "Compressed weights count at fp16 size, because Core ML may expand them at load.",
    "coreml": "This rests on a plan of each graph and on Core ML on this Mac, not on a phone.",
}
CAVEAT = (
    "Static shapes are expected to avoid the spike at load, not proven to: confirm it on a device. "
    "The rest of your app needs room in the budget too."
)


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    planned: int  # weights, states and activations; only an estimate if there is no run
    run: Run | None = None

    @property
    def measured(self) -> int | None:
        return (
            (self.run.peak or 0) + (self.run.mapped or 0) if self.run and self.run.curve else None
        )

    @property
    def needs(self) -> int:
        return max(self.planned, self.measured or 0)

    @property
    def error(self) -> str | None:
        return self.run.error if self.run else None

    def __str__(self) -> str:
        extras = ["KV cache" if self.recipe.kv_cache else None, self.recipe.weights or "fp16"]
        return ", ".join(filter(None, [str(self.recipe.shape), *extras]))


class Advice:
    """Candidates, best first: those that fit by faithfulness then speed, the rest by nearness."""

    def __init__(self, candidates: list[Candidate], budget_mb: float, runtime: str) -> None:
        self.budget_mb, self.basis = budget_mb, f"{BASES[runtime]} {CAVEAT}"
        self._candidates = sorted(candidates, key=self._rank)
        self.study = Study(candidate.run for candidate in self._candidates if candidate.run)

    def _fits(self, candidate: Candidate) -> bool:
        return (
            bool(candidate.run) and not candidate.error and candidate.needs <= self.budget_mb * MB
        )

    def _rank(self, candidate: Candidate) -> tuple[float, ...]:
        if not (self._fits(candidate) and (run := candidate.run)):
            return 1 + bool(candidate.error), candidate.needs
        loss = run.max_logit_error if candidate.recipe.weights else 0  # fp16's rounding is a tie
        return 0, loss or 0, run.predict_ms or math.inf

    def _reason(self, candidate: Candidate) -> str:
        spare, first = self.budget_mb * MB - candidate.needs, self._candidates[0]
        if candidate.error:
            return candidate.error
        if not self._fits(candidate):
            how = "" if candidate.run else "by estimate, so it was not converted"
            return f"Misses by {megabytes(-spare)} {how}".strip() + "."
        if candidate is first:
            fed = " It reads a prompt one token a call." if candidate.recipe.kv_cache else ""
            best = "the most faithful that fits, and of those the fastest for each new token"
            return f"Fits with {megabytes(spare)} to spare: {best}.{fed}"
        is_as_faithful = self._rank(candidate)[1] == self._rank(first)[1]
        return (
            "Fits, but is slower."
            if is_as_faithful
            else "Fits and is a smaller download, but is less faithful."
        )

    @cached_property
    def best(self) -> Package:
        if not self._fits(self._candidates[0]):
            raise GptlabError(str(self))
        return convert.build(self._candidates[0].recipe)

    def __repr__(self) -> str:
        first = self._candidates[0]
        if self._fits(first):
            return f"Ship {first}, for {first.recipe.target}. {self._reason(first)}"
        if first.error:
            return f"No candidate could be verified. {first.error}"
        parts = _estimate(first.recipe)
        largest = max(parts, key=lambda name: parts[name])
        return (
            f"Nothing fits {self.budget_mb:g} MB. The nearest, {first}, misses by "
            f"{megabytes(first.needs - self.budget_mb * MB)}: shrink {largest}."
        )

    def table(self) -> pd.DataFrame:
        """`planned_mb` is weights, states and activations; `measured_mb`, footprint and mapped."""

        def row(candidate: Candidate) -> dict[str, Any]:
            run = candidate.run or Run(None, None, "measured")
            sizes = (candidate.planned, candidate.measured, run.package_bytes)
            planned, measured, download = (math.nan if n is None else n / MB for n in sizes)
            return {
                "shape": str(candidate.recipe.shape),
                "kv_cache": candidate.recipe.kv_cache,
                "weights": candidate.recipe.weights or "fp16",
                "fits": self._fits(candidate),
                "planned_mb": planned,
                "measured_mb": measured,
                "runtime": run.runtime,
                "download_mb": download,
                "max_logit_error": run.max_logit_error,
                "predict_ms": run.predict_ms,
                "reason": self._reason(candidate),
            }

        return pd.DataFrame(map(row, self._candidates))

    def export(self, folder: files.AnyPath, *, overwrite: bool = False) -> Path:
        """Write the best package, the report, and a Swift file that calls that package."""
        from gptlab.ui import remedies

        return remedies.export(self, folder, overwrite)

    def _ipython_display_(self) -> None:
        from gptlab.ui import remedies

        remedies.show_advice(self)


def advise(model: GPT2, budget_mb: float | str, max_length: int, target: str = "iOS15") -> Advice:
    """Rank the packages that take any prompt up to `max_length`, in static shapes alone."""
    budget, trial = budgets.in_mb(budget_mb), Trial(LoadOptions().resolved("coreml"))
    require_choice("target", target, TARGETS)
    if not isinstance(model, GPT2):
        raise GptlabError(f"The model must be a GPT2, not a {type(model).__name__}.")
    trusts_compression = trial.load.runtime == "coreml"
    candidates, points = [], []
    for shape, options in _choices(Static(max_length), target, trusts_compression):
        recipe = Recipe(model, shape, target=target, logits="last", **options)
        least = sum(_estimate(recipe, trusts_compression).values())
        if least > budget * MB:
            candidates.append(Candidate(recipe, least))
        else:
            points.append(Point(convert.make_recipe(model, shape, recipe.options), trial))

    def done(index: int, run: Run) -> None:
        weights = run.planned_weights if trusts_compression else run.planned_expanded
        planned = (weights or 0) + (run.planned_activations or 0)
        candidates.append(Candidate(points[index].recipe, planned, run))

    run_points(points, done)
    return Advice(candidates, budget, trial.load.runtime)


def _choices(
    static: Static, target: str, trusts_compression: bool
) -> Iterator[tuple[Shape, dict[str, Any]]]:
    layouts: list[tuple[Shape, bool]] = [(static, False)]
    if target >= "iOS18":
        layouts.append((static, True))
        if shorter := [n for n in (static.length // 16, static.length // 4) if n >= 8]:
            layouts.append((Buckets([*shorter, static.length]), False))
    for shape, kv_cache in layouts:
        yield shape, {"kv_cache": kv_cache}
    # Where compression cannot change what fits, one layout shows what it does for the download.
    for shape, kv_cache in layouts if trusts_compression else layouts[:1]:
        for weights, (oldest, _) in COMPRESSION.items():
            if target >= oldest:
                yield shape, {"kv_cache": kv_cache, "weights": weights}


def _estimate(recipe: Recipe, compressed: bool = False) -> dict[str, int]:
    """A floor under the plan, in parts, each under the name of what would shrink it."""
    model = recipe.model
    assert isinstance(model, GPT2) and recipe.shape
    length = recipe.shape.longest
    bits = COMPRESSION[recipe.weights][1] if compressed and recipe.weights else 16
    embeddings = model.vocab_size * model.n_embd * (1 if model.tie_word_embeddings else 2)
    positions = model.n_positions * model.n_embd  # a static package keeps only those that it uses
    layers = model.parameters - embeddings - positions
    keys_and_values = 2 * model.n_layer * length * model.n_embd
    scores_and_softmax = 2 * model.n_head * length**2
    return {
        "the embedding (vocab_size or n_embd)": embeddings * bits // 8,
        "the layers (n_layer, n_embd or n_inner)": layers * bits // 8,
        "max_length": 2 * (keys_and_values if recipe.kv_cache else scores_and_softmax),
    }
