"""The audit's rules about what is likely to keep a model off the Neural Engine.

None of them is certain, since Core ML may rewrite a program. They read no weights, and need no
torch.
"""

import math

import numpy as np

from gptlab.files import MB, megabytes
from gptlab.formats.coreml.audit import Messages, Remedy, Rules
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

# The sources.
APPLE = (
    "github.com/apple/coreai-models/blob/main/skills/skills/model-authoring/"
    "references/neural_engine_rules.md"
)
LIMITS = "github.com/sbryngelson/ane-guide/blob/main/part-5-practice/17-model-design-rules.md"
OPS = "github.com/sbryngelson/ane-guide/blob/main/appendices/a-op-device-matrix.md"
REPORT = "github.com/john-rocky/CoreML-LLM/blob/main/docs/DECODE_STATE_LAYOUTS.md"

TIME_IT = 'On a device, compare the speed of compute_units="CPU_AND_NE" and "CPU_AND_GPU".'

MAJOR = Rules()  # these are likely to matter, so `advise` names them. The first matters most
MINOR = Rules()  # these are less likely to matter. Several apply only to old chips


@MAJOR.of_function(
    "block-scales",
    Remedy("For the Neural Engine, prefer a palette, or 8 bits with a scale for each channel."),
    "github.com/onnxsim/onnxsim/blob/master/scripts/apple/README.md",
)
def block_scales(function: Function) -> Messages:
    scales = [function.operand(op, "scale").shape or () for op in function.compressed]
    count = sum(sum(size != 1 for size in shape) > 1 for shape in scales)
    if count and not any(block_palettes(function)):  # a block palette has its own finding
        yield (
            f"{count} weights have a scale for each block, which is likely to keep them off the "
            "Neural Engine. One developer reports that on an M1 every such layer ran on the CPU, "
            "four times slower."
        )


@MAJOR.of_function(
    "ane-state-width",
    Remedy(
        'Pad that axis, or run it with compute_units="CPU_AND_GPU".',
        for_model='Convert with no KV cache, or run it with compute_units="CPU_AND_GPU".',
    ),
    "github.com/apple/coremltools/issues/2631",
)
def odd_states(function: Function) -> Messages:
    for state in function.states:
        if state.fixed and state.fixed[-1] % 32:
            yield (
                f"The last axis of the state {_with_shape(state)} is not a multiple of 32, "
                "so the Neural Engine is likely to fail on it. One developer reports this."
            )


@MAJOR.of_function(
    "ane-size",
    Remedy(
        "Compress its weights, or split it into several packages.",
        for_model='Convert with weights="int8" or "palette4", or choose a smaller model.',
    ),
    REPORT,
)
def large_weights(function: Function) -> Messages:
    stored = {each.blob: each.nbytes for each in function.constants.values() if each.blob}
    if (size := sum(stored.values())) > MAX_WEIGHT_BYTES:
        yield (
            f"The weights take {megabytes(size)}. The Neural Engine is likely to refuse a package "
            "this large. One developer reports a limit of 1 to 1.4 GB."
        )


@MAJOR.of_function(
    "ane-block-palette",
    Remedy("Use one palette for the tensor, or for each group of channels."),
    REPORT,
)
def block_palettes(function: Function) -> Messages:
    for op in function.compressed:
        palettes = (function.operand(op, "lut").shape or ())[:-2]  # how many along each axis
        if sum(count != 1 for count in palettes) > 1:
            yield (
                f"{op.name} has a palette for each block of a row, "
                "which the Neural Engine is likely to refuse. One developer reports this."
            )


@MAJOR.of_function(
    "ane-long-axis",
    Remedy(
        "Split that layer into several, each with its own output.",
        for_model=f"Only a smaller vocabulary, width or length avoids it. {TIME_IT}",
    ),
    LIMITS,
)
def long_axes(function: Function) -> Messages:
    for var in (var for op in function.run_time_ops for var in op.outputs):
        sizes = [size or 1 for size in var.shape or ()]
        if max(sizes[-2:], default=1) > MAX_SIDE or max(sizes, default=1) > MAX_CHANNELS:
            yield (
                f"{_with_shape(var)} has an axis that is likely too long for some Neural Engines. "
                "One developer measured a limit of 16,384 for the last two axes before the A16 "
                "chip, and otherwise 65,536."
            )


@MAJOR.of_function(
    "ane-fp32",
    Remedy(
        "Convert with fp16 precision.",
        for_model=(
            'Convert with precision="fp16". '
            "If you did, this op only adds an offset to the logits at the very end, and can stay."
        ),
    ),
    APPLE,
)
def fp32(function: Function) -> Messages:
    for op in function.run_time_ops:
        if op.type != "cast" and any(var.dtype == "float32" for var in op.outputs):
            yield (
                f"{op.name} computes in fp32, which the Neural Engine is likely to refuse. "
                "Apple says so for Core AI."
            )


@MAJOR.of_function("ane-rank", Remedy("Merge axes with a reshape."), LIMITS)
def high_ranks(function: Function) -> Messages:
    for op in function.run_time_ops:
        most = MAX_LINEAR_RANK if op.type == "linear" else MAX_RANK
        for var in op.outputs:
            if len(var.shape or ()) > most:
                yield (
                    f"{_with_shape(var)} likely has too many axes for the Neural Engine. "
                    f"One developer measured a limit of {most} for such an op."
                )


@MAJOR.of_function("ane-argmax", Remedy("Return the scores, and search them in the app."), LIMITS)
def long_argmaxes(function: Function) -> Messages:
    for op in function.run_time_ops:
        if op.type in ("reduce_argmax", "reduce_argmin"):
            shape = function.operand(op, "x").shape or ()
            axis = next(iter(_setting(function, op, "axis")), -1)
            if axis in range(-len(shape), len(shape)) and (shape[axis] or 1) > MAX_ARGMAX:
                yield (
                    f"{op.name} searches more than 2,048 values, "
                    "which the Neural Engine is likely to refuse. One developer measured this."
                )


@MAJOR.of_function(
    "ane-offset-slice",
    Remedy(
        "Check with gl.trace that its values stay under 4,094, or slice another axis.",
        for_model="Leave graph unset: gptlab's own graph has no such slice.",
    ),
    OPS,
)
def offset_slices(function: Function) -> Messages:
    used = {*function.outputs, *read_by(function.run_time_ops)}
    for op in function.run_time_ops:
        if op.type not in ("split", *SLICES):
            continue
        x = function.operand(op, "x")
        if op.type == "split":
            is_last_axis = _setting(function, op, "axis") in ([-1], [len(x.shape or ()) - 1])
            has_offset = is_last_axis and not used.isdisjoint(op.writes[1:])
        else:
            is_from_start = any(_setting(function, op, "begin_mask")[-1:])  # on the last axis
            has_offset = not is_from_start and any(_setting(function, op, "begin")[-1:])
        if has_offset and x.dtype == "float16":
            yield (
                f"{op.name} takes a slice that starts partway along the last axis. On a Neural "
                "Engine before the A15, that is likely to turn values over 4,094 into infinity. "
                "One developer measured this."
            )


@MINOR.of_function(
    "ane-dynamic-slice",
    Remedy(
        "For those chips, select or blend with a mask instead.",
        for_model="For those chips, convert with Buckets and no KV cache.",
    ),
    OPS,
)
def dynamic_slices(function: Function) -> Messages:
    """Only slices of a fixed size count, because `runtime-shapes` names the others."""
    varying = set(function.arguments).union(*(op.writes for op in function.run_time_ops))
    for op in function.run_time_ops:
        is_dynamic = not varying.isdisjoint(op.inputs.get("begin", ()))
        is_fixed = all(var.fixed is not None for var in op.outputs)
        if op.type in ("slice_update", *SLICES) and is_dynamic and is_fixed:
            yield (
                f"{op.name} slices at a place that is set at run time, which the Neural Engine of "
                "the M1 and A13 is likely to refuse. One developer measured this."
            )


@MINOR.of_function("ane-sort", Remedy("Return the scores, and rank them in the app."), OPS)
def sorts(function: Function) -> Messages:
    for name in _called(function, "topk", "argsort"):
        yield (
            f"{name} is a top-k or a sort, which the Neural Engine of the M1 and A13 is likely to "
            "refuse. One developer measured this."
        )


@MINOR.of_function("ane-sine", Remedy("Store a table of the values, or pass them in."), OPS)
def sines(function: Function) -> Messages:
    for name in _called(function, "sin", "cos"):
        yield (
            f"{name} is a sine or a cosine, which a Neural Engine before the A15 is likely to "
            "refuse. One developer measured this."
        )


@MINOR.of_function(
    "ane-padding", Remedy("Put a longer axis last.", for_model='Convert with logits="last".'), APPLE
)
def padded_rows(function: Function) -> Messages:
    """Padding counts only where it at least doubles a tensor, and adds a megabyte."""
    for name in (*function.arguments, *function.outputs):
        var = function.variables.get(name)
        if var and var.fixed:
            rows = math.prod(var.fixed[:-1])
            row_bytes = count_bytes(var.dtype, var.fixed[-1:])
            if row_bytes <= ROW_BYTES // 2 and rows * (ROW_BYTES - row_bytes) >= MB:
                yield (
                    f"{_with_shape(var)} has a short last axis, and the Neural Engine is likely "
                    "to pad each row to 64 bytes. Apple says so for Core AI."
                )


@MINOR.of_function(
    "channel-scales",
    Remedy(
        "Nothing needs to change. On the GPU, 4 bits with a scale for each block may be faster."
    ),
    "apple.github.io/coremltools/docs-guides/source/opt-quantization-perf.html",
)
def channel_scales(function: Function) -> Messages:
    has_blocks = any(block_scales(function)) or any(block_palettes(function))
    if function.compressed and not has_blocks:
        yield (
            "The weights have palettes or a scale for each channel. "
            "Apple says that these suit the Neural Engine."
        )


@MINOR.of_function(
    "ane-int32",
    Remedy(
        "Work masks and positions out in the app, and pass them in as fp16.",
        for_model=f"A static shape with no KV cache avoids it. {TIME_IT}",
    ),
    APPLE,
)
def int32(function: Function) -> Messages:
    """Only arithmetic and comparisons count. Ids that pass to a gather have their own rule."""
    for op in function.run_time_ops:
        is_int32 = function.operand(op, "y").dtype == "int32"
        if is_int32 and any(var.size is None or var.size > FEW for var in op.outputs):
            yield (
                f"{op.name} computes on int32, which the Neural Engine is likely to refuse. "
                "Apple says so for Core AI."
            )


@MINOR.of_function(
    "ane-gather",
    Remedy(
        "For those chips, look the rows up in the app, and pass them in.",
        for_model=f"It cannot be avoided, since every embedding is a gather. {TIME_IT}",
    ),
    OPS,
)
def gathers(function: Function) -> Messages:
    for name in _called(function, "gather", "gather_along_axis", "gather_nd"):
        yield (
            f"{name} is a gather, which the Neural Engine of the M1 and A13 is likely to refuse. "
            "One developer measured this."
        )


@MINOR.of_function(
    "ane-linear",
    Remedy(
        "Use a 1×1 Conv2d on [batch, channels, 1, length].", for_model="Nothing needs to change."
    ),
    APPLE,
)
def linear_layers(function: Function) -> Messages:
    for name in _called(function, "linear"):
        yield (
            f"{name} is a linear layer. For Core AI, Apple says that a 1×1 convolution is likely "
            "to suit the Neural Engine better. In one test on Core ML, it made no difference."
        )


ALL = Rules(MAJOR + MINOR)


def _called(function: Function, *types: str) -> list[str]:
    """The names of the ops of these types that run at each call."""
    return [op.name for op in function.run_time_ops if op.type in types]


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
