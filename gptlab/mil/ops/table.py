"""The table of ops, and how one is applied.

An op is a function with MIL's name and parameters. Its annotations say how each operand arrives:
as a `Tensor` (the default), as a list of them, or as a plain Python value. It returns a tensor, or
a tuple of them, in any dtype: `apply` rounds each to the type that the program declares.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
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
OPS: dict[str, tuple[Callable[..., Any], dict[str, Callable[[list[Any]], Any]]]] = {}


def op(function: F, name: str = "") -> F:
    parameters = inspect.signature(function).parameters.values()
    binders = {parameter.name: _binder(parameter.annotation) for parameter in parameters}
    OPS[name or function.__name__.rstrip("_")] = function, binders
    return function


def _binder(annotation: Any) -> Callable[[list[Any]], Any]:
    if annotation == list[Tensor]:
        return lambda bound: [_tensor(value) for value in bound]
    if annotation in (Tensor, Tensor | None, inspect.Parameter.empty):
        return lambda bound: _tensor(bound[0])
    return lambda bound: bound[0] if isinstance(bound[0], str) else _tensor(bound[0]).tolist()


def _tensor(value: Tensor) -> Tensor:
    """torch stores the wider unsigned types, but has few kernels for them."""
    return value.long() if value.dtype in (torch.uint16, torch.uint32) else value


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


def apply(item: Op, values: Mapping[str, Any]) -> list[Tensor]:
    function, binders = OPS[item.type]
    try:
        operands = {
            parameter: binders[parameter]([values[name] for name in names])
            for parameter, names in item.inputs.items()
        }
        result = function(**operands)
        results = result if isinstance(result, tuple) else (result,)
        pairs = list(zip(item.outputs, results, strict=True))
        for var, tensor in pairs:
            if var.fixed is not None and math.prod(var.fixed) != tensor.numel():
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
