"""Launches that change one thing at a time, between a package that spikes and one that does not."""

from typing import NamedTuple

from msgspec import structs

from gptlab.fit.classes import CPU
from gptlab.spec import Range, Request
from gptlab.spec.recipe import LARGEST_DEFAULT


class Launch(NamedTuple):
    title: str
    request: Request
    compute_units: str


def one_at_a_time(start: Request, shape: Range) -> list[Launch]:
    """From a ranged package towards Vime's recipe, and from that recipe back."""
    default = max(shape.lower, min(shape.upper, LARGEST_DEFAULT))
    small_default = structs.replace(start, shape=Range(shape.lower, shape.upper, default))
    all_four = small_default.with_options(precision="fp32", target="iOS18")
    options = start.options
    launches = [
        Launch("As it is", start, "ALL"),
        Launch("Only the CPU", start, CPU),
        Launch("Only fp32", start.with_options(precision="fp32"), "ALL"),
        Launch("Only iOS 18", start.with_options(target="iOS18"), "ALL"),
        Launch("Only a small default", small_default, "ALL"),
        Launch("All four", all_four, CPU),
        Launch("All but the CPU", all_four, "ALL"),
        Launch("All but fp32", all_four.with_options(precision=options.precision), CPU),
        Launch("All but iOS 18", all_four.with_options(target=options.target), CPU),
        Launch("All but a small default", structs.replace(all_four, shape=shape), CPU),
        Launch("Vime's recipe", all_four.with_options(weights="int8-block", graph="own"), CPU),
    ]
    # A package that has some of the four already would be launched twice.
    distinct: dict[object, Launch] = {}
    for launch in launches:
        distinct.setdefault((launch.request, launch.compute_units), launch)
    return list(distinct.values())
