"""The table of ops, and how one is applied.

An op is a function with MIL's name and parameters. Its annotations say how each operand arrives:
as a `Tensor`, as a list of them, as a `Weight` that may still be compressed, or as a
plain Python value. It returns a tensor, or a tuple of them, in any dtype: `Call` rounds each to
the type that the program declares.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor

from gptlab import workers
from gptlab.compress.rounding import Packed, Weight
from gptlab.errors import GptlabError
from gptlab.graph import BITS, Op

Kernel = Callable[..., Any]
Values = Mapping[str, Any]  # by the name of each tensor
F = TypeVar("F", bound=Kernel)
T = TypeVar("T")

DTYPES: dict[str, torch.dtype] = {
    **{name: getattr(torch, name) for name, bits in BITS.items() if bits >= 8},
    **{name: torch.uint8 for name, bits in BITS.items() if 0 < bits < 8},  # a byte each, unpacked
    "int4": torch.int8,
}
OPS: dict[str, tuple[Kernel, dict[str, Any]]] = {}  # with each parameter's annotation
_WITHOUT_KERNELS = {torch.uint16, torch.uint32}  # torch only stores these

# The annotations for each way in which an operand arrives.
_WEIGHTS = {Weight, Weight | None}
_TENSORS = {Tensor, Tensor | None}
# A lambda has no annotations, so its parameters' names say which of them are tensors.
_TENSOR_NAMES = ("x", "y", "cond", "a", "b", "input", "ref_tensor", "value")
_BY_NAME = dict.fromkeys(_TENSOR_NAMES, Tensor) | {"values": list[Tensor]}


def op(function: F, name: str = "") -> F:
    """Add an op. `**window: Annotated[Any, Window]` makes `Window`'s fields its parameters."""
    annotations: dict[str, Any] = {}
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            annotations |= get_args(parameter.annotation)[1].__annotations__
        elif parameter.annotation is parameter.empty:
            annotations[key] = _BY_NAME.get(key, Any)
        else:
            annotations[key] = parameter.annotation
    OPS[name or function.__name__] = function, annotations
    return function


def short_ops(**kernels: Kernel) -> None:
    """Add ops that take one line each."""
    for name, kernel in kernels.items():
        op(kernel, name)


def _binder(annotation: Any, shapes_only: bool) -> Callable[..., Any]:
    """The function that turns an operand's values into what the annotation asks for."""
    tensor = _shape_only if shapes_only else _tensor
    if annotation == list[Tensor]:
        return lambda *items: list(map(tensor, items))
    if annotation in _WEIGHTS:
        return lambda value: value if isinstance(value, Packed) else tensor(value)
    return tensor if annotation in _TENSORS else _plain


def _tensor(value: Weight) -> Tensor:
    value = value[:] if isinstance(value, Packed) else value
    return value.long() if value.dtype in _WITHOUT_KERNELS else value


def _shape_only(value: Weight) -> Tensor:
    return _tensor(value).to("meta")


def _plain(value: Any) -> Any:
    if getattr(value, "is_meta", False):
        raise ValueError("its shape depends on the input's values, so use gl.trace instead")
    return value if isinstance(value, str) else _tensor(value).tolist()


def unsupported(ops: Iterable[Op]) -> list[str]:
    """List every op, and every parameter of a known op, that the table lacks."""
    missing = set()
    for item in ops:
        if item.type not in OPS:
            missing.add(item.type)
        else:
            _, parameters = OPS[item.type]
            extra = item.inputs.keys() - parameters.keys()
            missing.update(f"{item.type}({parameter}=)" for parameter in extra)
    return sorted(missing)


class Call:
    """An op, ready to run many times: its constant operands are bound once.

    With `shapes_only`, its operands are moved to torch's meta device.
    """

    def __init__(
        self, item: Op, constants: Values, kernel: Kernel | None = None, shapes_only: bool = False
    ) -> None:
        function, annotations = OPS[item.type]
        self.item = item
        self.kernel = kernel or function
        self.operands: dict[str, Any] = {}
        self.unbound = []
        try:
            for parameter, names in item.inputs.items():
                bind = _binder(annotations[parameter], shapes_only)
                known = [constants.get(name) for name in names]
                if all(isinstance(value, Tensor | str) for value in known):
                    self.operands[parameter] = bind(*known)
                else:  # compressed weights too, which are never kept decoded
                    self.unbound.append((parameter, bind, names))
            self.results = [(var, DTYPES[var.dtype]) for var in item.outputs]
        except Exception as error:
            raise self._failure(error) from None

    def __call__(self, values: Values) -> dict[str, Any]:
        """Return the op's results by name."""
        try:
            operands = self.operands.copy()
            for parameter, bind, names in self.unbound:
                operands[parameter] = bind(*map(values.__getitem__, names))
            made = self.kernel(**operands)
            tensors = made if isinstance(made, tuple) else (made,)
            results = {}
            for (var, dtype), tensor in zip(self.results, tensors, strict=True):
                if tensor.shape != var.shape and var.size not in (None, tensor.shape.numel()):
                    raise ValueError(f"it gave {list(tensor.shape)}, not the declared {var.shape}")
                results[var.name] = tensor if tensor.dtype is dtype else tensor.to(dtype)
            return results
        except Exception as error:  # torch reports a bad operand as any of half a dozen types
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> GptlabError:
        return GptlabError(f"The op {self.item.name} ({self.item.type}) failed: {error}")


def wide(x: Tensor) -> Tensor:
    """Widen fp16 to fp32, because sums overflow in fp16 and its kernels are many times slower."""
    return x.float() if x.dtype == torch.float16 else x


def pick(parameter: str, value: str, choices: Mapping[str, T]) -> T:
    if value not in choices:
        raise ValueError(f"{parameter}={value!r} is not supported, only {', '.join(choices)}")
    return choices[value]


def affordable(shape: Sequence[int]) -> Sequence[int]:
    """Refuse a huge shape. Some ops take their size from a value, which a bad input can set."""
    if 8 * math.prod(shape) > workers.memory():  # 8 bytes each, as in int64
        raise ValueError(f"a tensor of shape {list(shape)} is too large for this machine")
    return shape
