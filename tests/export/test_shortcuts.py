"""A package that is derived from another must be the one that `ct.convert` gives."""

import coremltools as ct
import numpy as np
import pytest
import torch
from support import POST, TINY

import gptlab as gl
from gptlab.export import graphs
from gptlab.mil import container


def contents(package):
    file, model = container.open_model(package)
    parts = [model.mlProgram.functions["main"], *model.description.input, *model.description.output]
    weights = (file.parent / "weights/weight.bin").read_bytes()
    return (
        [part.SerializeToString(deterministic=True) for part in parts],
        weights,
        model.specificationVersion,
    )


@pytest.mark.parametrize(
    ("model", "target", "shape", "theirs"),
    [
        (POST, "iOS15", gl.Range(1, 512), lambda: [ct.RangeDim(1, 512, 512)]),
        (TINY, "iOS17", gl.Range(4, 32, 8), lambda: [ct.RangeDim(4, 32, 8)]),
        (TINY, "iOS15", gl.Enumerated([10, 20]), lambda: ct.EnumeratedShapes([[10], [20]])),
        (
            TINY,
            "iOS18",
            gl.Enumerated([1, 8, 20], 8),
            lambda: ct.EnumeratedShapes([[1], [8], [20]], [8]),
        ),
    ],
)
def test_a_flexible_package_is_stock_coremltools(model, target, shape, theirs, tmp_path):
    traced = torch.jit.trace(
        graphs.Logits(model.reference()).eval(), torch.ones(64, dtype=torch.int32)
    )
    ct.convert(
        traced,
        inputs=[ct.TensorType("input_ids", theirs(), np.int32)],
        outputs=[ct.TensorType("output_logits")],
        minimum_deployment_target=ct.target[target],
        skip_model_load=True,
    ).save(str(tmp_path / "stock.mlpackage"))
    assert contents(gl.convert(model, shape, target=target).path) == contents(
        tmp_path / "stock.mlpackage"
    )
