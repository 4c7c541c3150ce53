"""Compressed weights. They stay compressed, and are decoded some rows at a time when used."""

import math
from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from gptlab.formats.coreml.ops.table import Packed, Weight, op


def unpacked(data: Tensor, bits: int, shape: Sequence[int], signed: bool = False) -> Weight:
    """Fields of `bits` bits, stored in the bytes of `data` from the least significant bit up."""

    def fields(packed: Tensor) -> Tensor:
        if 8 % bits == 0:
            values = torch.stack([packed >> shift for shift in range(0, 8, bits)], -1).flatten(-2)
        else:
            start = torch.arange(0, packed.shape[-1] * 8 - bits + 1, bits)
            words = torch.nn.functional.pad(packed, (0, 1)).int()
            two_bytes = words[..., start // 8] | (words[..., start // 8 + 1] << 8)
            values = two_bytes >> (start % 8)
        values = (values & (2**bits - 1)).to(torch.uint8)
        if not signed:
            return values
        spare = 8 - bits
        return (values << spare).view(torch.int8) >> spare  # which extends the sign

    row_bits = math.prod(shape[1:]) * bits
    if not shape or row_bits % 8:
        return fields(data)[: math.prod(shape)].reshape(tuple(shape))
    table = data.reshape(shape[0], row_bits // 8)
    dtype = torch.int8 if signed else torch.uint8
    return Packed(shape, dtype, lambda rows: fields(table[rows]).reshape(-1, *shape[1:]))


def _blocks(values: Tensor, counts: Sequence[int]) -> Tensor:
    """[rows, A, B] as [rows, a, A/a, b, B/b], for `counts` (a, b): a block is then one index."""
    pairs = [(count, size // count) for count, size in zip(counts, values.shape[1:], strict=True)]
    return values.reshape(len(values), *chain(*pairs))


def _of_rows(table: Weight, rows: Tensor, height: int) -> Tensor:
    """The entries of a per-block `table` for `rows`, shaped to broadcast against `_blocks`."""
    picked = table[rows // (height // table.shape[0])]
    return picked.reshape(len(rows), *chain(*((count, 1) for count in table.shape[1:])))


@op
def constexpr_blockwise_shift_scale(
    data: Weight, scale: Tensor, offset: Weight | None = None
) -> Packed:
    def decode(rows: Tensor) -> Tensor:
        values = _blocks(data[rows], scale.shape[1:]).float()
        if offset is not None:
            values -= _of_rows(offset, rows, data.shape[0])
        return values.mul_(_of_rows(scale, rows, data.shape[0])).reshape(-1, *data.shape[1:])

    return Packed(data.shape, scale.dtype, decode)


@op
def constexpr_affine_dequantize(
    quantized_data: Tensor, zero_point: Tensor, scale: Tensor, axis: int
) -> Packed:
    along = [1] * quantized_data.ndim
    along[axis] = -1
    scale, zero_point = torch.broadcast_tensors(scale.reshape(along), zero_point.reshape(along))
    return constexpr_blockwise_shift_scale(quantized_data, scale, zero_point)


@op
def constexpr_cast(source_val: Tensor, output_dtype: str) -> Weight:
    if not source_val.ndim:
        return source_val
    return Packed(source_val.shape, torch.float32, source_val.__getitem__)


@op
def constexpr_lut_to_dense(
    indices: Weight, lut: Tensor, shape: list[int] | None = None, vector_axis: int = 0
) -> Weight:
    if shape is not None:  # before iOS18: one table, and indices as bare bytes
        indices = unpacked(indices[:], len(lut).bit_length() - 1, shape)
        lut = lut.reshape(*[1] * len(shape), -1, 1)
    *groups, entries, vector = lut.shape
    first_entry = entries * torch.arange(math.prod(groups), dtype=torch.int32).reshape(groups)

    def decode(rows: Tensor) -> Tensor:
        at = _blocks(indices[rows], groups[1:]) + _of_rows(first_entry, rows, indices.shape[0])
        found = lut.reshape(-1, vector).squeeze(1).index_select(0, at.flatten())
        vectors = found.reshape(-1, *indices.shape[1:], vector)
        axis = vector_axis % len(indices.shape)  # along which each vector is laid out
        return vectors.movedim(-1, axis + 1).flatten(axis, axis + 1)

    if vector > 1:
        return decode(torch.arange(indices.shape[0]))
    return Packed(indices.shape, lut.dtype, decode)


@op
def constexpr_sparse_to_dense(
    nonzero_data: Tensor, mask: Weight, shape: list[int] | None = None
) -> Packed:
    if shape is not None:  # before iOS18 the mask is bare bytes
        mask = unpacked(mask[:], 1, shape)
    tiles = torch.arange(mask.shape[0]).split(1024)
    counts = torch.cat([mask[rows].reshape(len(rows), -1).sum(1) for rows in tiles])
    before = counts.cumsum(0) - counts

    def decode(rows: Tensor) -> Tensor:
        kept = mask[rows].reshape(len(rows), -1).bool()
        values = nonzero_data.new_zeros(kept.shape)
        values[kept] = nonzero_data[(before[rows, None] + kept.cumsum(1) - 1)[kept]]
        return values.reshape(-1, *mask.shape[1:])

    return Packed(mask.shape, nonzero_data.dtype, decode)


@op
def constexpr_sparse_blockwise_shift_scale(
    data_mask: Tensor, nonzero_data: Tensor, scale: Tensor, offset: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    data = constexpr_sparse_to_dense(nonzero_data, data_mask)
    return data_mask, constexpr_blockwise_shift_scale(data, scale, offset)[:][data_mask.bool()]


@op
def constexpr_lut_to_sparse(
    indices_mask: Tensor, indices_nonzero_data: Tensor, lut: Tensor, vector_axis: int = 0
) -> tuple[Tensor, Tensor]:
    indices = constexpr_sparse_to_dense(indices_nonzero_data, indices_mask)
    mask = indices_mask.repeat_interleave(lut.shape[-1], vector_axis)
    return mask, constexpr_lut_to_dense(indices, lut, None, vector_axis)[:][mask.bool()]
