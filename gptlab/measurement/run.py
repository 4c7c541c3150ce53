"""One row of a study. A reading from a device borrows its plan from the run that it matches.

The classes here are also a study's file format: add fields only with defaults.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta

from gptlab.formats import RUNTIMES
from gptlab.measurement.identity import Identity, Label, from_cell
from gptlab.measurement.probe import Phase
from gptlab.models import AnyFamily, Settings
from gptlab.spec import DEFAULTS, OPTIONS, Need, Request

COARSE_MS = 50


@dataclass(frozen=True)
class Prediction:
    """What the package expects after one token of the prompt."""

    token: str  # with its position
    top: Annotated[list[tuple[str, float]], Meta(min_length=1)]  # next tokens, with probabilities
    heat: list[float]  # the probability of each of the view's `columns`
    error: float | None  # the largest difference from PyTorch's logits
    expected: list[float] = field(default_factory=list)  # PyTorch's probability of each of `top`


@dataclass(frozen=True)
class LogitsView:
    predictions: Annotated[list[Prediction], Meta(min_length=1)]
    columns: list[str]
    prompt: str
    continuation: str
    dropped: int = 0  # tokens at the prompt's start that the package had no room for
    next_words: list[str] | None = None  # as a keyboard would offer them
    typed: str | None = None  # the start of the word that they complete

    def __post_init__(self) -> None:
        if any(len(item.heat) != len(self.columns) for item in self.predictions):
            raise ValueError("the logits do not fill their columns")


@dataclass(frozen=True)
class Run:
    """A measurement from this machine or a device. Sizes are bytes, and `None` means unknown."""

    source: Literal["measured", "reported"]
    request: Request | None = None
    label: Label = field(default_factory=Label)
    runtime: str | None = None
    length: int | None = None
    host: str | None = None
    versions: str | None = None
    load_peak: int | None = None
    settled: int | None = None
    predict_peak: int | None = None
    mapped: int | None = None
    neural_peak: int | None = None
    planned_weights: int | None = None
    planned_expanded: int | None = None  # the weights, if compressed ones were expanded
    planned_activations: int | None = None  # with the states, at the run's length
    need: Need | None = None
    package_bytes: int | None = None
    load_ms: float | None = None
    warm_load_ms: float | None = None
    predict_ms: float | None = None
    first_word_ms: float | None = None  # after a prompt of half the length
    sampled_ms: float | None = None  # the time between a device's samples
    max_logit_error: float | None = None
    kl_divergence: float | None = None
    top1_agreement: float | None = None
    error: str | None = None
    note: str | None = None
    path: str | None = None  # where the user keeps the package, if it is not in the cache
    curve: list[Phase] = field(default_factory=list)
    prompt: str | None = None  # as it was typed in the explorer
    logits: LogitsView | None = None
    failure: str | None = None  # `error` without any file path, so that it is safe to share
    digest: str | None = None  # of the package at `path`
    is_lower_bound: bool = False  # as a cell such as ">48" says
    number: int | None = None  # in the explorer, where it decides the run's colour
    sheet: str | None = None  # the name of the file that the explorer took a reading from
    resized_from: AnyFamily | None = None  # the model whose tokenizer it is meant to have
    plan_note: str | None = None  # why it has no plan, or which run a reading took one from

    @cached_property
    def model(self) -> str | None:
        return str(self.request.model) if self.request else self.label.model

    @property
    def title(self) -> str | None:
        return self.request.model.title if self.request else self.label.model

    @property
    def shape(self) -> str | None:
        if self.label.shape or not self.request:
            return self.label.shape
        return str(self.request.shape)

    @cached_property
    def settings(self) -> Settings:
        return (self.request.settings if self.request else {}) | self.label.settings

    @property
    def origin(self) -> str:
        return ", ".join(filter(None, [self.source, self.runtime]))

    @property
    def output(self) -> str:
        """All that the runtime wrote. Each phase of the curve has its own part."""
        return "".join(phase.output for phase in self.curve)

    @property
    def coarse(self) -> bool:
        """Whether the true peak may be higher, as when a spike passes between two samples."""
        return self.is_lower_bound or (self.sampled_ms or 0) > COARSE_MS

    @property
    def remark(self) -> str | None:
        every = f" It was sampled every {self.sampled_ms / 1000:g} s." if self.sampled_ms else ""
        caveat = f"Its peak is a lower bound.{every}" if self.coarse else None
        return " ".join(filter(None, [self.note, self.plan_note, caveat])) or None

    @property
    def peak(self) -> int | None:
        known = [n for n in (self.load_peak, self.settled, self.predict_peak) if n is not None]
        return max(known, default=None)

    @property
    def resident(self) -> int | None:
        """All that it held at its peak: footprint, mapped weights and the Neural Engine's."""
        if self.peak is None:
            return None
        mapped = self.mapped if self.source == "measured" else None  # a phone does not count them
        return sum(size for size in (self.peak, mapped, self.neural_peak) if size is not None)

    @property
    def has_random_weights(self) -> bool:
        return bool(self.request and self.request.has_random_weights)

    @property
    def unexplained(self) -> int | None:
        """The part of the peak that the plan does not account for."""
        if self.peak is None or self.planned_weights is None or self.planned_activations is None:
            return None
        weights = 0 if self.maps_weights else self.planned_weights
        return max(0, self.peak - weights - self.planned_activations)

    @property
    def maps_weights(self) -> bool:
        """Whether the weights are known to lie outside the footprint."""
        return self.runtime in RUNTIMES and RUNTIMES[self.runtime].maps_weights

    @cached_property
    def identity(self) -> Identity:
        found = Identity.of(self.request, self.label, self.need)
        if self.runtime:
            found.options.setdefault("format", from_cell("format", self.runtime))
        return found


def figures(curve: list[Phase]) -> dict[str, Any]:
    """A run's memory fields, read off its curve."""

    def highest(attribute: str, *names: str) -> int | None:
        values = [getattr(phase, attribute) for phase in curve if not names or phase.name in names]
        return max((value for value in values if value is not None), default=None)

    return {
        "load_peak": highest("peak", "load", "settle"),
        "settled": next((p.footprint[-1] for p in curve if p.name == "settle"), None),
        "predict_peak": highest("peak", "first predict", "later predicts"),
        "mapped": highest("mapped"),
        "neural_peak": highest("neural"),
    }


def with_plans(runs: Sequence[Run]) -> list[Run]:
    """Give each reading the plan of the run that it matches, or the reason why it has none."""
    measured: dict[object, dict[object, Run]] = defaultdict(dict)
    for run in runs:
        if run.source == "measured" and (run.need or run.planned_weights is not None):
            measured[run.identity.lengths][repr(run.identity), run.runtime, run.length] = run
    outcomes: dict[object, Run | str] = {}  # readings that state the same things share one
    found = []
    for run in runs:
        if measured and run.source == "reported" and run.planned_weights is None:
            stated = repr(run.identity), run.length
            if stated not in outcomes:
                outcomes[stated] = _run_of(run, list(measured[run.identity.lengths].values()))
            run = _with_outcome(run, outcomes[stated])
        found.append(run)
    return found


def _run_of(reading: Run, same_shape: list[Run]) -> Run | str:
    """The longest run that the reading matches, or else the reason why there is none."""
    if not same_shape:
        return f"no run has the shape {reading.shape}"
    reasons = [reading.identity.differences(run.identity, "shape") for run in same_shape]
    if not (found := [run for run, reason in zip(same_shape, reasons, strict=True) if not reason]):
        first, *_ = min(reasons, key=len)
        return f"the runs of that shape have another {first}"
    if not (found := [run for run in found if reading.length in (None, run.length)]):
        return "the runs of that shape have another length"
    if "graph" not in reading.identity.options:  # then it is probably of a plain coremltools script
        found = [run for run in found if run.identity.options.get("graph") == "traced"] or found
    longest = max(found, key=lambda run: run.length or 0).length
    plans = {(r.planned_weights, r.planned_activations): r for r in found if r.length == longest}
    if len(plans) > 1:
        return f"it matches {len(plans)} packages, so add columns for its model and options"
    (run,) = plans.values()
    return (
        run
        if run.planned_weights is not None
        else f"the run that it matches has none either ({run.remark})"
    )


def _with_outcome(reading: Run, outcome: Run | str) -> Run:
    if isinstance(outcome, str):
        return replace(reading, plan_note=f"It has no plan: {outcome}.")
    unusual = [
        f"{name}={value}"
        for name, value in outcome.identity.options.items()
        if name in OPTIONS and name not in reading.identity.options
        if value not in (getattr(DEFAULTS, name), "fp16", "traced", "own")  # too usual to name
    ]
    assumed = ", ".join(filter(None, [outcome.title, *unusual, f"length {outcome.length}"]))
    return replace(
        reading,
        planned_weights=outcome.planned_weights,
        planned_activations=outcome.planned_activations,
        plan_note=f"The plan assumes {assumed}.",
    )
