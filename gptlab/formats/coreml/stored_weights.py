"""Match the weights in a Core ML package to the model's. This runs in a worker."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gptlab.compress.drift import Match, Original, allowance, is_rounding_of
from gptlab.compress.rounding import Packed, Weight, restored
from gptlab.formats.coreml.blobs import WeightFiles
from gptlab.formats.weights import originals
from gptlab.graph import BITS, Function, Op, Program, StoredMatrix, read_by
from gptlab.models import Model, oracle
from gptlab.spec import Module

LAYERS = ("linear", "matmul", "conv", "gather")


def match(program: Program, model: Model | Module) -> Match:
    """gptlab's own graph names its weights. Others are known only by their shapes and values."""
    found = Match()
    matrices = {} if isinstance(model, Module) else originals(model)
    named = {f"{part}_weight": original for part, original in matrices.items()}
    unnamed = [tensor for tensor in oracle.reference(model).parameters() if tensor.ndim > 1]
    unnamed += [original.values for original in named.values()]
    unnamed += [tensor.T for tensor in unnamed if tensor.ndim == 2]
    request = program.request
    graph = request.options.graph if request else None
    is_own = graph == "own"
    is_traced = graph == "traced" and bool(named)
    for name, stored, bits, is_used_by_layer in _stored_weights(program):
        is_compressed = bits < 16
        original = named.get(name) if is_own else None
        if original:
            candidates = [original.values]
        elif is_compressed or (is_traced and is_used_by_layer):
            candidates = unnamed
        else:
            continue
        found.fewest_bits = min(found.fewest_bits, bits)
        nearest = _nearest(stored, candidates)
        limit = allowance(bits, bool(request and request.is_calibrated))
        if nearest is not None and is_rounding_of(stored, nearest, limit):
            if is_compressed:
                found.rounded.append((stored, original or Original(nearest)))
        elif is_own or (is_used_by_layer and not _may_be_folded(stored, candidates)):
            found.wrong.append(name)
        elif is_compressed:
            found.folded.append(name)
    return found


def _may_be_folded(stored: Weight, candidates: list[Tensor]) -> bool:
    """Whether an unmatched matrix may be a converter's work, and not damage.

    A converter may join matrices into a new shape, or scale rows by a norm that follows.
    """
    start = stored[:64].flatten(1).float()
    alike = [tensor[:64].flatten(1) for tensor in candidates if tensor.shape == stored.shape]
    if not alike:
        return bool(start.any())
    return any(torch.cosine_similarity(start, rows).abs().mean() > 0.9 for rows in alike)


def _stored_weights(program: Program) -> Iterator[tuple[str, Weight, int, bool]]:
    """Yield each matrix's name, values and bits (16 if uncompressed), and if a layer reads it."""
    files = WeightFiles()
    seen = set()
    for function in program.functions.values():
        values = files.constants(function)
        of_layers = set(read_by(function.ops_of(*LAYERS)))
        for name in read_by(function.ops):
            if len(getattr(values.get(name), "shape", ())) < 2:
                continue
            decoder = function.decoders.get(name)
            operands = decoder.reads if decoder else [name]
            places = [function.constants[key].blob for key in operands if key in function.constants]
            if (identity := (name, *places)) not in seen:
                seen.add(identity)
                bits = _bits(function, decoder) if decoder else 16
                yield name, _with_its_vectors(name, values), bits, name in of_layers


def _with_its_vectors(name: str, values: dict[str, Any]) -> Weight:
    """The matrix as gptlab's graph applies it, with the scales and means that it keeps apart."""
    stored = values[name]
    stem = name.removesuffix("_weight")
    keys = {vector: f"{stem}_{vector}" for vector in StoredMatrix._fields[1:]}
    vectors = {vector: values[key] for vector, key in keys.items() if key in values}
    if not vectors:
        return stored
    return Packed(stored.shape, torch.float32, lambda rows: restored(stored[rows], vectors, rows))


def _bits(function: Function, decoder: Op) -> int:
    """The bits of the op's largest operand, divided by the number of decoded elements."""
    constants = [function.constants[name] for name in decoder.reads if name in function.constants]
    largest = max((BITS[each.dtype] * math.prod(each.shape) for each in constants), default=0)
    return largest // (decoder.outputs[0].size or 1)


def _nearest(stored: Weight, candidates: list[Tensor]) -> Tensor | None:
    """The candidate most like `stored`, cut to its rows: a table of positions may be shortened."""
    start = stored[:16].float()
    rows = stored.shape[0]
    fitting = [tensor[:rows] for tensor in candidates if tensor[:rows].shape == stored.shape]
    return min(fitting, key=lambda tensor: float((tensor[:16] - start).norm()), default=None)
