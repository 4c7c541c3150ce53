"""The tensors that a model takes, and the check that every runtime applies to them."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gptlab import workers
from gptlab.errors import GptlabError, refusing, require_choice, whole_number
from gptlab.spec.shapes import Enumerated, Range, Static

Dimension = int | Range | Enumerated | None
Arrays = dict[str, np.ndarray]

DTYPES = ("float32", "float16", "float64", "int32", "int64", "int8", "bool")
UNBOUNDED_LENGTH = 64  # what an unbounded dimension is tried at, unless a length is given


@dataclass(frozen=True)
class InputSpec:
    """One row-major input.

    Each dimension is a size, a `Range`, an `Enumerated`, or `None` for unbounded. A `shape` of
    `None` leaves the rank open too.
    """

    name: str
    shape: Sequence[Dimension] | None
    dtype: str = "float32"
    # A package may list whole shapes that are not every mix of its dimensions' sizes.
    _listed: tuple[tuple[int, ...], ...] = field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise GptlabError(f"An input's name must be an identifier, not {self.name!r}.")
        dtype = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        require_choice(f"The dtype of {self.name}", dtype, DTYPES)
        object.__setattr__(self, "dtype", dtype)
        if self.shape is not None:
            if not isinstance(self.shape, tuple | list):
                raise GptlabError(f"The shape of {self.name} must be a tuple, as in (1, 64).")
            object.__setattr__(self, "shape", tuple(map(self._dimension, self.shape)))

    def _dimension(self, size: object) -> Dimension:
        if size is None or isinstance(size, Range | Enumerated):
            return size
        size = size.length if isinstance(size, Static) else size
        return whole_number(f"Each dimension of {self.name}", size)

    def __str__(self) -> str:
        if self._listed and len(self.flexible) != 1:
            return f"{self.name}: {self.dtype} {' or '.join(map(str, map(list, self._listed)))}"
        if self.shape is None:
            return f"{self.name}: {self.dtype} of any rank"
        sizes = ", ".join("any" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype} [{sizes}]"

    @property
    def flexible(self) -> list[Range | Enumerated]:
        return [size for size in self.shape or () if isinstance(size, Range | Enumerated)]

    @property
    def enumerated(self) -> tuple[tuple[int, ...], ...]:
        """Every shape that it lists, if it lists any."""
        if self._listed or not any(isinstance(size, Enumerated) for size in self.flexible):
            return self._listed if len(self._listed) > 1 else ()
        choices = (getattr(size, "lengths", [size]) for size in self.shape or ())
        return tuple(itertools.islice(itertools.product(*choices), 10_000))

    @property
    def default(self) -> tuple[Any, ...]:
        """The shape that Core ML prepares for."""
        return tuple(getattr(size, "default", size) for size in self.shape or ())

    @property
    def unbounded(self) -> bool:
        return not self._listed and (self.shape is None or None in self.shape)

    def at(self, length: int) -> tuple[int, ...]:
        """The allowed shape for `length`: each variable dimension rounds up, or is its longest."""

        def nearest(size: Dimension) -> int:
            if isinstance(size, Range | Enumerated):
                return size.fit(min(length, size.longest))
            return size or length

        shape = tuple(map(nearest, (None,) if self.shape is None else self.shape))
        if not self._listed or shape in self._listed:
            return shape
        return max((s for s in self._listed if length in s), default=max(self._listed))

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self._listed or self.shape is None:
            return not self._listed or shape in self._listed
        return len(shape) == len(self.shape) and all(
            want is None or (got == want if isinstance(want, int) else got in want.lengths)
            for got, want in zip(shape, self.shape, strict=True)
        )

    def coerce(self, value: Any) -> np.ndarray:
        """`value` as a new, writable array of this dtype. Only floats may round or overflow."""
        with refusing(Exception, f"{self.name} is not a rectangular array"):
            array = np.asarray(value)
        if not self.accepts(array.shape):
            raise GptlabError(f"Got shape {list(array.shape)}, but the model takes {self}.")
        is_float = self.dtype.startswith("float")
        if array.dtype.kind not in ("biuf" if is_float else "biu"):
            raise GptlabError(f"{self.name} takes {self.dtype}, not {array.dtype}: use astype.")
        result = np.array(array, dtype=self.dtype, order="C")
        if not is_float and not np.array_equal(result, array):
            raise GptlabError(f"{self.name} holds values that do not fit {self.dtype}.")
        return result


def describe(specs: Sequence[InputSpec]) -> str:
    return "; ".join(map(str, specs))


def shapes_at(specs: Sequence[InputSpec], length: int) -> dict[str, tuple[int, ...]]:
    """Each input's shape at `length`. Enumerated inputs are paired by index, as in Core ML."""
    shapes = {spec.name: spec.at(length) for spec in specs}
    listed = {spec.name: spec.enumerated for spec in specs if spec.enumerated}
    if len(listed) > 1 and len(set(map(len, listed.values()))) == 1:
        lead = max(listed, key=lambda name: max(shapes[name]))
        if shapes[lead] in listed[lead]:
            index = listed[lead].index(shapes[lead])
            shapes |= {name: choices[index] for name, choices in listed.items()}
    return shapes


def largest_shapes(specs: Sequence[InputSpec], length: int) -> list[dict[str, tuple[int, ...]]]:
    """Each set of input shapes that might need the most memory.

    A set is left out only if another is at least as large on every axis. So [600, 8] and
    [512, 512] are both kept.
    """
    bounds = {spec.name: spec.at(length if spec.unbounded else 2**31) for spec in specs}
    listed = {spec.name: spec.enumerated for spec in specs if spec.enumerated}
    if len(set(map(len, listed.values()))) > 1:  # not paired, so any may go with any
        rows = list(itertools.islice(itertools.product(*listed.values()), 10_000))
    else:
        rows = list(zip(*listed.values(), strict=True))
    kept: list[tuple[tuple[int, ...], ...]] = []
    for row in sorted(rows, reverse=True):
        if not any(_is_within(row, other) for other in kept):
            kept.append(row)
    return [bounds | dict(zip(listed, row, strict=True)) for row in kept] or [bounds]


def _is_within(shapes: Sequence[tuple[int, ...]], others: Sequence[tuple[int, ...]]) -> bool:
    pairs = zip(shapes, others, strict=True)
    return all(len(a) == len(b) and all(map(operator.le, a, b)) for a, b in pairs)


def example_inputs(
    specs: Sequence[InputSpec], length: int, vocabularies: Mapping[str, int] | None = None
) -> Arrays:
    """Seeded inputs. Integers are 0 or 1, which suits masks too, unless they have a vocabulary."""
    shapes = shapes_at(specs, length).values()
    elements = sum(map(math.prod, shapes))
    workers.require_room(16 * elements, f"An input of length {length:,}")
    random = np.random.default_rng(0)
    arrays = {}
    values: np.ndarray
    for spec, shape in zip(specs, shapes, strict=True):
        if spec.dtype.startswith("float"):
            values = random.standard_normal(shape, np.float32)
        elif vocabularies and spec.name in vocabularies:
            values = random.integers(0, vocabularies[spec.name], shape)
        else:
            values = random.integers(0, 2, shape, np.int8)
            values.reshape(-1, shape[-1] if shape else 1)[:, 0] = 1  # no mask hides a whole row
        arrays[spec.name] = values.astype(spec.dtype)
    return arrays
