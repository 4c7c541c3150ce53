"""Ops on each element alone. torch computes these in fp32 even when they are stored in fp16."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from gptlab.mil.ops.table import op, pick, wide

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in (
            *("abs", "acos", "asin", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp", "exp2"),
            *("floor", "logical_not", "relu", "round", "sigmoid", "sign", "sin", "sinh", "sqrt"),
            *("square", "tan", "tanh"),
        )
    },
    **{name: getattr(functional, name) for name in ("relu6", "silu", "softplus", "softsign")},
}
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in (
            *("add", "greater", "greater_equal", "less", "less_equal", "logical_and", "logical_or"),
            *("logical_xor", "maximum", "minimum", "mul", "not_equal", "pow", "sub"),
        )
    },
    "equal": torch.eq,
    "floor_div": lambda x, y: torch.floor_divide(wide(x), wide(y)),
    "mod": torch.remainder,
    "real_div": lambda x, y: x / y if x.is_floating_point() else x.double() / y,
}


def _unary(kernel: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: kernel(x)


def _binary(kernel: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: kernel(x, y)


for _name, _one in UNARY.items():
    op(_unary(_one), _name)
for _name, _two in BINARY.items():
    op(_binary(_two), _name)


@op
def cast(x: Tensor, dtype: str) -> Tensor:
    return x  # every result is converted to its declared type


@op
def select(cond: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(cond.bool(), a, b)


@op
def clip(x: Tensor, alpha: float, beta: float) -> Tensor:
    return wide(x).clamp(alpha, beta)


@op
def threshold(x: Tensor, alpha: float) -> Tensor:
    return x.clamp(min=alpha)


@op
def inverse(x: Tensor, epsilon: float = 1e-4) -> Tensor:
    return 1 / (wide(x) + epsilon)


@op
def log(x: Tensor, epsilon: float = 1e-45) -> Tensor:
    return torch.log(wide(x) + epsilon)


@op
def rsqrt(x: Tensor, epsilon: float = 1e-12) -> Tensor:
    return torch.rsqrt(wide(x) + epsilon)


@op
def gelu(x: Tensor, mode: str = "EXACT") -> Tensor:
    forms: dict[str, Callable[[], Tensor]] = {
        "EXACT": lambda: functional.gelu(x),
        "TANH_APPROXIMATION": lambda: functional.gelu(x, approximate="tanh"),
        "SIGMOID_APPROXIMATION": lambda: x * torch.sigmoid(1.702 * wide(x)),
    }
    return pick("mode", mode, forms)()


@op
def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return functional.leaky_relu(x, alpha)


@op
def elu(x: Tensor, alpha: float) -> Tensor:
    return functional.elu(x, alpha)


@op
def sigmoid_hard(x: Tensor, alpha: float, beta: float) -> Tensor:
    return (alpha * wide(x) + beta).clamp(0, 1)


@op
def thresholded_relu(x: Tensor, alpha: float) -> Tensor:
    return torch.where(x >= alpha, x, 0)
