"""An ML program as plain values: functions, ops, tensors and constants."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from gptlab.spec import InputSpec, Layout, Request

BITS = {
    **{f"uint{bits}": bits for bits in (1, 2, 3, 4, 6, 8, 16, 32)},
    **{f"int{bits}": bits for bits in (4, 8, 16, 32, 64)},
    **{f"float{bits}": bits for bits in (16, 32, 64)},
    "bfloat16": 16,
    "bool": 8,
    "string": 0,
}

# Ops whose result is always new memory. To be safe, any other is taken to give a view.
COMPUTING = ("add", "mul", "linear", "matmul", "scaled_dot_product_attention")


def count_bytes(dtype: str, shape: tuple[int, ...]) -> int:
    return (math.prod(shape) * BITS[dtype] + 7) // 8


@dataclass(frozen=True)
class Var:
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None where a size, or the rank, is set at run time

    @cached_property
    def fixed(self) -> tuple[int, ...] | None:
        """The shape, if the file declares all of it."""
        sizes = tuple(size for size in self.shape or () if size is not None)
        return sizes if sizes == self.shape else None

    @cached_property
    def size(self) -> int | None:
        """The number of elements, if the file declares it."""
        return None if self.fixed is None else math.prod(self.fixed)


class Blob(NamedTuple):
    """Where a constant's record is in a weight file."""

    file: Path
    offset: int


@dataclass(frozen=True)
class Constant:
    dtype: str
    shape: tuple[int, ...]
    inline: Any = None  # packed bytes, or a list of values
    blob: Blob | None = None

    @property
    def nbytes(self) -> int:
        return count_bytes(self.dtype, self.shape)

    @property
    def is_setting(self) -> bool:
        """Whether this is an op's axes, sizes, mode or factor, and so not a weight."""
        is_short_list = self.dtype in ("int32", "uint32", "bool") and math.prod(self.shape) <= 8
        return not self.shape or is_short_list


@dataclass(slots=True)
class Op:
    """An estimate makes hundreds of these at each move of a slider, so they are kept light."""

    type: str
    inputs: dict[str, tuple[str, ...]]  # parameter: the names bound to it
    outputs: tuple[Var, ...]
    name: str = field(init=False)
    reads: tuple[str, ...] = field(init=False)
    writes: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = tuple(chain(*self.inputs.values()))
        self.writes = tuple(var.name for var in self.outputs)
        self.name = self.writes[0] if self.writes else self.type


def read_by(ops: Iterable[Op]) -> list[str]:
    """The names that the ops read, in order of first use."""
    return list(dict.fromkeys(name for op in ops for name in op.reads))


@dataclass(frozen=True)
class Function:
    """An estimate records only the first three fields. A file gives them all."""

    ops: tuple[Op, ...]
    arguments: dict[str, Var]  # the inputs as the ops see them
    outputs: tuple[str, ...]
    opset: int = 0  # the iOS version
    inputs: tuple[InputSpec, ...] = ()
    default_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    states: tuple[Var, ...] = ()
    constants: dict[str, Constant] = field(default_factory=dict)
    compressed: tuple[Op, ...] = ()  # constexpr ops: weights that are decoded from constants

    @cached_property
    def variables(self) -> dict[str, Var]:
        made = {var.name: var for op in self.compressed + self.ops for var in op.outputs}
        return self.arguments | made

    @cached_property
    def decoders(self) -> dict[str, Op]:
        """For each compressed weight's name, the op that decompresses it."""
        return {var.name: op for op in self.compressed for var in op.outputs}

    def ops_of(self, *types: str) -> list[Op]:
        return [op for op in self.ops if op.type in types]

    def operand(self, op: Op, parameter: str) -> Var:
        """What an op is given for a parameter. If it is given nothing, the shape is `None`."""
        name = next(iter(op.inputs.get(parameter, ())), "")
        if constant := self.constants.get(name):
            return Var(name, constant.dtype, constant.shape)
        return self.variables.get(name, Var(name, "string", None))

    @cached_property
    def run_time_ops(self) -> list[Op]:
        """The ops that depend on an input or a state. A compiler can fold all the others."""
        varying = {*self.arguments, *(state.name for state in self.states)}
        ops = []
        for op in self.ops:
            if not varying.isdisjoint(op.reads):
                varying.update(op.writes)
                ops.append(op)
        return ops

    @cached_property
    def expiring(self) -> list[list[str]]:
        """For each op, the tensors that nothing needs once it has run."""
        last_use = dict.fromkeys(self.arguments, 0)
        for index, op in enumerate(self.ops):
            # Only inputs and results expire. The filter leaves out constants and states.
            for name in (*filter(last_use.__contains__, op.reads), *op.writes):
                last_use[name] = index
        expiring: list[list[str]] = [[] for _ in self.ops]
        for name, index in last_use.items():
            if self.ops and name not in self.outputs:
                expiring[index].append(name)
        return expiring

    @cached_property
    def updates_in_place(self) -> frozenset[str]:
        """The `slice_update` ops that need no copy of their state.

        The next op must write the result back to the state that it was read from. No tensor that
        is still needed may share a state's memory.
        """
        state_reads = {op.name: op.reads for op in self.ops_of("read_state")}
        views: set[str] = set()  # the live tensors that may share a state's memory
        found = set()
        for op, following, expiring in zip(self.ops, self.ops[1:], self.expiring, strict=False):
            # This is checked first, since a view outlives the operand that expires here.
            may_share = op.type not in COMPUTING and not views.isdisjoint(op.reads)
            views.difference_update(expiring)
            if op.type == "slice_update" and following.type == "write_state" and not views:
                source = self.operand(op, "x").name
                if following.inputs == {"data": (op.name,), "input": state_reads.get(source)}:
                    found.add(op.name)
            if may_share or op.type == "read_state":
                views.update(name for name in op.writes if name not in expiring)
        return frozenset(found)


@dataclass(frozen=True)
class Program:
    functions: dict[str, Function]  # the default one first
    layout: Layout
    request: Request | None = None  # known if gptlab made the file

    @property
    def opset(self) -> int:
        """The oldest iOS version that runs it."""
        return max(function.opset for function in self.functions.values())

    def states(self, names: Iterable[str]) -> set[Var]:
        """The states of the named functions. Functions that declare the same state share it."""
        return {state for name in names for state in self.functions[name].states}
