"""The traced graph is what plain coremltools gives. gptlab's own is one that it would accept."""

import coremltools as ct
import numpy as np
import pytest
import torch
from support import TINY, TINY_LLAMA, refused

import gptlab as gl
from gptlab.formats import modules
from gptlab.formats.coreml import reader
from gptlab.formats.coreml import write as coreml


def contents(package):
    file, model = reader.open_model(package)
    parts = [model.mlProgram.functions["main"], *model.description.input, *model.description.output]
    weights = (file.parent / "weights/weight.bin").read_bytes()
    return (
        [part.SerializeToString(deterministic=True) for part in parts],
        weights,
        model.specificationVersion,
    )


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "target", "shape", "theirs"),
    [
        (TINY, "iOS15", gl.Range(1, 32), lambda: [ct.RangeDim(1, 32, 32)]),
        (
            TINY,
            "iOS18",
            gl.Enumerated([1, 8, 20], 8),
            lambda: ct.EnumeratedShapes([[1], [8], [20]], [8]),
        ),
    ],
)
def test_a_traced_package_is_stock_coremltools(model, target, shape, theirs, tmp_path):
    traced = torch.jit.trace(
        modules.Logits(model.reference()).eval(), torch.ones(64, dtype=torch.int32)
    )
    ct.convert(
        traced,
        inputs=[ct.TensorType("input_ids", theirs(), np.int32)],
        outputs=[ct.TensorType("output_logits")],
        minimum_deployment_target=ct.target[target],
        skip_model_load=True,
    ).save(str(tmp_path / "stock.mlpackage"))
    assert contents(gl.convert(model, shape, target=target, graph="traced").path) == contents(
        tmp_path / "stock.mlpackage"
    )


def declared(package):
    model = reader.open_model(package)[1]
    return list(model.description.input), list(model.description.output), model.specificationVersion


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (gl.Static(8), {}),
        (gl.Range(4, 32, 8), {"target": "iOS17"}),
        (gl.Enumerated([1, 8, 20], 8), {"precision": "fp32"}),
    ],
)
def test_both_graphs_have_one_name_and_declare_the_same(shape, options):
    own, traced = (gl.convert(TINY, shape, graph=graph, **options) for graph in (None, "traced"))
    assert own.path.name == traced.path.name
    assert declared(own.path) == declared(traced.path)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (gl.Range(1, 8), {"logits": "last"}),
        (gl.Static(8), {"weights": "int8"}),
        (gl.Static(8), {"kv_cache": True, "prefill": 4, "weights": "int4"}),
    ],
)
def test_ct_convert_accepts_the_program_and_writes_the_same_ops(shape, options, tmp_path):
    def ops(package):
        functions = reader.open_model(package)[1].mlProgram.functions
        blocks = {name: f.block_specializations[f.opset] for name, f in functions.items()}
        return {name: [op.type for op in block.operations] for name, block in blocks.items()}

    package = gl.convert(TINY_LLAMA, shape, **options)
    ct.convert(
        coreml.build_program(package.request, package.layout),
        minimum_deployment_target=ct.target[package.request.options.target],
        pass_pipeline=ct.PassPipeline.EMPTY,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    ).save(str(tmp_path / "checked.mlpackage"))
    assert ops(package.path) == ops(tmp_path / "checked.mlpackage")


@pytest.mark.parametrize(
    ("model", "shape", "options", "message"),
    [
        (TINY_LLAMA, gl.Static(8), {}, "does not convert a trace of its family correctly"),
        (TINY, gl.Buckets([4, 8]), {}, "Buckets"),
        (TINY, gl.Static(8), {"kv_cache": True}, "kv_cache=True"),
        (TINY, gl.Static(8), {"weights": "int8"}, "weights='int8'"),
        (TINY, gl.Static(8), {"format": "torchscript"}, "has no graph"),
    ],
)
def test_tracing_takes_only_what_a_plain_script_would(model, shape, options, message):
    with refused(message):
        gl.convert(model, shape, graph="traced", **options)


def test_the_cache_is_written_as_the_torch_frontend_writes_it():
    package = gl.convert(TINY, gl.Static(8), kv_cache=True)
    updates = [op for op in package.program.functions["main"].ops if op.type == "slice_update"]
    wanted = {"stride", "begin_mask", "end_mask", "squeeze_mask"}
    assert updates and all(wanted < op.inputs.keys() for op in updates)


@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ({"target": "iOS18"}, (65_536, 2)),
        ({"target": "iOS18", "logits": "last"}, (65_536, 1)),
        ({"target": "iOS16"}, None),
    ],
)
def test_a_long_int8_head_never_meets_several_tokens_with_a_scale_a_row(options, scales):
    model = gl.GPT2(64, 1, 2, vocab_size=65_536, n_positions=8)
    package = gl.convert(model, gl.Static(8), weights="int8", **options)
    function = package.program.functions["main"]
    decoder = function.decoders.get("embedding_weight")
    assert (decoder and function.operand(decoder, "scale").shape) == scales
    estimate = gl.estimate(model, gl.Static(8), weights="int8", **options)
    assert estimate.weight_bytes == pytest.approx(gl.plan(package).weight_bytes, rel=0.02)
    assert gl.measure(package).runs[0].error is None
