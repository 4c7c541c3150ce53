"""Write an `.mlpackage` with coremltools. Runs in a worker."""

from pathlib import Path

import coremltools as ct
import numpy as np

from gptlab.export import graphs
from gptlab.spec.inputs import InputSpec
from gptlab.spec.interface import STAMP_KEY
from gptlab.spec.recipe import Recipe
from gptlab.spec.shapes import Range


def write(recipe: Recipe, path: Path) -> None:
    outputs = graphs.output_names(recipe)
    model = ct.convert(
        graphs.traced(recipe),
        convert_to="mlprogram",
        inputs=[_tensor_type(spec) for spec in recipe.inputs],
        outputs=[ct.TensorType(name=name) for name in outputs],
        minimum_deployment_target=ct.target[recipe.target],
        compute_precision=ct.precision.FLOAT16
        if recipe.precision == "fp16"
        else ct.precision.FLOAT32,
        skip_model_load=True,
    )
    model.user_defined_metadata[STAMP_KEY] = recipe.interface.stamp.dumps()
    model.save(str(path))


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
