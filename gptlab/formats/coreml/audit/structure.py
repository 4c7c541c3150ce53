"""Finders for the audit's rules about a package's inputs, outputs, states and weights."""

import hashlib
import math
from collections import defaultdict

import torch

from gptlab.errors import GptlabError
from gptlab.files import MB, megabytes
from gptlab.formats.coreml.audit import Cases
from gptlab.formats.coreml.blobs import WeightFiles
from gptlab.formats.coreml.planner import infer
from gptlab.graph import Function, Program, Var, count_bytes, read_by
from gptlab.graph.plan import liveness
from gptlab.spec.inputs import UNBOUNDED_LENGTH, InputSpec, describe, largest_shapes

SIZING = ("shape", "reps", "begin", "end", "size", "pad")  # parameters that set a result's shape
MANY_CLASSES = 1000
LARGE = 2048  # elements: coremltools leaves smaller weights uncompressed by default
LAYERS = ("linear", "matmul", "conv", "conv_transpose", "gather", "lstm", "gru")


def flexible_inputs(function: Function) -> Cases:
    if flexible := _flexible(function):
        defaults = " and ".join(str(list(function.default_shapes[spec.name])) for spec in flexible)
        try:
            steps, _ = liveness(function, infer(function, function.default_shapes))
            peak = max((step.live_bytes for step in steps), default=0)
            cost = f"at which the graph needs {megabytes(peak)} of activations (planned)"
        except GptlabError:
            cost = "which could not be planned"
        yield describe(flexible), defaults, cost


def empty_defaults(function: Function) -> Cases:
    return ((name, list(shape)) for name, shape in function.default_shapes.items() if 0 in shape)


def flexible_functions(program: Program) -> Cases:
    if (count := len(program.functions)) > 1:
        yield from ((count, name) for name, each in program.functions.items() if _flexible(each))


def states_with_ranges(function: Function) -> Cases:
    flexible = _flexible(function)
    ranged = [spec.name for spec in flexible if not spec.enumerated]
    fixed = [spec.name for spec in function.inputs if spec not in flexible]
    if function.states and ranged and fixed:
        yield ranged[0], fixed[0]


def computed_shapes(function: Function) -> Cases:
    computed = []
    for op in function.ops:
        sizes = {name for parameter in SIZING for name in op.inputs.get(parameter, ())}
        if any(var.fixed is None for var in op.outputs) and not sizes <= function.constants.keys():
            computed.append(op)
    if computed:
        yield len(computed), ", ".join(sorted({op.type for op in computed})), computed[0].name


def computed_shapes_if_flexible(function: Function) -> Cases:
    if _flexible(function):
        yield from computed_shapes(function)


def all_logits(function: Function) -> Cases:
    inputs = largest_shapes(function.inputs, UNBOUNDED_LENGTH)[0]
    lengths = [inputs[spec.name][-1:] for spec in function.inputs if spec.dtype.startswith("int")]
    shapes = _largest_shapes(function)
    lookups = function.ops_of("gather")
    embedded = (lookups and lookups[0].outputs[0].shape) or (0,)
    # Classes are many, and outnumber the embedding's width, which hidden states would have.
    least_classes = max(MANY_CLASSES, (embedded[-1] or 0) + 1)
    for var in (var for op in function.ops for var in op.outputs if var.name in function.outputs):
        shape = shapes[var.name]
        is_per_token = len(shape) > 1 and shape[-2] > 1 and (shape[-2],) in lengths
        if is_per_token and ("logit" in var.name.lower() or shape[-1] >= least_classes):
            yield var.name, shape[-2], _planned_size(var, shape)


def fp32_copies(function: Function) -> Cases:
    for op in function.ops_of("cast"):
        if op.name in function.outputs:
            var = op.outputs[0]
            source = function.variables.get(op.reads[-1])
            if source and (source.dtype, var.dtype) == ("float16", "float32"):
                yield var.name, _planned_size(var, _largest_shapes(function)[var.name])


def fp32_copies_on_ios15(function: Function) -> Cases:
    if function.opset <= 15:
        yield from fp32_copies(function)


def unwritten_states(function: Function) -> Cases:
    written = {function.operand(op, "input").name for op in function.ops_of("write_state")}
    if unwritten := [state.name for state in function.states if state.name not in written]:
        yield ", ".join(unwritten)


def _flexible(function: Function) -> list[InputSpec]:
    return [spec for spec in function.inputs if spec.flexible or spec.unbounded]


def _largest_shapes(function: Function) -> dict[str, tuple[int, ...]]:
    try:
        return infer(function, largest_shapes(function.inputs, UNBOUNDED_LENGTH)[0])
    except GptlabError:  # then only the shapes that the file declares can be judged
        return {name: var.fixed or () for name, var in function.variables.items()}


def _planned_size(var: Var, shape: tuple[int, ...]) -> str:
    return f" ({megabytes(count_bytes(var.dtype, shape))}, planned)" if shape else ""


def uncompressed(program: Program) -> Cases:
    """Only a layer's weights count: a mask, or a table of positions, is better left exact."""
    for function in (each for each in program.functions.values() if each.compressed):
        used = set(read_by(function.ops_of(*LAYERS)))
        for table in (function.operand(op, "x") for op in function.ops_of("gather")):
            if (table.shape or ())[:1] == (program.layout.length(),):
                used.discard(table.name)
        total = sum(constant.nbytes for constant in function.constants.values())
        skipped = {}
        for name, constant in function.constants.items():
            is_large = math.prod(constant.shape) > LARGE and constant.nbytes > 0.05 * total
            if name in used and is_large and constant.dtype.startswith("float"):
                skipped[name] = constant.nbytes
        if skipped:
            yield ", ".join(skipped), megabytes(sum(skipped.values())), megabytes(total)


def absent(function: Function) -> Cases:
    files = {constant.blob[0] for constant in function.constants.values() if constant.blob}
    return (file.name for file in sorted(files) if not file.exists())


def duplicated(program: Program) -> Cases:
    files = WeightFiles()
    copies = defaultdict(list)
    for _, name, constant in _readable_constants(program):
        if constant.blob and math.prod(constant.shape) > LARGE:
            copies[hashlib.sha256(files.raw(constant)).digest(), constant.nbytes].append(name)
    wasted = sum(size * (len(names) - 1) for (_, size), names in copies.items())
    return ((" and ".join(names), megabytes(wasted)) for names in copies.values() if len(names) > 1)


def infinite(program: Program) -> Cases:
    """The bounds of a clip may be infinite, since nothing is computed from them."""
    files = WeightFiles()
    names = []
    for used, name, constant in _readable_constants(program):
        if constant.dtype == "float16" and name in used:
            tiles = torch.as_tensor(files.value(constant)).flatten().split(MB)
            if any(tile.isinf().any() for tile in tiles):
                names.append(name)
    if names:
        yield ", ".join(names[:3])


def _readable_constants(program: Program) -> Cases:
    """Yield each constant once, after its name and the names that its function computes with."""
    seen = set()
    for function in program.functions.values():
        used = set(read_by(op for op in function.ops if op.type != "clip"))
        for name, constant in function.constants.items():
            if not constant.blob or (constant.blob not in seen and constant.blob[0].exists()):
                seen.add(constant.blob)
                yield used, name, constant
