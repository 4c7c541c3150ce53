"""The memory readings that other teams have published, which support each `PackageClass`."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from gptlab.files import MB, read_rows
from gptlab.fit.classes import PackageClass, classify
from gptlab.fit.subject import Subject
from gptlab.spec import Need, Recipe, shapes

BASES = {
    "added": "adding {:g} MB",
    "upper bound": "adding at most {:g} MB",
    "whole app": "in an app that took {:g} MB in all",
    "unstated": "at {:g} MB",
}
MOMENTS = {"load": "once loaded", "settled": "once settled", "peak": "at its peak"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Published:
    """A row of `published_readings.csv`. `docs/method.md` explains its columns."""

    team: str
    model: str
    device: str
    system: str = ""
    format: str
    compute_units: str
    ios: int
    precision: str
    weights: str | None = None
    shape: str = ""
    functions: int
    has_cache: bool
    logits: str | None = None
    stored_mb: float
    expanded_mb: float
    logits_mb: float = 0.0
    moment: Literal["load", "settled", "peak"]
    mb: float
    basis: Literal["added", "upper bound", "whole app", "unstated"]
    source: str
    note: str = ""

    @cached_property
    def recipe(self) -> Recipe:
        shape = shapes.parse(self.shape)
        return Recipe(
            self.ios,
            self.precision,
            self.weights,
            shape,
            self.functions,
            self.has_cache,
            self.logits,
        )

    @cached_property
    def package_class(self) -> PackageClass | None:
        return classify(self.recipe, self.compute_units)

    @property
    def is_usable(self) -> bool:
        """Whether it is a footprint less its baseline, which is what a formula predicts."""
        return self.basis == "added"

    @property
    def is_from_phone(self) -> bool:
        return not self.device.startswith("Mac")

    def __repr__(self) -> str:
        figure = f"{BASES[self.basis].format(self.mb)} {MOMENTS[self.moment]}"
        return f"{self.team} reported {self.model} {figure} ({self.device}; {self.source})"


READINGS = read_rows("published_readings.csv", Published)


@cache
def support(package_class: PackageClass | None) -> list[Published]:
    """The readings that a class's formula was fitted to."""
    return [each for each in READINGS if each.is_usable and each.package_class == package_class]


def is_far_larger(need: Need, package_class: PackageClass | None) -> bool:
    """Whether a model is over twice the largest of its class that an iPhone was measured with."""
    sizes = (each.expanded_mb for each in support(package_class) if each.is_from_phone)
    return need.expanded_weights > 2 * MB * max(sizes, default=0)


def nearest(subject: Subject, package_class: PackageClass | None) -> Published | None:
    """The reading that is most like a package. Of several that are equally so, the highest."""
    recipe = subject.recipe or Recipe()

    def distance(each: Published) -> tuple[float, ...]:
        return (
            each.package_class != package_class,
            not each.is_from_phone,
            bool(each.logits) != bool(recipe.logits),
            not each.is_usable,
            abs(math.log(each.expanded_mb * MB / max(1, subject.need.expanded_weights))),
            type(each.recipe.shape) is not type(recipe.shape),
            each.recipe.shape != recipe.shape,
            -each.mb,
        )

    readings = (each for each in READINGS if each.format == subject.format.name)
    return min(readings, key=distance, default=None)
