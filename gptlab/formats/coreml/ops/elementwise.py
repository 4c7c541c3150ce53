"""Arithmetic and reductions. torch computes these in fp32 even when they are stored in fp16."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from gptlab.formats.coreml.ops.table import Kernel, op, pick, short_ops, wide

# torch has these under MIL's names.
UNARY = """abs acos asin atan atanh ceil cos cosh erf exp exp2 floor logical_not relu relu6 round
    sigmoid sign silu sin sinh softplus softsign sqrt square tan tanh""".split()
BINARY = """add greater greater_equal less less_equal logical_and logical_or logical_xor maximum
    minimum mul not_equal pow sub""".split()
# Each reduces the last dimension.
REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "reduce_l1_norm": lambda x: x.abs().sum(-1),
    "reduce_l2_norm": lambda x: x.square().sum(-1).sqrt(),
    "reduce_log_sum": lambda x: x.sum(-1).log(),
    "reduce_log_sum_exp": lambda x: x.logsumexp(-1),
    "reduce_max": lambda x: x.amax(-1),
    "reduce_mean": lambda x: (x if x.is_floating_point() else x.double()).mean(-1),
    "reduce_min": lambda x: x.amin(-1),
    "reduce_prod": lambda x: x.prod(-1),
    "reduce_sum": lambda x: x.sum(-1),
    "reduce_sum_square": lambda x: x.square().sum(-1),
}

GELUS: dict[str, Kernel] = {
    "EXACT": functional.gelu,
    "TANH_APPROXIMATION": lambda x: functional.gelu(x, approximate="tanh"),
    "SIGMOID_APPROXIMATION": lambda x: x * torch.sigmoid(1.702 * wide(x)),
}


def _from_torch(name: str) -> Kernel:
    """Wrap it in a lambda, since `op` reads the operands' names from the signature."""
    kernel = getattr(torch if hasattr(torch, name) else functional, name)
    return (lambda x: kernel(x)) if name in UNARY else (lambda x, y: kernel(x, y))


short_ops(
    **{name: _from_torch(name) for name in UNARY + BINARY},
    equal=lambda x, y: x == y,
    floor_div=lambda x, y: torch.floor_divide(wide(x), wide(y)),
    mod=lambda x, y: x % y,
    real_div=lambda x, y: x / y if x.is_floating_point() else x.double() / y,
    cast=lambda x, dtype: x,  # every result is converted to its declared type
    select=lambda cond, a, b: torch.where(cond.bool(), a, b),
    clip=lambda x, alpha, beta: wide(x).clamp(alpha, beta),
    threshold=lambda x, alpha: x.clamp(min=alpha),
    inverse=lambda x, epsilon=1e-4: 1 / (wide(x) + epsilon),
    log=lambda x, epsilon=1e-45: torch.log(wide(x) + epsilon),
    rsqrt=lambda x, epsilon=1e-12: torch.rsqrt(wide(x) + epsilon),
    leaky_relu=lambda x, alpha: functional.leaky_relu(x, alpha),
    elu=lambda x, alpha: functional.elu(x, alpha),
    gelu=lambda x, mode="EXACT": pick("mode", mode, GELUS)(x),
    sigmoid_hard=lambda x, alpha, beta: (alpha * wide(x) + beta).clamp(0, 1),
    thresholded_relu=lambda x, alpha: torch.where(x >= alpha, x, 0),
)


def _over_axes(kernel: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: list[int] | None = None, keep_dims: bool = False) -> Tensor:
        axes = list(range(x.ndim)) if axes is None else [axis % x.ndim for axis in axes]
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        # Merge the reduced axes into one last axis. The added axis serves when there are none.
        result = kernel(wide(x).permute(kept + axes)[..., None].flatten(len(kept)))
        ones = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return result.reshape(ones) if keep_dims else result

    return reduce


short_ops(
    **{name: _over_axes(kernel) for name, kernel in REDUCTIONS.items()},
    reduce_argmax=lambda x, axis=-1, keep_dims=False, output_dtype="": x.argmax(axis, keep_dims),
    reduce_argmin=lambda x, axis=-1, keep_dims=False, output_dtype="": x.argmin(axis, keep_dims),
    softmax=lambda x, axis=-1: x.softmax(axis),
)


@op
def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    if reverse:
        return cumsum(x.flip(axis), axis, exclusive).flip(axis)
    if exclusive:
        shifted = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x], axis)
        x = shifted.narrow(axis, 0, x.shape[axis])
    return wide(x).cumsum(axis)


@op
def topk(
    x: Tensor,
    k: int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "",
) -> tuple[Tensor, ...]:
    values, indices = x.topk(k, axis, largest=not ascending)
    return (values, indices) if return_indices else (values,)
