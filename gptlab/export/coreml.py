"""Write an `.mlpackage` with coremltools. Runs in a worker."""

from pathlib import Path

import coremltools as ct
import numpy as np

from gptlab.export import compression, graphs
from gptlab.spec.inputs import InputSpec
from gptlab.spec.recipe import Recipe
from gptlab.spec.shapes import Range

PRECISIONS = {"fp16": ct.precision.FLOAT16, "fp32": ct.precision.FLOAT32}


def write(recipe: Recipe, path: Path) -> None:
    outputs, traced = graphs.output_names(recipe), graphs.traced(recipe)
    buffers = traced.named_buffers(recurse=False) if recipe.kv_cache else ()
    states = [
        ct.StateType(ct.TensorType(shape=value.shape, dtype=np.float16), name)
        for name, value in buffers
    ]
    ct.convert(
        traced,
        convert_to="mlprogram",
        inputs=[_tensor_type(spec) for spec in recipe.inputs],
        outputs=[ct.TensorType(name=name) for name in outputs],
        states=states or None,
        minimum_deployment_target=ct.target[recipe.target],
        compute_precision=PRECISIONS[str(recipe.precision)],
        skip_model_load=True,
    ).save(str(path))


def compress(recipe: Recipe, path: Path, parent: Path) -> None:
    model = ct.models.MLModel(str(parent), skip_model_load=True)
    compression.apply(model, str(recipe.weights)).save(str(path))


def bucket(recipe: Recipe, path: Path, parent: Path) -> None:
    """One of the functions is named "main", and so replaces the flexible one."""
    model = ct.models.MLModel(str(parent), skip_model_load=True)
    functions = {
        name: {spec.name: spec.shape for spec in inputs}
        for name, inputs in recipe.interface.functions.items()
    }
    ct.utils.materialize_dynamic_shape_mlmodel(model, functions, str(path))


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
