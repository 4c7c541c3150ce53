"""Compare a package's stored weights with the model's, one by one. This runs in a worker.

Compression moves logits as far as some real faults do, so no tolerance on logits can tell the two
apart. Instead each weight must be a fair rounding of one of the model's. The model then takes the
rounded values, after which the package must match it as closely as an uncompressed one would.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gptlab.compress.rounding import Weight, tiles

ELEMENTS = 2**19  # compared at a time


class Original(NamedTuple):
    """One of the reference's matrices: a tensor of its own, or some rows of one."""

    tensor: Tensor
    rows: slice | list[int] = slice(None)

    @property
    def values(self) -> Tensor:
        return self.tensor[self.rows]


@dataclass
class Match:
    fewest_bits: int = 32
    rounded: list[tuple[Weight, Original]] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    folded: list[str] = field(default_factory=list)  # unmatched: merged weights, or a mask
    is_calibrated: bool = False
    replay: Callable[..., Any] | None = None  # for a package that rounds its activations too

    def add(self, name: str, stored: Weight, original: Original) -> None:
        if is_rounding_of(stored, original.values, allowance(self.fewest_bits, self.is_calibrated)):
            self.rounded.append((stored, original))
        else:
            self.wrong.append(name)

    def round_model(self) -> None:
        """Give the reference the package's values. Call `oracle.forget` when done with it."""
        for stored, original in self.rounded:
            rows = torch.arange(len(original.tensor))[original.rows]
            for tile in tiles(original.values, ELEMENTS):
                original.tensor[rows[tile]] = stored[tile].float()


class Allowance(NamedTuple):
    """How far rounding may move a weight, as fractions of the original's size.

    Each is about twice the worst in real models. Zeros would give 1, and unrelated values 1.4.
    """

    whole: float
    worst_row: float
    worst_column: float


def allowance(bits: int, is_calibrated: bool = False) -> Allowance:
    if bits >= 16:
        return Allowance(0.01, 0.01, 0.01)
    if bits >= 8:
        return Allowance(0.1, 0.3, 0.3)
    # A palette may flatten most of a row or column that holds outliers. Calibration moves errors
    # into the columns that matter least, on purpose.
    return Allowance(0.5, 0.95, math.inf if is_calibrated else 0.95)


def is_rounding_of(stored: Weight, original: Tensor, limits: Allowance) -> bool:
    """Whether `stored` is within an `allowance` of `original`. The sums are of squares."""
    by_row = torch.zeros(2, len(original))  # the errors, then the sizes
    by_column = torch.zeros(2, original[0].numel())
    for rows in tiles(original, ELEMENTS):
        exact = original[rows].flatten(1)
        squares = torch.stack([stored[rows].flatten(1) - exact, exact]).square_()
        by_row[:, rows] = squares.sum(2)
        by_column += squares.sum(1)
    sums = [by_row.sum(1), by_row, by_column]  # in the order of `Allowance`
    return all(_worst_ratio(*pair) <= limit for pair, limit in zip(sums, limits, strict=True))


def _worst_ratio(errors: Tensor, sizes: Tensor) -> float:
    usual = sizes.mean().clamp(min=1e-12)  # a small row is judged against the mean size of a row
    return math.sqrt((errors / sizes.clamp(min=usual)).max())
