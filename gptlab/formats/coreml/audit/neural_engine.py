"""Finders for the audit's rules about the Neural Engine. They need no weights, and no torch."""

import math

import numpy as np

from gptlab.files import MB, megabytes
from gptlab.formats.coreml.audit import Cases
from gptlab.graph import Function, Op, Var, count_bytes, read_by

MAX_RANK = 5
MAX_LINEAR_RANK = 4
MAX_SIDE = 16_384
MAX_CHANNELS = 65_536
MAX_ARGMAX = 2_048
ROW_BYTES = 64  # what the last axis of an input or output is padded to
MAX_WEIGHT_BYTES = 1024 * MB
FEW = 8  # elements: up to this many integers are a shape or a slice's bounds
SLICES = ("slice_by_index", "slice_by_size")


def _setting(function: Function, op: Op, parameter: str) -> list[int]:
    """The integers or flags that the file gives for a parameter, if it gives any."""
    constant = function.constants.get(function.operand(op, parameter).name)
    if constant and isinstance(constant.inline, list):
        return constant.inline
    if constant and constant.inline and constant.dtype in ("int8", "int16", "int32"):
        return list(np.frombuffer(constant.inline, constant.dtype))
    return []


def _with_shape(var: Var) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in var.shape or ())
    return f"{var.name} [{sizes}]"


def fp32(function: Function) -> Cases:
    for op in function.run_time_ops:
        if op.type != "cast" and any(var.dtype == "float32" for var in op.outputs):
            yield op.name


def int32(function: Function) -> Cases:
    """Only arithmetic and comparisons count. Ids that pass to a gather have their own rule."""
    for op in function.run_time_ops:
        is_int32 = function.operand(op, "y").dtype == "int32"
        if is_int32 and any(var.size is None or var.size > FEW for var in op.outputs):
            yield op.name


def high_ranks(function: Function) -> Cases:
    for op in function.run_time_ops:
        most = MAX_LINEAR_RANK if op.type == "linear" else MAX_RANK
        yield from (_with_shape(var) for var in op.outputs if len(var.shape or ()) > most)


def long_axes(function: Function) -> Cases:
    for var in (var for op in function.run_time_ops for var in op.outputs):
        sizes = [size or 1 for size in var.shape or ()]
        if max(sizes[-2:], default=1) > MAX_SIDE or max(sizes, default=1) > MAX_CHANNELS:
            yield _with_shape(var)


def padded_rows(function: Function) -> Cases:
    """Padding counts only where it at least doubles a tensor, and adds a megabyte."""
    for name in (*function.arguments, *function.outputs):
        var = function.variables.get(name)
        if var and var.fixed:
            rows = math.prod(var.fixed[:-1])
            row_bytes = count_bytes(var.dtype, var.fixed[-1:])
            if row_bytes <= ROW_BYTES // 2 and rows * (ROW_BYTES - row_bytes) >= MB:
                yield _with_shape(var)


def long_argmaxes(function: Function) -> Cases:
    for op in function.run_time_ops:
        if op.type in ("reduce_argmax", "reduce_argmin"):
            shape = function.operand(op, "x").shape or ()
            axis = next(iter(_setting(function, op, "axis")), -1)
            if axis in range(-len(shape), len(shape)) and (shape[axis] or 1) > MAX_ARGMAX:
                yield op.name


def offset_slices(function: Function) -> Cases:
    used = {*function.outputs, *read_by(function.run_time_ops)}
    for op in function.run_time_ops:
        if op.type not in ("split", *SLICES):
            continue
        x = function.operand(op, "x")
        if op.type == "split":
            is_last_axis = _setting(function, op, "axis") in ([-1], [len(x.shape or ()) - 1])
            has_offset = is_last_axis and not used.isdisjoint(op.writes[1:])
        else:
            is_from_start = any(_setting(function, op, "begin_mask")[-1:])
            has_offset = not is_from_start and any(_setting(function, op, "begin")[-1:])
        if has_offset and x.dtype == "float16":
            yield op.name


def dynamic_slices(function: Function) -> Cases:
    """Only slices of a fixed size count, because `runtime-shapes` names the others."""
    varying = set(function.arguments).union(*(op.writes for op in function.run_time_ops))
    for op in function.run_time_ops:
        is_dynamic = not varying.isdisjoint(op.inputs.get("begin", ()))
        is_fixed = all(var.fixed is not None for var in op.outputs)
        if op.type in ("slice_update", *SLICES) and is_dynamic and is_fixed:
            yield op.name


def block_palettes(function: Function) -> Cases:
    for op in function.compressed:
        palettes = (function.operand(op, "lut").shape or ())[:-2]  # how many along each axis
        if sum(count != 1 for count in palettes) > 1:
            yield op.name


def block_scales(function: Function) -> Cases:
    scales = [function.operand(op, "scale").shape or () for op in function.compressed]
    count = sum(sum(size != 1 for size in shape) > 1 for shape in scales)
    if count and not any(block_palettes(function)):  # a block palette has its own finding
        yield count


def channel_scales(function: Function) -> Cases:
    has_blocks = any(block_scales(function)) or any(block_palettes(function))
    if function.compressed and not has_blocks:
        yield ()


def large_weights(function: Function) -> Cases:
    stored = {each.blob: each.nbytes for each in function.constants.values() if each.blob}
    if sum(stored.values()) > MAX_WEIGHT_BYTES:
        yield megabytes(sum(stored.values()))


def odd_states(function: Function) -> Cases:
    return (_with_shape(state) for state in function.states if (state.fixed or (0,))[-1] % 32)
