import shutil

import numpy as np
import pytest
from support import POST, TINY, build, ids_for, refused

import gptlab as gl
from gptlab.files import MB


def test_liveness_by_hand(tmp_path):
    def body(mb, x):
        wide = mb.tile(x=x, reps=[10], name="wide")
        viewed = mb.reshape(x=wide, shape=[10, 100])
        return mb.reduce_sum(x=mb.relu(x=viewed, name="positive"), axes=[1])

    plan = gl.plan(build(body, tmp_path, x=(100,)))
    assert plan.table().live_bytes.tolist() == [4400, 4000, 8000, 4040]
    assert [tensor.name for tensor in plan.peak_tensors] == ["wide", "positive"]


@pytest.mark.thorough
@pytest.mark.parametrize("length", [64, 256, 512])
def test_the_plan_is_near_the_measurement(length):
    package = gl.convert(POST, gl.Range(1, 512))
    planned, (run,) = (
        gl.plan(package, length).peak_bytes,
        gl.measure(package, "portable", length).runs,
    )
    assert abs(planned - run.predict_peak) <= 0.1 * run.predict_peak + 8 * MB
    assert run.planned_activations == planned


@pytest.mark.parametrize("length", [1, 7, 64])
def test_planned_shapes_are_the_traced_ones(length):
    package = gl.convert(TINY, gl.Range(1, 64), target="iOS18", precision="fp16")
    traced = gl.trace(package, ids_for(TINY, length))
    assert gl.plan(package, length).table()["shape"].tolist() == traced["shape"].tolist()


def test_a_tied_weight_counts_once_and_is_never_read(tmp_path):
    package = gl.convert(POST, gl.Range(1, 512))
    bare = shutil.copytree(
        package, tmp_path / "a.mlpackage", ignore=shutil.ignore_patterns("weights")
    )
    assert gl.plan(bare) == gl.plan(package)
    assert gl.plan(bare).weight_bytes == pytest.approx(2 * POST.parameters, rel=0.01)


def test_a_length_that_is_not_allowed_is_refused():
    with refused("do not fit range 1-512"):
        gl.plan(gl.convert(POST, gl.Range(1, 512)), 513)


def test_a_shape_that_depends_on_values_is_refused(tmp_path):
    package = build(lambda mb, x: mb.fill(shape=mb.cast(x=x, dtype="int32")), tmp_path, x=(2,))
    with refused("depends on the input's values"):
        gl.plan(package)
    assert gl.trace(package, {"x": np.float32([2, 3])})["shape"].iloc[-1] == (2, 3)


def test_a_reading_far_above_the_plan_is_unexplained():
    readings = gl.read_readings("post_readings.csv")
    assert readings.table().unexplained_mb.isna().all()
    table = (gl.compare(POST, [gl.Range(1, 64)], runtime="portable") + readings).table()
    (row,) = table[(table.source == "reported") & table.unexplained_mb.notna()].itertuples()
    assert (
        row.planned_weights_mb + row.planned_activations_mb + row.unexplained_mb
        == pytest.approx(227)
    )
    assert row.unexplained_mb > 180 and "assumes" in row.note
