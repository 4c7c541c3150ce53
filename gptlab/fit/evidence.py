"""Decides how far each of the user's measurements and readings counts in a package's verdict."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from gptlab.files import megabytes
from gptlab.fit.classes import CPU, PROCESSORS, TITLES
from gptlab.fit.subject import Subject
from gptlab.formats import RUNTIMES
from gptlab.measurement.identity import Differences, from_cell, is_misspelt
from gptlab.measurement.run import Run
from gptlab.measurement.sharing import is_computer
from gptlab.spec import as_cell

VERSION = re.compile(r"(?:OS|Version) ?(\d{1,3})", re.IGNORECASE)


class Weight(IntEnum):
    NONE = 0  # it is of something else, and is only named
    RAISES = 1  # the high end is at least this
    PARTIAL = 2  # it also takes the place of the low end
    SETTLES = 3  # it takes the place of both ends


@dataclass(frozen=True)
class Evidence:
    """A run or a reading, and how far it counts."""

    run: Run
    weight: Weight
    doubt: str = ""  # one sentence: why it does not settle the verdict, and what to do
    differences: Differences = field(default_factory=dict)  # from the package
    is_ambiguous: bool = False  # whether it matches another package in the study too

    @property
    def size(self) -> int:
        return self.run.resident or 0

    @property
    def ios(self) -> int | None:
        found = VERSION.search(self.run.host or "")
        return int(found[1]) if found else None


def gather(subject: Subject, runs: Sequence[Run], compute_units: str | None) -> list[Evidence]:
    """Pick the evidence about `subject` out of `runs`, the highest peak first."""
    runs = [*subject.runs, *runs]
    measured = [run for run in runs if run.source == "measured" and run.runtime]
    found = list(_measurements(subject, measured, compute_units))
    package = subject.identity
    # The study's other packages. One that differs only in `graph=` counts as this one.
    others = [run.identity for run in measured if package.differences(run.identity, "graph")]
    for run in runs:
        if run.source != "reported" or (run.peak is None and not run.error):
            continue
        stated = run.identity
        if stated.is_shorter_than(package) and _is_allowed(run, compute_units):
            doubt = f"{_named(run)} is for a shorter length: measure this length."
            found.append(Evidence(run, Weight.RAISES, doubt))
        elif stated.lengths == package.lengths or isinstance(stated.shape, str):
            differences = stated.differences(package)
            matches_another = any(not stated.differences(other) for other in others)
            names_another = "model" in differences and any(map(stated.has_model_of, others))
            is_for_another = names_another or (differences and matches_another)
            if not is_for_another:
                reading = Evidence(run, Weight.NONE, "", differences, matches_another)
                weight, doubt = _weigh(reading, subject, compute_units)
                found.append(replace(reading, weight=weight, doubt=doubt))
    return sorted(found, key=lambda each: -each.size)


def on_core_ml(runs: Sequence[Run]) -> list[Run]:
    """The runs on Core ML. Of the runs that `advise` and `export` make, only these count."""
    return [run for run in runs if run.runtime in RUNTIMES and RUNTIMES[run.runtime].is_native]


def _measurements(subject: Subject, runs: list[Run], units: str | None) -> Iterator[Evidence]:
    own = [run for run in runs if not subject.identity.differences(run.identity)]
    own = [run for run in own if _is_allowed(run, units)]
    for run in [run for run in own if not run.error] or own:  # a success outdates a failure
        runtime = RUNTIMES.get(str(run.runtime))
        if run.error:
            yield Evidence(run, Weight.RAISES, "Its run failed: fix that error, and measure again.")
        elif runtime and run.resident and not runtime.is_stand_in:
            doubt = (
                f"With its weights, {megabytes(run.resident)} was measured on "
                f"{runtime.description}: measure it on a phone."
            )
            yield Evidence(run, Weight.RAISES, doubt)


def _is_allowed(run: Run, asked: str | None) -> bool:
    """Whether it used no processor that the app would not."""
    return _processors(run, asked) <= _processors(None, asked)


def _processors(run: Run | None, asked: str | None) -> set[str]:
    """A run that names no processor is taken to be of the one that is asked about."""
    named = run and asked and from_cell("compute_units", run.settings.get("compute_units"))
    return PROCESSORS.get(str(named or asked), set())


def _named(run: Run) -> str:
    return f"A reading of {megabytes(run.resident or 0)}" if run.peak else "A reading with no peak"


def _weigh(reading: Evidence, subject: Subject, units: str | None) -> tuple[Weight, str]:
    """How far a reading counts, and why not further. The first case that applies decides."""
    run, differences = reading.run, reading.differences
    it = _named(run)
    seen, allowed = _processors(run, units), _processors(None, units)
    wanted = TITLES.get(str(units))
    if seen - allowed:
        return (
            Weight.NONE,
            f"{it} was taken on other processors, so it does not count: keep the app on {wanted}.",
        )
    if differences:
        says = ", ".join(f"{name}={as_cell(cell)}" for name, (cell, _) in differences.items())
        write = ", ".join(f"{name}={as_cell(cell)}" for name, (_, cell) in differences.items())
        # Only the device kit records a curve, and it never misspells a setting.
        is_slip = all(is_misspelt(name, cell) for name, (cell, _) in differences.items())
        weight = Weight.RAISES if is_slip and not run.curve else Weight.NONE
        return weight, f"{it} says {says}: if it is for this package, write {write}."
    if reading.is_ambiguous:
        return (
            Weight.RAISES,
            f"{it} may be for another package: add its model and options to the sheet.",
        )
    if is_computer(run.host):
        return (
            Weight.RAISES,
            f"{it} is from a computer, which can show less than a phone: measure it on a phone.",
        )
    if seen != allowed:
        return Weight.RAISES, f"{it} covers only some of the processors: measure it on {wanted}."
    if run.error:
        return (
            Weight.PARTIAL,
            "A launch failed on the device: pass its log to gl.read_log to find out why.",
        )
    if _may_have_missed_peak(run, subject, units):
        return Weight.PARTIAL, f"{it} may have missed the peak: measure it with the device kit."
    if run.load_peak is None:
        return Weight.PARTIAL, f"{it} does not cover loading: measure that with the device kit."
    return Weight.SETTLES, ""


def _may_have_missed_peak(run: Run, subject: Subject, units: str | None) -> bool:
    peaks = [peak for peak in (run.load_peak, run.predict_peak) if peak is not None]
    is_shorter = run.length and subject.longest and run.length < subject.longest
    # A figure that names no model, and is far below its weights, may be of something else.
    is_implausible = not run.model and units != CPU and (run.peak or 0) < subject.need.weights / 2
    return bool(not peaks or 0 in peaks or run.coarse or is_shorter or is_implausible)
