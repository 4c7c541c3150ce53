"""One row of a study. These classes are also its file format: add fields only with defaults."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gptlab.probe.phases import Phase
from gptlab.spec.interface import Settings

COARSE_MS = 50


@dataclass(frozen=True)
class Prediction:
    """What the package expects after one token of the prompt."""

    token: str
    top: list[tuple[str, float]]  # the likeliest next tokens, with their probabilities
    heat: list[float]  # the probability of each of the view's `columns`
    error: float | None  # the largest difference from PyTorch's logits


@dataclass(frozen=True)
class LogitsView:
    predictions: list[Prediction]
    columns: list[str]
    prompt: str
    continuation: str


@dataclass(frozen=True)
class Run:
    """Memory is in bytes of footprint. What is not known is `None`."""

    model: str | None
    shape: str | None
    source: Literal["measured", "reported"]
    runtime: str | None = None
    length: int | None = None
    host: str | None = None
    versions: str | None = None
    settings: Settings = field(default_factory=dict)
    load_peak: int | None = None
    settled: int | None = None
    predict_peak: int | None = None
    mapped: int | None = None
    neural_peak: int | None = None
    package_bytes: int | None = None
    load_ms: float | None = None
    warm_load_ms: float | None = None
    predict_ms: float | None = None
    sampled_ms: float | None = None  # the time between a device's samples
    max_logit_error: float | None = None
    error: str | None = None
    note: str | None = None
    curve: list[Phase] = field(default_factory=list)
    logits: LogitsView | None = None

    @property
    def origin(self) -> str:
        return ", ".join(filter(None, [self.source, self.runtime]))

    @property
    def coarse(self) -> bool:
        """Whether a spike could have passed between two samples."""
        return (self.sampled_ms or 0) > COARSE_MS

    @property
    def remark(self) -> str | None:
        every = f"Its peak is a lower bound: sampled every {(self.sampled_ms or 0) / 1000:g} s."
        return " ".join(filter(None, [self.note, every if self.coarse else None])) or None

    @property
    def peak(self) -> int | None:
        known = [n for n in (self.load_peak, self.settled, self.predict_peak) if n is not None]
        return max(known, default=None)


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
