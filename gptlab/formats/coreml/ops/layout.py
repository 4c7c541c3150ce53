"""Ops that make tensors, rearrange them, or index into them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from gptlab.formats.coreml.ops.table import Packed, Weight, affordable, op, short_ops


@op
def fill(shape: list[int], value: Tensor | None = None) -> Tensor:
    value = torch.zeros(()) if value is None else value
    return value.expand(affordable(shape)).contiguous()


short_ops(
    identity=lambda x: x,
    read_state=lambda input: input.detach(),  # a tensor of its own, on the same memory
    shape=lambda x: torch.tensor(x.shape, device="cpu"),  # a real value even for a meta tensor
    squeeze=lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes),
    transpose=lambda x, perm: x.permute(perm),
    reverse=lambda x, axes=None: x.flip(list(range(x.ndim)) if axes is None else axes),
    pixel_shuffle=lambda x, upscale_factor: torch.pixel_shuffle(x, upscale_factor),
    stack=lambda values, axis: torch.stack(values, axis),
    fill_like=lambda ref_tensor, value=None: fill(list(ref_tensor.shape), value),
)


@op
def write_state(input: Tensor, data: Tensor) -> tuple[()]:
    """Rebinds the state rather than filling it, so that what was read earlier keeps its values."""
    if not data.is_set_to(input):  # a copy, since a later update may change it in place
        input.data = data.to(input.dtype, copy=True).reshape(input.shape)
    return ()


@op
def range_1d(end: float, start: float, step: float) -> Tensor:
    count = max(0, int(-((start - end) // step)))
    return start + step * torch.arange(affordable([count])[0], dtype=torch.float64)


@op
def reshape(x: Tensor, shape: list[int]) -> Tensor:
    if 0 not in shape:  # this is only for speed
        return x.reshape(shape)
    inherited = (1,) * len(shape) + x.shape  # a 0 takes the size that lines up from the right
    return x.reshape([size or inherited[i - len(shape)] for i, size in enumerate(shape)])


@op
def expand_dims(x: Tensor, axes: list[int]) -> Tensor:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


@op
def tile(x: Tensor, reps: list[int]) -> Tensor:
    affordable([*x.shape, *reps])
    return x.tile(reps)


@op
def concat(values: list[Tensor], axis: int, interleave: bool = False) -> Tensor:
    values = [value if value.ndim else value[None] for value in values]
    axis %= values[0].ndim
    if interleave:
        return torch.stack(values, axis + 1).flatten(axis, axis + 1)
    return torch.cat(values, axis)


@op
def split(
    x: Tensor, axis: int, num_splits: int = 1, split_sizes: list[int] | None = None
) -> Sequence[Tensor]:
    return x.split(split_sizes or [x.shape[axis] // num_splits] * num_splits, axis)


@op
def band_part(x: Tensor, lower: int = -1, upper: int = -1) -> Tensor:
    x = x if upper < 0 else x.tril(upper)
    return x if lower < 0 else x.triu(-lower)


@op
def gather(
    x: Weight, indices: Tensor, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False
) -> Tensor:
    axis %= len(x.shape)
    indices = _checked(indices, x.shape[axis], validate_indices)
    if axis == 0:  # this decodes only the wanted rows of a compressed embedding
        return x[indices.flatten()].reshape(indices.shape + x.shape[1:])
    x = x[:] if isinstance(x, Packed) else x
    if batch_dims:
        pairs = zip(x, indices, strict=True)
        return torch.stack([gather(*pair, axis - 1, batch_dims - 1) for pair in pairs])
    picked = x[(slice(None),) * axis + (indices.flatten(),)]
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@op
def gather_along_axis(
    x: Tensor, indices: Tensor, axis: int = 0, validate_indices: bool = False
) -> Tensor:
    return x.gather(axis, _checked(indices, x.shape[axis], validate_indices))


@op
def gather_nd(
    x: Tensor, indices: Tensor, batch_dims: int = 0, validate_indices: bool = False
) -> Tensor:
    if batch_dims:
        pairs = zip(x, indices, strict=True)
        return torch.stack([gather_nd(*pair, batch_dims - 1, validate_indices) for pair in pairs])
    columns = zip(indices.unbind(-1), x.shape, strict=False)
    return x[tuple(_checked(column, size, validate_indices) for column, size in columns)]


def _checked(indices: Tensor, size: int, validate: bool) -> Tensor:
    """Negative indices count from the end, unless the op asks for them to be validated."""
    indices = indices.long()
    if not indices.is_meta and indices.numel():
        low, high = map(int, indices.aminmax())
        if low < (0 if validate else -size) or high >= size:
            culprit = high if high >= size else low
            raise ValueError(f"the index {culprit} is outside 0 to {size - 1}")
    return indices % size


@op
def slice_by_size(x: Tensor, begin: list[int], size: list[int]) -> Tensor:
    for axis, (start, count) in enumerate(zip(begin, size, strict=True)):
        start += x.shape[axis] if start < 0 else 0
        x = x.narrow(axis, start, x.shape[axis] - start if count == -1 else count)
    return x


@dataclass
class Slice:
    """The operands that choose a part of a tensor."""

    begin: list[int]
    end: list[int]
    stride: Sequence[int] = ()
    begin_mask: Sequence[bool] = ()
    end_mask: Sequence[bool] = ()
    squeeze_mask: Sequence[bool] = ()

    def of(self, x: Tensor) -> tuple[Tensor, list[int]]:
        """Return a view of the part, and the axes to flip, since torch cannot slice backwards."""
        slices = []
        backwards = []
        for axis, size in enumerate(x.shape):
            start = None if self.begin_mask and self.begin_mask[axis] else self.begin[axis]
            stop = None if self.end_mask and self.end_mask[axis] else self.end[axis]
            chosen = range(size)[start : stop : self.stride[axis] if self.stride else 1]
            if self.squeeze_mask and self.squeeze_mask[axis]:
                index = range(size)[start or 0]
                chosen = range(index, index + 1)
            if chosen.step < 0:
                chosen = chosen[::-1]
                backwards.append(axis)
            slices.append(slice(chosen.start, chosen.stop, chosen.step) if chosen else slice(0))
        return x[tuple(slices)], backwards


@op
def slice_by_index(x: Tensor, **part: Annotated[Any, Slice]) -> Tensor:
    view, backwards = Slice(**part).of(x)
    view = view.flip(backwards) if backwards else view
    return view.squeeze([axis for axis, drop in enumerate(part.get("squeeze_mask", ())) if drop])


@op
def slice_update(x: Tensor, update: Tensor, **part: Annotated[Any, Slice]) -> Tensor:
    if update.shape == x.shape and min(part.get("stride") or [1]) > 0:  # it replaces all of x
        return update
    return slice_update_in_place(x.clone(), update, **part)


def slice_update_in_place(x: Tensor, update: Tensor, **part: Any) -> Tensor:
    view, backwards = Slice(**part).of(x)
    update = update.reshape(view.shape)
    view.copy_(update.flip(backwards) if backwards else update)
    return x
