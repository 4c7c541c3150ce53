import shutil

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import get_new_symbol, types
from support import TINY, build

import gptlab as gl

WEIGHT = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)


def flexible_shape(folder, fault):
    return gl.convert(TINY, gl.Range(1, 16) if fault else gl.Static(8))


runtime_shapes = flexible_shape


def empty_default_shape(folder, fault):
    shapes = ct.EnumeratedShapes([[0 if fault else 5], [10], [20]])
    inputs = [ct.TensorType("x", shapes)]
    return build(
        lambda mb, x: mb.relu(x=x),
        folder,
        inputs=inputs,
        x=Builder.TensorSpec(shapes.symbolic_shape),
    )


def flexible_function(folder, fault):
    shape = (ct.RangeDim(1, 8, symbol=str(get_new_symbol()) + "_"),)
    source = build(
        lambda mb, x: mb.relu(x=x), folder, inputs=[ct.TensorType("x", shape)], x=(shape[0].symbol,)
    )
    functions = {"short": {"x": (2,)}, "long" if fault else "main": {"x": (8,)}}
    model = ct.models.MLModel(str(source), skip_model_load=True)
    ct.utils.materialize_dynamic_shape_mlmodel(model, functions, str(folder / "many.mlpackage"))
    return folder / "many.mlpackage"


def all_logits(folder, fault):
    return gl.convert(TINY, gl.Static(8 if fault else 1))


def fp32_output(folder, fault):
    return gl.convert(TINY, gl.Range(1, 64), target="iOS15" if fault else "iOS16")


def unwritten_state(folder, fault):
    def body(mb, x, kept):
        total = mb.add(x=x, y=mb.read_state(input=kept))
        return total if fault else mb.coreml_update_state(state=kept, value=total)

    x, kept = Builder.TensorSpec((2,), types.fp16), Builder.StateTensorSpec((2,), types.fp16)
    return build(body, folder, x=x, kept=kept)


def uncompressed_weights(folder, fault):
    def body(mb, x):
        def small(weight):
            return mb.constexpr_blockwise_shift_scale(data=weight.astype("i1"), scale=WEIGHT[:, :1])

        x = mb.linear(x=x, weight=small(WEIGHT * 9))
        return mb.linear(x=x, weight=WEIGHT if fault else small(WEIGHT * 20))

    return build(body, folder, x=(1, 64))


def duplicated_weights(folder, fault):
    def body(mb, x):
        return mb.linear(x=mb.linear(x=x, weight=WEIGHT), weight=WEIGHT + (0 if fault else 1))

    return build(body, folder, x=(1, 64))


def infinite_constant(folder, fault):
    mask = np.float16([0] * 20 + [-np.inf if fault else -1e4])
    return build(lambda mb, x: mb.add(x=x, y=mask), folder, x=Builder.TensorSpec((1,), types.fp16))


def weights_absent(folder, fault):
    ignore = shutil.ignore_patterns("weights" if fault else "nothing")
    return shutil.copytree(gl.convert(TINY, gl.Static(8)), folder / "a.mlpackage", ignore=ignore)


CODES = """flexible_shape runtime_shapes empty_default_shape flexible_function all_logits
    fp32_output unwritten_state uncompressed_weights duplicated_weights infinite_constant
    weights_absent"""


@pytest.mark.thorough
@pytest.mark.parametrize("fault", [True, False], ids=["with", "without"])
@pytest.mark.parametrize("name", CODES.split())
def test_each_finding_comes_with_its_fault_alone(name, fault, tmp_path):
    found = {finding.code: finding.remedy for finding in gl.audit(globals()[name](tmp_path, fault))}
    assert bool(found.get(name.replace("_", "-"))) == fault
