"""The two ends of what a package needs, and the verdict that follows from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gptlab.files import MB
from gptlab.fit import published
from gptlab.fit.budget import Budget, Limit
from gptlab.fit.classes import (
    CPU,
    PROCESSORS,
    RECIPE,
    RECIPE_VARIANT,
    PackageClass,
    android_terms,
    classify,
    processor_for,
)
from gptlab.fit.evidence import Evidence, Weight, gather
from gptlab.fit.subject import TOKENIZERS, Subject
from gptlab.measurement.run import Run

FITS, MAY_FIT, DOES_NOT_FIT = VERDICTS = ("fits", "may fit", "does not fit")
Terms = dict[str, float]  # the bytes of each part of a model


class Floor(NamedTuple):
    """Memory that the readings could not have seen. The high end is at least this."""

    size: int
    doubt: str


@dataclass(frozen=True, repr=False)
class Fit:
    """What a package needs, against a budget. Its MB are for the whole app."""

    subject: Subject
    budget: Budget
    limit: Limit | None
    compute_units: str | None  # only Core ML has them
    package_class: PackageClass | None
    evidence: list[Evidence]
    floors: list[Floor]
    low_mb: float
    high_mb: float | None
    parts: dict[str, float]

    @property
    def verdict(self) -> str | None:
        if not self.limit:
            return None
        if self.low_mb > self.limit.mb:
            return DOES_NOT_FIT
        return MAY_FIT if self.high_mb is None or self.high_mb > self.limit.mb else FITS

    @property
    def grade(self) -> int:
        """0 if it fits, 1 if it may fit, and 2 if it does not."""
        return VERDICTS.index(self.verdict or FITS)

    @property
    def room_mb(self) -> float:
        """What the budget leaves for the model alone."""
        beside = sum(self.parts.get(name, 0) for name in ("tokenizer", "lexicon", "app"))
        return self.limit.mb - beside if self.limit else math.inf

    @property
    def excess_mb(self) -> float:
        """How far the high end is over the budget."""
        if self.high_mb is None:
            return math.inf
        return max(0, self.high_mb - self.limit.mb) if self.limit else 0

    @property
    def is_on_cpu(self) -> bool:
        return self.compute_units == CPU

    @property
    def is_cpu_recipe(self) -> bool:
        return self.package_class in (RECIPE, RECIPE_VARIANT)

    @property
    def is_far_larger(self) -> bool:
        return published.is_far_larger(self.subject.need, self.package_class)

    @property
    def is_settled(self) -> bool:
        """Whether a phone has measured this very package, in full."""
        return any(each.weight == Weight.SETTLES for each in self.evidence)

    @property
    def has_readings(self) -> bool:
        return any(each.weight and each.run.source == "reported" for each in self.evidence)

    @property
    def source(self) -> str:
        """The kinds of figure that the ends rest on."""
        if self.is_settled:
            return "reported"
        kinds = {each.run.source for each in self.evidence if each.weight}
        return ", ".join(["planned", *sorted(kinds)])


def judge(subject: Subject, runs: Sequence[Run], budget: Budget) -> Fit:
    """A reading is of the model alone, so the tokenizer, the lexicon and the app are added last."""
    recipe, need = subject.recipe, subject.need
    units = processor_for(recipe, budget.compute_units) if recipe else None
    package_class = classify(recipe, units) if recipe and units else None
    evidence = gather(subject, runs, units)
    terms = _terms(subject, package_class, units)

    mapped_weights = need.weights if units == CPU else need.looked_up
    planned_low = need.low - mapped_weights
    readings = [each.size for each in evidence if each.weight >= Weight.PARTIAL and each.size]
    low = max(readings, default=planned_low)
    floors = list(_floors(subject, evidence, units))
    high = _high(terms, evidence, floors)
    if TOKENIZERS[subject.tokenizer].is_unknown:
        high = None

    beside: Terms = {}
    if subject.tokenizer_bytes is not None:
        beside["tokenizer"] = subject.tokenizer_bytes
    if budget.lexicon_bytes:
        beside["lexicon"] = budget.lexicon_bytes
    beside["app"] = budget.app_mb * MB
    mapped = subject.table_bytes + budget.lexicon_bytes if units == CPU else 0
    low_mb = (low + sum(beside.values()) - mapped) / MB
    high_mb = None if high is None else (high + sum(beside.values())) / MB

    planned: Terms = {"weights": need.weights, "cache": need.cache, "activations": need.activations}
    if high is None:
        parts = _shares(planned, max(low, need.low))
    else:
        parts = _shares(terms or planned, high)
    in_mb = {name: size / MB for name, size in (parts | beside).items()}
    ios = recipe.ios if recipe else None
    limit = None if budget.rules_out(subject.format) else budget.limit(ios)
    return Fit(
        subject, budget, limit, units, package_class, evidence, floors, low_mb, high_mb, in_mb
    )


def _terms(subject: Subject, package_class: PackageClass | None, units: str | None) -> Terms | None:
    """What adds up to the high end when nothing has been measured, if that is known."""
    need = subject.need
    if need.unknown:
        return None
    if not units:
        return android_terms(need)
    if not (package_class and published.support(package_class)):
        return None
    return package_class.terms(need, units, published.is_far_larger(need, package_class))


def _floors(subject: Subject, evidence: list[Evidence], units: str | None) -> Iterator[Floor]:
    """What the readings missed. One that names no version of iOS counts for every version."""
    need, recipe = subject.need, subject.recipe
    if not (settling := [each for each in evidence if each.weight == Weight.SETTLES]):
        return
    if all(each.run.predict_peak is None for each in settling):
        yield Floor(need.working, "No reading covers a prediction: measure one on a phone.")
    if not (recipe and units):
        return
    if recipe.ios <= 16 and recipe.weights and all(each.ios not in (16, None) for each in settling):
        yield Floor(need.high, "iOS 16 expands compressed weights: require a later iOS.")
    if "NE" in PROCESSORS[units] and all((each.ios or 27) < 27 for each in settling):
        yield Floor(
            need.low, "iOS 27 also counts weights on the Neural Engine: measure it on iOS 27."
        )


def _high(terms: Terms | None, evidence: list[Evidence], floors: list[Floor]) -> float | None:
    """The most that the model needs, or `None` if that is not known."""
    counted = [each for each in evidence if each.weight]
    if any(each.weight == Weight.SETTLES for each in counted):  # a phone overrules a computer
        counted = [each for each in counted if each.run.source == "reported"]
        sizes: list[float] = [floor.size for floor in floors]
    elif terms:
        sizes = [sum(terms.values())]
    else:
        return None
    if any(each.run.error or each.run.is_lower_bound for each in counted):
        return None
    return max(sizes + [each.size for each in counted])


def _shares(terms: Terms, total: float) -> Terms:
    """Divide a total among the terms. What they cannot account for is the runtime's own."""
    found = dict.fromkeys(["weights", "cache", "activations"], 0.0)
    for name in reversed(found):  # if a phone took less than all, it is the weights that were free
        found[name] = min(terms[name], total)
        total -= found[name]
    return found | {"runtime": total} if total else found
