"""Tell from any package how it was made."""

from gptlab.compress.schemes import BLOCK
from gptlab.graph import Function, Op, Program
from gptlab.spec import Layout, Recipe


def recipe_of(program: Program, layout: Layout) -> Recipe:
    """Only the functions in `layout`, which are the loaded ones, are looked at."""
    functions = [program.functions[name] for name in layout.functions]
    types = {var.dtype for function in functions for var in function.variables.values()}
    in_blocks = [_is_int8_in_blocks(each, op) for each in functions for op in each.compressed]
    compression = "int8-block" if all(in_blocks) else "other"
    axes = [size for each in functions for spec in each.inputs for size in spec.flexible]
    lengths = [size for spec in layout.inputs[:1] for size in (spec.shape or ())[-1:]]
    return Recipe(
        ios=program.opset,
        precision="fp16" if "float16" in types else "fp32",
        weights=compression if in_blocks else None,
        # It has a shape only if nothing varies, or only the first input's last axis.
        shape=layout.shape if axes in ([], lengths) else None,
        functions=len(functions),
        has_cache=bool(program.states(layout.functions)),
        logits=_logits(functions[0], layout),
    )


def _is_int8_in_blocks(function: Function, op: Op) -> bool:
    data, scale = function.operand(op, "data"), function.operand(op, "scale")
    return data.dtype == "int8" and (data.size or 0) <= BLOCK * (scale.size or 0)


def _logits(function: Function, layout: Layout) -> str | None:
    """Which rows of logits it gives: "all", "last", or `None` if it is not a language model.

    It gives all if an axis of the output has the input's length, or varies as that does.
    """
    output = function.variables.get(str(layout.logits))
    tables = [function.operand(op, "x").shape or () for op in function.ops_of("gather")]
    vocabularies = [shape[0] for shape in tables if len(shape) == 2]
    if not (layout.tokens and output and output.shape and output.shape[-1] in vocabularies):
        return None
    length = function.arguments[layout.tokens].fixed
    return "all" if (length[-1] if length else None) in output.shape[:-1] else "last"
