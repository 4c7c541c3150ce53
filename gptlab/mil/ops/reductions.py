"""Ops that combine elements along axes, in fp32."""

from collections.abc import Callable

import torch
from torch import Tensor

from gptlab.mil.ops.table import op, wide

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


def _over_axes(kernel: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: list[int] | None = None, keep_dims: bool = False) -> Tensor:
        axes = list(range(x.ndim)) if axes is None else [axis % x.ndim for axis in axes]
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        result = kernel(wide(x).permute(kept + axes)[..., None].flatten(len(kept)))
        ones = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return result.reshape(ones) if keep_dims else result

    return reduce


for _name, _kernel in REDUCTIONS.items():
    op(_over_axes(_kernel), _name)


@op
def reduce_argmax(
    x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = ""
) -> Tensor:
    return x.argmax(axis, keep_dims)


@op
def reduce_argmin(
    x: Tensor, axis: int = -1, keep_dims: bool = False, output_dtype: str = ""
) -> Tensor:
    return x.argmin(axis, keep_dims)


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
