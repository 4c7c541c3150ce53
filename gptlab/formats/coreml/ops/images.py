"""Ops on images: padding, convolution, pooling and resizing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.nn import functional

from gptlab.formats.coreml.ops.table import affordable, op, pick, wide

Sizes = list[int] | None

# Where an index past either end, 0 or `last`, reads from.
FOLDS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "reflect": lambda at, last: last - (last - at.abs()).abs(),
    "replicate": lambda at, last: at.clamp(0, last),
}


@op
def pad(x: Tensor, pad: list[int], mode: str = "constant", constant_val: float = 0) -> Tensor:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    sizes = zip(x.shape, [(0, 0)] * (x.ndim - len(pairs)) + pairs, strict=True)
    affordable([size + sum(pair) for size, pair in sizes])
    if mode == "constant":
        return functional.pad(x, [n for pair in pairs[::-1] for n in pair], value=constant_val)
    fold = pick("mode", mode, FOLDS)
    for axis, (before, after) in enumerate(pairs, -len(pairs)):  # torch pads three axes at most
        size = x.shape[axis]
        x = x.index_select(axis, fold(torch.arange(-before, size + after), size - 1))
    return x


def _margins(
    x: Tensor, spans: list[int], strides: list[int], pad_type: str, custom: Sizes
) -> list[int]:
    """Return the padding before and after each spatial axis."""
    axes = zip(x.shape[2:], spans, strides, strict=True)
    totals = [max(0, (math.ceil(n / step) - 1) * step + span - n) for n, span, step in axes]
    same = [side for total in totals for side in (total // 2, total - total // 2)]
    same_lower = [side for total in totals for side in (total - total // 2, total // 2)]
    none = [0] * len(same)
    kinds = {"valid": none, "custom": list(custom or none), "same": same, "same_lower": same_lower}
    return pick("pad_type", pad_type.lower(), kinds)


_pad = pad  # in `conv`, `pad` is a parameter


@op
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Sizes = None,
    pad_type: str = "valid",
    pad: Sizes = None,
    dilations: Sizes = None,
    groups: int = 1,
) -> Tensor:
    rank = x.ndim - 2
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilations, strict=True)]
    x = _pad(wide(x), _margins(x, spans, strides, pad_type, pad))
    bias = None if bias is None else wide(bias)
    return getattr(functional, f"conv{rank}d")(x, wide(weight), bias, strides, 0, dilations, groups)


@dataclass
class Window:
    """The operands that every kind of pooling takes."""

    kernel_sizes: list[int]
    pad_type: str
    strides: Sizes = None
    pad: Sizes = None
    ceil_mode: bool = False

    def over(self, x: Tensor, margin: float = 0, overhang: float = 0) -> Tensor:
        """Turn [n, C, *D] into [n, C, *D_out, window]. `overhang` fills what `ceil_mode` adds."""
        kernel = self.kernel_sizes
        strides = self.strides or [1] * len(kernel)
        margins = _margins(x, kernel, strides, self.pad_type, self.pad)
        axes = zip(x.shape[2:], kernel, strides, margins[::2], margins[1::2], strict=True)
        extra = []
        for size, span, stride, before, after in axes:
            reach = size + before + after - span
            start = math.ceil(reach / stride) * stride  # of the last window, in ceil_mode
            is_in_margin = before + after > 0 and start >= size + before
            extra += [0, start - reach if self.ceil_mode and not is_in_margin else 0]
        x = pad(pad(wide(x), margins, constant_val=margin), extra, constant_val=overhang)
        for axis, (span, stride) in enumerate(zip(kernel, strides, strict=True), 2):
            x = x.unfold(axis, span, stride)
        return x.flatten(-len(kernel))


@op
def max_pool(x: Tensor, **window: Annotated[Any, Window]) -> Tensor:
    return Window(**window).over(x, -math.inf, -math.inf).amax(-1)


@op
def l2_pool(x: Tensor, **window: Annotated[Any, Window]) -> Tensor:
    return Window(**window).over(x).square().sum(-1).sqrt()


@op
def avg_pool(
    x: Tensor, exclude_padding_from_average: bool = False, **window: Annotated[Any, Window]
) -> Tensor:
    margin = 0 if exclude_padding_from_average else 1
    counted = Window(**window).over(torch.ones_like(x[:1, :1]), margin)
    return Window(**window).over(x).sum(-1) / counted.sum(-1)


def _resized(x: Tensor, size: tuple[int, int], mode: str, aligned: bool | None = None) -> Tensor:
    shape = (*x.shape[:-2], *size)
    if x.is_meta:
        return x.new_empty(shape)
    affordable(shape)
    planes = wide(x).reshape(-1, 1, *x.shape[-2:])
    return functional.interpolate(planes, size, mode=mode, align_corners=aligned).reshape(shape)


def _scaled(x: Tensor, height: float, width: float) -> tuple[int, int]:
    return math.floor(x.shape[-2] * height), math.floor(x.shape[-1] * width)


@op
def upsample_nearest_neighbor(
    x: Tensor, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Tensor:
    return _resized(x, _scaled(x, scale_factor_height, scale_factor_width), "nearest")


@op
def upsample_bilinear(
    x: Tensor,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool | None = None,
) -> Tensor:
    if half_pixel_centers == align_corners and not x.is_meta:  # a plan needs only the shape
        raise ValueError("half_pixel_centers is supported only as the opposite of align_corners")
    size = _scaled(x, scale_factor_height, scale_factor_width)
    return _resized(x, size, "bilinear", align_corners)


@op
def resize_nearest_neighbor(x: Tensor, target_size_height: int, target_size_width: int) -> Tensor:
    return _resized(x, (target_size_height, target_size_width), "nearest")


@op
def resize_bilinear(
    x: Tensor,
    target_size_height: int = 1,
    target_size_width: int = 1,
    sampling_mode: str = "DEFAULT",
) -> Tensor:
    modes = {"STRICT_ALIGN_CORNERS": True, "UNALIGN_CORNERS": False}
    aligned = None if x.is_meta else pick("sampling_mode", sampling_mode, modes)
    return _resized(x, (target_size_height, target_size_width), "bilinear", aligned)
