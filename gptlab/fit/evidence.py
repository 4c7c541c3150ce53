"""What each measurement and reading shows of a package. `RULES` is the whole rule."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gptlab.fit.budget import PROCESSORS, Budget
from gptlab.fit.subject import Subject
from gptlab.measurement.identity import differences, from_cell, identify, is_misspelt
from gptlab.measurement.run import Run

# The kit writes "iPhone15,2 Version 17.4", and on a Mac or a simulator, "arm64 Version 15.1".
COMPUTER = re.compile(r"\b(i?mac(?!hine)|arm64 Version|x86_64|simulator|emulator)", re.IGNORECASE)
VERSION = re.compile(r"(?:OS|Version) ?(\d{1,3})", re.IGNORECASE)


@dataclass(frozen=True)
class Evidence:
    """A run or a reading, held against the package and the processors that are asked about."""

    run: Run
    subject: Subject
    budget: Budget
    differences: dict[str, tuple[object, object]]  # what the reading says, and what would match
    is_ambiguous: bool = False  # whether it also matches another package in the study

    @property
    def rule(self) -> "Rule":
        return next(rule for rule in RULES if rule.applies(self))

    @property
    def compute_units(self) -> str:
        """A reading that names no processor is taken to be of the one that is asked about."""
        named = from_cell("compute_units", self.run.settings.get("compute_units"))
        return str(named or self.budget.compute_units or "ALL")

    @property
    def processors(self) -> set[str]:
        return PROCESSORS.get(self.compute_units, set()) if self.subject.ios else PROCESSORS["ALL"]

    @property
    def version(self) -> int | None:
        found = VERSION.search(self.run.host or "")
        return int(found[1]) if found else None

    @property
    def may_be_misspelt(self) -> bool:
        """The kit spells every cell as gptlab does, and it alone writes samples with a model."""
        misspelt = (is_misspelt(name, stated) for name, (stated, _) in self.differences.items())
        return bool(self.differences) and all(misspelt) and not self.run.curve

    @property
    def may_have_missed_peak(self) -> bool:
        run, longest = self.run, self.subject.longest
        is_shorter = run.length and longest and run.length < longest
        # A figure that names no model, and is far below its weights, may be of something else.
        least = self.subject.own_low(self.budget) - self.subject.need.working
        is_implausible = not run.model and (run.resident or 0) <= least / 2
        has_peak = run.load_peak is not None or run.predict_peak is not None
        return bool(not has_peak or run.coarse or is_shorter or is_implausible)


class Rule(NamedTuple):
    name: str  # of its sentence in `wording.toml`
    applies: Callable[[Evidence], object]
    low: Literal["keeps", "sets"]
    high: Literal["keeps", "raises", "sets", "unknown"]


# The first rule that applies says what the evidence does to each end of the need.
RULES = (
    Rule("run-failed", lambda e: e.run.source == "measured" and e.run.error, "keeps", "unknown"),
    Rule("measured", lambda e: e.run.source == "measured", "keeps", "raises"),
    Rule("other-processor", lambda e: e.processors - e.budget.processors, "keeps", "keeps"),
    Rule("unmatched", lambda e: e.may_be_misspelt, "keeps", "raises"),
    Rule("other-package", lambda e: e.differences, "keeps", "keeps"),
    Rule("ambiguous", lambda e: e.is_ambiguous, "keeps", "raises"),
    Rule("computer", lambda e: COMPUTER.search(e.run.host or ""), "keeps", "raises"),
    Rule("fewer-processors", lambda e: e.processors != e.budget.processors, "keeps", "raises"),
    Rule("launch-failed", lambda e: e.run.error, "sets", "unknown"),
    Rule("missed-peak", lambda e: e.may_have_missed_peak, "sets", "raises"),
    Rule("unseen-load", lambda e: e.run.load_peak is None, "sets", "raises"),
    Rule("complete", lambda e: True, "sets", "sets"),
)


def gather(subject: Subject, runs: Sequence[Run], budget: Budget) -> Iterator[Evidence]:
    """The package's runs, and each reading of its shape that no other package accounts for."""
    package = identify(subject.request, subject.label, subject.need)
    measured = [run for run in runs if run.source == "measured" and run.runtime]
    own = [run for run in measured if not differences(package, run.identity)]
    for run in [run for run in own if not run.error] or own:  # a later success outdates a failure
        yield Evidence(run, subject, budget, {})
    # The two graphs of one model are expected to behave alike.
    others = [run.identity for run in measured if differences(package, run.identity, "graph")]
    for run in runs:
        has_news = run.source == "reported" and (run.peak is not None or run.error)
        shape = run.identity["shape"]  # which could be any, if it is in the user's own words
        if has_news and (shape == package["shape"] or isinstance(shape, str)):
            names = differences(run.identity, package)
            is_of_another = any(not differences(run.identity, other) for other in others)
            if not (names and is_of_another):
                cells = {name: (run.identity[name], package[name]) for name in names}
                yield Evidence(run, subject, budget, cells, is_of_another)
