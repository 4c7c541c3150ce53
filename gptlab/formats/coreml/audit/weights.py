"""The audit's rules about a package's weights."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator

import torch

from gptlab.files import MB, megabytes
from gptlab.formats.coreml.audit import Messages, Remedy, Rules
from gptlab.formats.coreml.blobs import WeightFiles
from gptlab.graph import Constant, Function, Program, read_by

LARGE = 2048  # elements: coremltools leaves smaller weights uncompressed by default
LAYERS = ("linear", "matmul", "conv", "conv_transpose", "gather", "lstm", "gru")

RULES = Rules()


@RULES.of_package(
    "uncompressed-weights",
    Remedy(
        "In coremltools, choose a block or group size that divides the weight's dimensions. "
        'In gl.convert, a large int8 head is compressed only with target="iOS18" or logits="last".'
    ),
)
def uncompressed(program: Program) -> Messages:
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
            size = megabytes(sum(skipped.values()))
            yield (
                f"Compression skipped {', '.join(skipped)}: "
                f"{size} of the {megabytes(total)} stored."
            )


@RULES.of_function("weights-absent", Remedy("Copy the whole package."))
def absent(function: Function) -> Messages:
    for constant in function.constants.values():
        if constant.blob and not constant.blob.file.exists():
            yield (
                f"{constant.blob.file.name} is missing, "
                "so the audit could not look for duplicated or infinite weights."
            )


@RULES.of_package(
    "duplicated-weights",
    Remedy("Tie the weights before tracing, and keep coremltools' const_deduplication pass on."),
)
def duplicated(program: Program) -> Messages:
    files = WeightFiles()
    copies = defaultdict(list)
    for name, constant in _readable_constants(program):
        if constant.blob and math.prod(constant.shape) > LARGE:
            copies[hashlib.sha256(files.raw(constant)).digest(), constant.nbytes].append(name)
    wasted = sum(size * (len(names) - 1) for (_, size), names in copies.items())
    for names in copies.values():
        if len(names) > 1:
            yield f"{' and '.join(names)} hold the same bytes. All copies take {megabytes(wasted)}."


@RULES.of_package(
    "infinite-constant",
    Remedy("If outputs are not finite, find the op with gl.trace, and mask with -1e4 instead."),
)
def infinite(program: Program) -> Messages:
    """The bounds of a clip may be infinite, since nothing is computed from them."""
    ops = (op for function in program.functions.values() for op in function.ops)
    used = set(read_by(op for op in ops if op.type != "clip"))
    files = WeightFiles()
    names = []
    for name, constant in _readable_constants(program):
        if constant.dtype == "float16" and name in used:
            tiles = torch.as_tensor(files.value(constant)).flatten().split(MB)
            if any(tile.isinf().any() for tile in tiles):
                names.append(name)
    if names:
        yield (
            f"There are fp16 infinities in {', '.join(names[:3])}. That is usual in a "
            "causal mask, but it gives NaN if a whole row is masked, or if it is multiplied by 0."
        )


def _readable_constants(program: Program) -> Iterator[tuple[str, Constant]]:
    """Each constant whose values are present. One that several functions share is given once."""
    seen = set()
    for function in program.functions.values():
        for name, constant in function.constants.items():
            if not constant.blob or (constant.blob not in seen and constant.blob.file.exists()):
                seen.add(constant.blob)
                yield name, constant
