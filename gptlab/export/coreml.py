"""Write an `.mlpackage` with coremltools. Runs in a worker."""

from pathlib import Path

import coremltools as ct
import numpy as np

from gptlab.export import graphs
from gptlab.export.compress import compress
from gptlab.spec.inputs import InputSpec
from gptlab.spec.recipe import Recipe
from gptlab.spec.shapes import Buckets, Range


def write(recipe: Recipe, path: Path, parent: Path | None) -> None:
    """Convert, or else take `parent` one step further: compression comes before buckets."""
    if not parent:
        _convert(recipe).save(str(path))
        return
    model = ct.models.MLModel(str(parent), skip_model_load=True)
    if isinstance(recipe.shape, Buckets):
        functions = {  # a "main" among them replaces the flexible one
            name: {spec.name: spec.shape for spec in inputs}
            for name, inputs in recipe.interface.functions.items()
        }
        ct.utils.materialize_dynamic_shape_mlmodel(model, functions, str(path))
    else:
        compress(model, str(recipe.weights)).save(str(path))


def _convert(recipe: Recipe) -> ct.models.MLModel:
    outputs, traced = graphs.output_names(recipe), graphs.traced(recipe)
    buffers = traced.named_buffers(recurse=False) if recipe.kv_cache else ()
    states = [
        ct.StateType(ct.TensorType(shape=value.shape, dtype=np.float16), name)
        for name, value in buffers
    ]
    return ct.convert(
        traced,
        convert_to="mlprogram",
        inputs=[_tensor_type(spec) for spec in recipe.inputs],
        outputs=[ct.TensorType(name=name) for name in outputs],
        states=states or None,
        minimum_deployment_target=ct.target[recipe.target],
        compute_precision=ct.precision.FLOAT16
        if recipe.precision == "fp16"
        else ct.precision.FLOAT32,
        skip_model_load=True,
    )


def _tensor_type(spec: InputSpec) -> ct.TensorType:
    sizes = spec.shape or ()
    if spec.enumerated:
        default = [getattr(size, "default", size) for size in sizes]
        shape = ct.EnumeratedShapes(list(map(list, spec.enumerated)), default)
    else:
        shape = [
            ct.RangeDim(size.lower, size.upper, size.default) if isinstance(size, Range) else size
            for size in sizes
        ]
    return ct.TensorType(spec.name, shape, np.dtype(spec.dtype.replace("int64", "int32")).type)
