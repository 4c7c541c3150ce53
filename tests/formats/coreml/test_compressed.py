"""Compressed weights, against what coremltools decompresses the same package to."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.optimize import coreml as opt
from support import build, portable

import gptlab as gl
from gptlab.formats import open_package
from gptlab.formats.coreml.ops.table import OPS

WEIGHT = np.random.default_rng(0).standard_normal((96, 64)).astype(np.float32)
INPUTS = {"x": np.eye(64), "ids": [95, 0, 3]}


def quantized(**options):
    return opt.linear_quantize_weights, opt.OpLinearQuantizerConfig(**options)


def palettized(**options):
    return opt.palettize_weights, opt.OpPalettizerConfig(mode="uniform", **options)


PRUNED = opt.prune_weights, opt.OpMagnitudePrunerConfig(target_sparsity=0.6)
RECIPES = {
    "int8": ("iOS16", quantized()),
    "uint8 with a zero point": ("iOS17", quantized(mode="linear", dtype="uint8")),
    "int4 in blocks": ("iOS18", quantized(dtype="int4", granularity="per_block", block_size=16)),
    "uint4 in tiles": (
        "iOS18",
        quantized(mode="linear", dtype="uint4", granularity="per_block", block_size=(4, 8)),
    ),
    **{f"{n}-bit palette, iOS16": ("iOS16", palettized(nbits=n)) for n in (1, 2, 4, 6, 8)},
    **{f"{n}-bit palette, iOS18": ("iOS18", palettized(nbits=n)) for n in (1, 3, 6)},
    "grouped palette": (
        "iOS18",
        palettized(nbits=4, granularity="per_grouped_channel", group_size=8),
    ),
    "pruned, iOS16": ("iOS16", PRUNED),
    "pruned, iOS18": ("iOS18", PRUNED),
    "pruned and quantized": ("iOS18", PRUNED, quantized(dtype="int4")),
    "pruned and palettized": ("iOS18", PRUNED, palettized(nbits=2)),
    "quantized palette": ("iOS18", palettized(nbits=4), quantized(granularity="per_tensor")),
}


def body(mb, x, ids):
    weight = mb.const(val=WEIGHT)
    return [
        mb.linear(x=x, weight=weight),
        mb.gather(x=weight, indices=ids),
        mb.add(x=weight, y=1.0),
    ]


@pytest.mark.thorough
@pytest.mark.parametrize("name", RECIPES)
def test_it_decodes_as_coremltools_does(name, tmp_path):
    target, *steps = RECIPES[name]
    ids = ct.converters.mil.Builder.TensorSpec((3,), ct.converters.mil.mil.types.int32)
    model = ct.models.MLModel(
        str(build(body, tmp_path, target, x=(64, 64), ids=ids)), skip_model_load=True
    )
    for index, (compress, config) in enumerate(steps):
        config = opt.OptimizationConfig(
            config, op_type_configs=dict.fromkeys(["gather", "add"], config)
        )
        model = compress(model, config, **({"joint_compression": True} if index else {}))
    model.save(str(small := tmp_path / "small.mlpackage"))
    opt.decompress_weights(model).save(str(dense := tmp_path / "dense.mlpackage"))

    assert open_package(small).program.functions["main"].compressed
    assert not open_package(dense).program.functions["main"].compressed
    ours, theirs = (portable(package).predict(INPUTS).values() for package in (small, dense))
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert gl.plan(small).weight_bytes < 0.6 * gl.plan(small).expanded_weight_bytes


def test_a_vector_palette_and_a_cast(tmp_path):
    indices = np.array([[0, 1], [1, 1]], ct.converters.mil.mil.types.np_uint1_dtype)
    lut = np.float32([[1, 2], [3, 4]]).reshape(1, 1, 2, 2)

    def body(mb, x):
        vectors = mb.constexpr_lut_to_dense(indices=indices, lut=lut, vector_axis=0)
        halves = mb.constexpr_cast(source_val=np.float16([0.5, 0.25]), output_dtype="fp32")
        return mb.add(x=mb.add(x=x, y=vectors), y=halves)

    (result,) = portable(build(body, tmp_path, x=(1,))).predict({"x": [0]}).values()
    assert (result - [0.5, 0.25]).tolist() == [[1, 3], [2, 4], [3, 3], [4, 4]]


def test_every_kind_that_coremltools_writes_is_known():
    registry = ct.converters.mil.mil.ops.registry.SSAOpRegistry.core_ops
    assert {name for name in registry if name.startswith("constexpr_")} <= set(OPS)
