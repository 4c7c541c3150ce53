"""Ops that pick elements out, or put them in."""

import torch
from torch import Tensor

from gptlab.mil.ops.table import op

Mask = list[bool] | None


@op
def gather(
    x: Tensor, indices: Tensor, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False
) -> Tensor:
    axis, indices = axis % x.ndim, indices.long()
    if batch_dims:
        pairs = zip(x, indices, strict=True)
        return torch.stack([gather(*pair, axis - 1, batch_dims - 1) for pair in pairs])
    picked = x[(slice(None),) * axis + (indices.flatten(),)]
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@op
def slice_by_index(
    x: Tensor,
    begin: list[int],
    end: list[int],
    stride: list[int] | None = None,
    begin_mask: Mask = None,
    end_mask: Mask = None,
    squeeze_mask: Mask = None,
) -> Tensor:
    view, backwards = _window(x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    view = view.flip(backwards) if backwards else view
    return view.squeeze([axis for axis, drop in enumerate(squeeze_mask or ()) if drop])


def _window(
    x: Tensor,
    begin: list[int],
    end: list[int],
    stride: list[int] | None,
    begin_mask: Mask,
    end_mask: Mask,
    squeeze_mask: Mask,
) -> tuple[Tensor, list[int]]:
    """A view of the slice, and the axes that it should run backwards along: torch's cannot."""
    slices, backwards = [], []
    for axis, size in enumerate(x.shape):
        start = None if begin_mask and begin_mask[axis] else begin[axis]
        stop = None if end_mask and end_mask[axis] else end[axis]
        chosen = range(size)[start : stop : stride[axis] if stride else 1]
        if squeeze_mask and squeeze_mask[axis]:
            index = range(size)[start or 0]
            chosen = range(index, index + 1)
        if chosen.step < 0:
            chosen = chosen[::-1]
            backwards.append(axis)
        slices.append(slice(chosen.start, chosen.stop, chosen.step) if chosen else slice(0))
    return x[tuple(slices)], backwards
