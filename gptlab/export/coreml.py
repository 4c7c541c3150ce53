"""Write an `.mlpackage` with coremltools. Runs in a worker."""

import itertools
from pathlib import Path

import coremltools as ct
import numpy as np

from gptlab.export import graphs
from gptlab.spec.inputs import InputSpec
from gptlab.spec.interface import LOGITS, STAMP_KEY
from gptlab.spec.recipe import Recipe
from gptlab.spec.shapes import Enumerated, Range


def write(recipe: Recipe, path: Path) -> None:
    model = ct.convert(
        graphs.traced(recipe),
        convert_to="mlprogram",
        inputs=[_tensor_type(spec) for spec in recipe.inputs],
        outputs=[ct.TensorType(name=LOGITS)],
        minimum_deployment_target=ct.target[recipe.target],
        compute_precision=ct.precision.FLOAT16
        if recipe.precision == "fp16"
        else ct.precision.FLOAT32,
        skip_model_load=True,
    )
    model.user_defined_metadata[STAMP_KEY] = recipe.stamp.dumps()
    model.save(str(path))


def _tensor_type(spec: InputSpec) -> ct.TensorType:
    sizes = spec.shape or ()
    if any(isinstance(size, Enumerated) for size in sizes):
        choices = [size.lengths if isinstance(size, Enumerated) else [size] for size in sizes]
        default = [getattr(size, "default", size) for size in sizes]
        shape = ct.EnumeratedShapes(list(map(list, itertools.product(*choices))), default)
    else:
        shape = [
            ct.RangeDim(size.lower, size.upper, size.default) if isinstance(size, Range) else size
            for size in sizes
        ]
    return ct.TensorType(spec.name, shape, np.dtype(spec.dtype).type)
