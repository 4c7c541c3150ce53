"""The table of ops, and how one is applied.

An op is a function with MIL's name and parameters. Its annotations say how each operand arrives:
as a `Tensor` (the default), as a list of them, as a `Weight` that may still be compressed, or as a
plain Python value. It returns a tensor, or a tuple of them, in any dtype: `apply` rounds each to
the type that the program declares.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.mil.program import BITS, Op

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name) if bits >= 8 else torch.int8 if name == "int4" else torch.uint8
    for name, bits in BITS.items()
    if bits
}
OPS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {}  # with each parameter's annotation


class Packed:
    """A compressed weight. Indexing it by rows decodes just those."""

    def __init__(
        self, shape: Sequence[int], dtype: torch.dtype, decode: Callable[[Tensor], Tensor]
    ) -> None:
        self.shape, self.dtype, self.decode = torch.Size(shape), dtype, decode

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        rows = torch.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        return self.decode(rows).to(self.dtype)

    def to(self, dtype: torch.dtype) -> "Packed":
        return Packed(self.shape, dtype, self.decode)


Weight = Tensor | Packed


def op(function: F, name: str = "") -> F:
    parameters = inspect.signature(function).parameters.values()
    OPS[name or function.__name__] = function, {p.name: p.annotation for p in parameters}
    return function


def _bind(annotation: Any, bound: list[Any], hollow: bool) -> Any:
    value = bound[0]
    if annotation in _LISTS:
        return [_tensor(item, hollow) for item in bound]
    if isinstance(value, str) or (isinstance(value, Packed) and annotation in _WEIGHTS):
        return value
    if annotation in _TENSORS:
        return _tensor(value, hollow)
    if getattr(value, "is_meta", False):
        raise ValueError("its shape depends on the input's values, so trace it instead")
    return _tensor(value, False).tolist()


def _tensor(value: Weight, hollow: bool) -> Tensor:
    value = value[:] if isinstance(value, Packed) else value
    if value.dtype in (torch.uint16, torch.uint32):  # torch stores these, but has few kernels
        value = value.long()
    return value.to("meta") if hollow else value


_LISTS, _WEIGHTS = {list[Tensor]}, {Weight, Weight | None}
_TENSORS = {Tensor, Tensor | None, inspect.Parameter.empty, *_WEIGHTS}


def unsupported(ops: Iterable[Op]) -> list[str]:
    """Every op, and every parameter of a known op, that the table lacks."""
    missing = set()
    for item in ops:
        if item.type not in OPS:
            missing.add(item.type)
        else:
            extra = item.inputs.keys() - OPS[item.type][1].keys()
            missing.update(f"{item.type}({parameter}=)" for parameter in extra)
    return sorted(missing)


def apply(item: Op, values: Mapping[str, Any], hollow: bool = False) -> list[Any]:
    """The op's results; if `hollow`, on the meta device, where they are only shapes."""
    function, annotations = OPS[item.type]
    try:
        operands = {
            parameter: _bind(annotations[parameter], [values[name] for name in names], hollow)
            for parameter, names in item.inputs.items()
        }
        with torch.device("meta") if hollow else nullcontext():
            result = function(**operands)
        results = result if isinstance(result, tuple) else (result,)
        pairs = list(zip(item.outputs, results, strict=True))
        for var, tensor in pairs:
            if var.fixed is not None and math.prod(var.fixed) != tensor.shape.numel():
                raise ValueError(f"it gave {list(tensor.shape)}, not the declared {var.shape}")
        return [tensor.to(DTYPES[var.dtype]) for var, tensor in pairs]
    except Exception as error:  # torch reports a bad operand as any of half a dozen types
        raise GptlabError(f"The op {item.name} ({item.type}) failed: {error}") from None


def wide(x: Tensor) -> Tensor:
    """fp16 as fp32: sums overflow in fp16, and its kernels are many times slower."""
    return x.float() if x.dtype == torch.float16 else x


def pick(parameter: str, value: str, choices: Mapping[str, T]) -> T:
    if value not in choices:
        raise ValueError(f"{parameter}={value!r} is not supported, only {', '.join(choices)}")
    return choices[value]


def affordable(shape: Sequence[int]) -> Sequence[int]:
    """Guards the ops whose size comes from a value, which a bad input can make enormous."""
    if 8 * math.prod(shape) > workers.memory():
        raise ValueError(f"a tensor of shape {list(shape)} is too large for this machine")
    return shape
