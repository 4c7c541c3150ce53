"""Launches that change one thing at a time, to find what causes a spike in memory."""

from typing import NamedTuple

from msgspec import structs

from gptlab.fit import CPU
from gptlab.spec import LARGEST_DEFAULT, Range, Request


class Launch(NamedTuple):
    request: Request
    compute_units: str


def one_at_a_time(start: Request, shape: Range) -> list[Launch]:
    """Try the four changes that lead from `start`, whose shape is `shape`, to the CPU recipe.

    They are the CPU alone, fp32, iOS 18 and a small default length. The upper bound is kept,
    so a range longer than `LONGEST_RANGE` never reaches the recipe.
    """
    default = max(shape.lower, min(shape.upper, LARGEST_DEFAULT))
    small_default = structs.replace(start, shape=Range(shape.lower, shape.upper, default))
    all_four = small_default.with_options(precision="fp32", target="iOS18")
    options = start.options
    launches = [
        Launch(start, "ALL"),
        # Each of the four changes alone.
        Launch(start, CPU),
        Launch(start.with_options(precision="fp32"), "ALL"),
        Launch(start.with_options(target="iOS18"), "ALL"),
        Launch(small_default, "ALL"),
        # All four, and then all but each one.
        Launch(all_four, CPU),
        Launch(all_four, "ALL"),
        Launch(all_four.with_options(precision=options.precision), CPU),
        Launch(all_four.with_options(target=options.target), CPU),
        Launch(structs.replace(all_four, shape=shape), CPU),
        # All four, with the recipe's 8-bit blocks and gptlab's own graph.
        Launch(all_four.with_options(weights="int8-block", graph="own"), CPU),
    ]
    return list(dict.fromkeys(launches))  # a package may have some of the four already
