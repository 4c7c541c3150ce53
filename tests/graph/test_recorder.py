"""The recorder knows exactly the builder's ops."""

import inspect
import re

import pytest
from coremltools.converters.mil import Builder as MilBuilder

from gptlab.graph import forward
from gptlab.graph.builder import Builder, activate
from gptlab.graph.estimate import SHAPES, Recorder, Tensor

OPS = {name for name in vars(Builder) if not name.startswith("_")}


@pytest.mark.parametrize("op", ["reduce_mean", "exp", "matmull"])
def test_an_unknown_op_is_an_error(op):
    recorder = Recorder(length=4)
    with pytest.raises(AttributeError, match=f"no rule for the op {op}"):
        getattr(recorder, op)(x=Tensor("x", "float16", (4, 8)))
    assert not recorder.ops


def test_both_builders_have_every_op_that_the_forward_function_uses():
    source = inspect.getsource(forward) + inspect.getsource(activate)
    assert set(re.findall(r"\bmb\.(\w+)\(", source)) <= OPS
    assert {*SHAPES, "range_1d", "coreml_update_state"} == OPS
    assert all(hasattr(MilBuilder, op) for op in OPS)
