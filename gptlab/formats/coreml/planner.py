"""What a graph needs, by tensor liveness. Nothing is run, allocated or read from a weight file."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import torch

from gptlab.errors import GptlabError
from gptlab.formats.coreml import ops
from gptlab.formats.coreml.blobs import WeightFiles
from gptlab.formats.coreml.recipe import recipe_of
from gptlab.graph import Function, Op, Plan, Program, Shapes, count_bytes, liveness, read_by
from gptlab.spec import Buckets, Need, largest_shapes, shapes_at

SMALL = 64  # elements: tensors up to this size are computed for real, as they may be shapes


def make(program: Program, length: int | None = None, only: str | None = None) -> Plan:
    """Plan all weights and states, and the activations of the function that needs the most.

    A `length` picks the bucket that would serve it, and `only` leaves out the other functions.
    """
    layout = program.layout.only(only)
    resting, stored = resting_need(program, only)
    names = list(layout.functions)
    if length is not None:
        length = layout.length(length)
        if isinstance(layout.shape, Buckets):
            names = [layout.function_for(length)]
    plans = []
    left_out = []
    for name in names:
        function = program.functions[name]
        tokens = length or layout.only(name).length()
        inputs = function.inputs
        unbounded = [spec.name for spec in inputs if spec.unbounded and not length]
        left_out += [f"the list {op.name}" for op in function.ops_of("make_list")]
        left_out += [f"{each} past a size of {tokens}, as it has no bound" for each in unbounded]
        for shapes in [shapes_at(inputs, length)] if length else largest_shapes(inputs, tokens):
            steps, peak = liveness(function, infer(function, shapes))
            activations = max((step.live_bytes for step in steps), default=0)
            need = replace(resting, working=resting.cache + activations)
            plans.append(Plan(need, tokens, name, stored, steps, peak))
    most = max(plans, key=lambda plan: plan.peak_bytes)
    unknown = tuple(dict.fromkeys(left_out))
    need = replace(most.need, unknown="; ".join(unknown) or None)
    return replace(most, need=need, left_out=unknown)


def resting_need(program: Program, only: str | None) -> tuple[Need, dict[str, int]]:
    """Return the need with no activations, and the bytes that are stored for each weight."""
    layout = program.layout.only(only)
    stored: dict[str, int] = {}
    expanded: dict[Hashable, int] = {}
    counted: set[Hashable] = set()
    for function in (program.functions[name] for name in layout.functions):
        for name in read_by(function.ops):
            parts = dict(_parts(function, name))
            if new := sum(size for part, size in parts.items() if part not in counted):
                stored[name] = stored.get(name, 0) + new
            counted.update(parts)
            var = function.variables.get(name)
            size = count_bytes(var.dtype, var.fixed or ()) if var else sum(parts.values())
            expanded[frozenset(parts)] = size if parts else 0
    states = program.states(layout.functions)
    cache = sum(count_bytes(state.dtype, state.fixed or ()) for state in states)
    recipe = recipe_of(program, layout)
    need = Need(sum(stored.values()), sum(expanded.values()), cache, cache=cache, recipe=recipe)
    return need, stored


def _parts(function: Function, name: str) -> Iterator[tuple[Hashable, int]]:
    """The stored constants behind `name`, each under an identity that holds across functions."""
    if constant := function.constants.get(name):
        if not constant.is_setting:
            yield constant.blob or (name, constant.dtype, constant.shape), constant.nbytes
    elif op := function.decoders.get(name):
        for operand in op.reads:
            yield from _parts(function, operand)


def infer(function: Function, inputs: Shapes) -> Shapes:
    """Find every tensor's shape. If the file gives no fixed one, run the op on meta tensors."""
    values: dict[str, Any] = {}
    for name, constant in function.constants.items():
        is_small = not constant.blob and math.prod(constant.shape) <= SMALL
        if is_small or constant.dtype == "string":
            values[name] = WeightFiles().value(constant)
        else:
            values[name] = _shape_only(constant.dtype, constant.shape)
    for var in (*function.states, *(var for op in function.compressed for var in op.outputs)):
        values[var.name] = _shape_only(var.dtype, var.fixed or ())
    for name, var in function.arguments.items():
        values[name] = _shape_only(var.dtype, inputs[name])
    for op in function.ops:
        values |= _results(op, values)
    return {name: tuple(getattr(value, "shape", ())) for name, value in values.items()}


def _results(op: Op, values: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The op's results: real values if they are small and computable, or else only shapes."""
    has_values = not any(getattr(values[name], "is_meta", False) for name in op.reads)
    is_computable = op.type == "shape" or has_values
    missing = ops.unsupported([op])
    if all(var.fixed is not None for var in op.outputs):
        results = {var.name: _shape_only(var.dtype, var.fixed or ()) for var in op.outputs}
    elif missing:
        raise GptlabError(
            f"Cannot plan {op.name}: the file does not declare its shape, "
            f"and gptlab lacks the op {missing[0]}. Plan a static conversion instead."
        )
    else:
        with torch.device("meta"):
            results = ops.Call(op, {}, shapes_only=True)(values)
    if is_computable and not missing and all(each.numel() <= SMALL for each in results.values()):
        return ops.Call(op, {})(values)
    return results


def _shape_only(dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.empty(shape, dtype=ops.DTYPES.get(dtype), device="meta")
