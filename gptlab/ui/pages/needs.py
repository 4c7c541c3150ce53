"""What packages need against a budget, as the records that `needs.html.j2` draws."""

from dataclasses import dataclass
from typing import NamedTuple

from gptlab.files import megabytes
from gptlab.fit import Verdict, Weight, words
from gptlab.fit.judge import Fit
from gptlab.measurement.run import Run
from gptlab.ui.display import render

COLOURS = {
    "weights": "#0072B2",
    "cache": "#CC79A7",
    "activations": "#E69F00",
    "runtime": "#009E73",
    "tokenizer": "#56B4E9",
    "lexicon": "#8C6BB1",
    "app": "#808080",
}


class Part(NamedTuple):
    name: str
    mb: float
    percent: float  # of the meter's width
    colour: str


@dataclass(frozen=True)
class Meter:
    """A verdict, with parts that add up to its high end."""

    found: Verdict

    @property
    def total_mb(self) -> float:
        return sum(self.found.parts.values())

    def percent(self, mb: float) -> float:
        """A size as a share of the meter's width. An unknown peak gets a wider right margin."""
        longest = max(self.total_mb, self.found.limit.mb if self.found.limit else 0)
        return 100 * mb / (longest or 1) / (1.3 if self.found.high_mb is None else 1.08)

    @property
    def parts(self) -> list[Part]:
        sizes = self.found.parts.items()
        return [Part(name, mb, self.percent(mb), COLOURS[name]) for name, mb in sizes if mb]

    @property
    def need(self) -> str:
        return words.need(self.found)

    @property
    def lead(self) -> str:
        return words.next_step(self.found, self.found.changes, self.found.steps, are_listed=True)


def verdict_html(found: Verdict) -> str:
    return render("needs.verdict", Meter(found))


@dataclass(frozen=True)
class Row:
    """A row in a table of verdicts. The row of a phone's reading has no verdict."""

    name: str
    fit: Fit | None
    run: Run | None
    line: dict[str, str] | None = None  # the style of its curve in the explorer
    is_chosen: bool = False

    @property
    def span(self) -> str:
        return words.span(self.fit) if self.fit else ""

    def peak(self, source: str) -> str:
        """The peak that was "measured" or "reported", by this run or for the same package."""
        evidence = self.fit.evidence if self.fit else []
        runs = [self.run, *(each.run for each in evidence if each.weight > Weight.RAISES)]
        if not (run := next((each for each in runs if each and each.source == source), None)):
            return ""
        if run.error or run.peak is None:
            return "failed" if run.error else "unknown"
        return f"{'≥ ' if run.coarse else ''}{megabytes(run.peak)}"
