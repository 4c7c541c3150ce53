import numpy as np
import pytest
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import types
from support import TINY, build, expected

import gptlab as gl


def test_each_op_has_a_row_and_a_causal_mask_is_no_overflow():
    trace = gl.trace(gl.convert(TINY, gl.Range(1, 16)), {"input_ids": [1, 2, 3]})
    last = trace.iloc[-1]
    assert (last["name"], last["shape"], last["dtype"], last["bytes"]) == (
        "output_logits",
        (3, 100),
        "float32",
        1200,
    )
    assert last["max"] == pytest.approx(expected(TINY, [1, 2, 3]).max(), abs=0.03)
    assert (trace.ms > 0).all()
    assert trace.first_overflow is None


@pytest.mark.parametrize(("dtype", "nonfinite"), [(types.fp16, 1), (types.fp32, 0)])
def test_the_first_overflow_is_named(tmp_path, dtype, nonfinite):
    def body(mb, x):
        return mb.relu(x=mb.square(x=mb.abs(x=x), name="culprit"))

    trace = gl.trace(build(body, tmp_path, x=Builder.TensorSpec((2,), dtype)), {"x": [1, 300]})
    assert trace.first_overflow == "culprit" and "<b>culprit</b>" in trace._repr_html_()
    assert trace.nonfinite.tolist() == [0, nonfinite, nonfinite]


def test_a_row_that_is_masked_whole_is_traced_to_its_op(tmp_path):
    def body(mb, x):
        mask = np.float16([[0, -np.inf], [-np.inf, -np.inf]])
        return mb.relu(x=mb.softmax(x=mb.add(x=x, y=mask), name="attention"))

    package = build(body, tmp_path, x=Builder.TensorSpec((2, 2), types.fp16))
    assert gl.trace(package, {"x": np.ones((2, 2))}).first_overflow == "attention"
