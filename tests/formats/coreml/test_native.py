"""Apple's runtime. Off macOS, a stand-in with coremltools' signatures runs the portable one."""

import os
import pickle
import sys
import time
from pathlib import Path
from unittest import mock

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import types
from support import TINY, TINY_LLAMA, build, error, ids_for, refused

import gptlab as gl
from gptlab import workers
from gptlab.formats import open_package
from gptlab.formats.base import LoadOptions
from gptlab.formats.coreml import reader
from gptlab.measurement import probe
from gptlab.predict.session import example_call

COLD_SECONDS = 0.3


class CompiledModel:
    """One function of a package. As in Core ML, states belong to the caller."""

    def __init__(self, package, function):
        loader = open_package(package).loader(LoadOptions("portable"))
        self.runtime = loader.load()
        self.function = function or next(iter(loader.layout.functions))
        self.inputs = loader.layout.functions[self.function]

    def make_state(self):
        self.runtime.reset()
        assert self.runtime.states, "this model has no state"
        return self.runtime.states

    def predict(self, data, state=None):
        assert (state is not None) == bool(self.runtime.declared_states), "must be an MLState"
        assert {k: v.shape for k, v in data.items()} == {s.name: s.shape for s in self.inputs}
        assert all(array.dtype == np.int32 and array.flags.writeable for array in data.values())
        self.runtime.states = state or {}
        outputs = self.runtime.predict(self.function, data)
        return {name: outputs[name].astype(np.float32) for name in reversed(outputs)}


@pytest.fixture
def apple(monkeypatch):
    """Records the calls to coremltools. All but converting runs in this process."""
    packages, warm, real = {}, set(), ct.models.CompiledMLModel

    def compile_model(package, destination):
        Path(destination).mkdir()
        packages[destination] = package

    def load(path, compute_units, function_name, optimization_hints):
        assert Path(path).exists()
        if path not in warm:
            time.sleep(COLD_SECONDS)
        warm.add(path)
        with mock.patch.object(reader, "read", read):
            model = CompiledModel(packages[path], function_name)
        checked = mock.create_autospec(real, instance=True)
        checked.predict.side_effect, checked.make_state.side_effect = (
            model.predict,
            model.make_state,
        )
        return checked

    def call_here(profile, function, *arguments, fresh=False, watcher=None):
        if watcher:
            monkeypatch.setattr(workers, "notify", lambda at: watcher.event(at, os.getpid(), ""))
        return function(*arguments)

    def convert(*arguments, **options):
        with mock.patch.object(workers, "call", call):
            return gl.convert(*arguments, **options)

    calls, read, call = mock.Mock(), reader.read, workers.call
    compiler = mock.create_autospec(ct.utils.compile_model, side_effect=compile_model)
    calls.attach_mock(compiler, "compile")
    calls.attach_mock(mock.create_autospec(real, side_effect=load), "load")
    monkeypatch.setattr(ct.utils, "compile_model", calls.compile)
    monkeypatch.setattr(ct.models, "CompiledMLModel", calls.load)
    monkeypatch.setattr("gptlab.formats.coreml.format.on_macos", lambda: True)
    monkeypatch.setattr("platform.mac_ver", lambda: ("15.1", "", "arm64"))
    monkeypatch.setattr(workers, "call", call_here)
    monkeypatch.setattr(workers, "warm_up", lambda *_: None)
    monkeypatch.setattr(probe, "time", mock.Mock(perf_counter=time.perf_counter))  # no resting
    return calls, convert


def test_it_compiles_then_loads_then_predicts(apple):
    calls, convert = apple
    package = convert(TINY, gl.Static(8))
    loaded = gl.load(package, compute_units="cpu_and_ne", reshape_hint="infrequent")
    assert error(loaded, TINY, [1, 2]) < 0.03
    assert [call[0] for call in calls.mock_calls] == ["compile", "load"]
    source, compiled = calls.compile.call_args.args
    assert source == str(package.path) and compiled.endswith(".mlmodelc")
    calls.load.assert_called_once_with(
        compiled,
        compute_units=ct.ComputeUnit.CPU_AND_NE,
        function_name=None,
        optimization_hints={"reshapeFrequency": ct.ReshapeFrequency.Infrequent},
    )
    del loaded
    assert not Path(compiled).exists()


@pytest.mark.parametrize(
    ("shape", "options"),
    [(gl.Buckets([4, 16]), {}), (gl.Static(16), {"kv_cache": True, "prefill": 4})],
    ids=["buckets", "prefill"],
)
def test_each_call_reaches_its_function_and_the_shared_state(apple, shape, options):
    loaded = gl.load(apple[1](TINY, shape, logits="last", **options))
    for length in (3, 10):  # 10 is two chunks, and then two single tokens
        assert error(loaded, TINY, ids_for(TINY, length, seed=length)) < 0.03


def test_a_reset_empties_the_state(apple):
    loaded = gl.load(apple[1](TINY, gl.Static(16), kv_cache=True))

    def second_token():
        return loaded.predict({"input_ids": [5], "position": [1]})["output_logits"]

    alone = second_token()
    loaded.logits([7])
    assert not np.array_equal(second_token(), alone)
    loaded.reset()
    assert np.array_equal(second_token(), alone)


def test_outputs_keep_their_names_and_the_programs_order(apple, tmp_path):
    def body(mb, x):
        return [mb.add(x=x, y=3, name="sum"), mb.mul(x=x, y=3, name="product")]

    package = build(body, tmp_path, x=Builder.TensorSpec((1,), types.int32))
    outputs = gl.load(package).predict({"x": [4]})
    assert [(name, value.item()) for name, value in outputs.items()] == [
        ("sum", 7),
        ("product", 12),
    ]


@pytest.mark.thorough
def test_a_probe_loads_one_path_cold_then_warm_and_does_not_read_the_program(apple, monkeypatch):
    calls, convert = apple
    monkeypatch.setattr("gptlab.workers.notify", calls.phase)
    with convert(TINY, gl.Static(8)).loader(LoadOptions()).prepared() as ready:
        monkeypatch.setattr(reader, "read", lambda path: pytest.fail("read inside the load"))
        sent = pickle.loads(pickle.dumps(ready))  # as a worker receives it
        probe._go_through_phases(sent.load, *example_call(ready.layout, 8), specialises=True)
    story = [call.args[0] if call[0] == "phase" else f"<{call[0]}>" for call in calls.mock_calls]
    assert story[:5] == ["<compile>", "baseline", "load", "<load>", "settle"]
    assert story[-4:] == ["unload", "warm load", "<load>", None]
    assert calls.load.call_args_list[0] == calls.load.call_args_list[1]


def test_a_measurement_compiles_once_and_times_the_cold_load(apple):
    calls, convert = apple
    (run,) = gl.measure(convert(TINY, gl.Static(8))).runs
    assert (run.runtime, run.error, calls.compile.call_count) == ("coreml", None, 1)
    assert run.max_logit_error < 0.03
    assert run.load_ms >= 1000 * COLD_SECONDS and run.warm_load_ms > 0


def test_a_failed_load_raises(apple):
    calls, convert = apple
    calls.load.side_effect = RuntimeError("Failed to build the model execution plan")
    with refused("Core ML cannot load.*execution plan"):
        gl.load(convert(TINY, gl.Static(8)))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("oldest", "target", "options", "feature"),
    [
        (15, "iOS15", {"reshape_hint": "frequent"}, "reshape_hint"),
        (13, "iOS15", {"compute_units": "CPU_AND_NE"}, 'CPU_AND_NE"'),
        (13, "iOS16", {}, "A package for iOS16"),
        (15, "iOS18", {}, "A package for iOS18"),
    ],
)
def test_an_older_macos_is_refused(apple, monkeypatch, oldest, target, options, feature):
    calls, convert = apple
    package = convert(TINY, gl.Static(8), target=target)
    monkeypatch.setattr("platform.mac_ver", lambda: (f"{oldest - 1}.6", "", "arm64"))
    with refused(f"{feature} needs macOS {oldest}"):
        gl.load(package, **options)
    assert not calls.mock_calls and gl.load(package, "portable")
    monkeypatch.setattr("platform.mac_ver", lambda: (f"{oldest}.0", "", "arm64"))
    assert error(gl.load(package, **options), TINY, [1, 2]) < 0.03


@pytest.mark.skipif(sys.platform == "darwin", reason="this is a Mac")
def test_off_macos_asking_for_it_is_an_error():
    with refused("only on macOS"):
        gl.compare(TINY, [gl.Static(8)], runtime="coreml")


@pytest.mark.macos
@pytest.mark.parametrize("shape", [gl.Static(8), gl.Range(1, 16), gl.Enumerated([8, 16])], ids=str)
def test_core_ml_runs_and_is_measured(shape):
    package = gl.convert(TINY, shape)
    assert error(gl.load(package, compute_units="CPU_ONLY"), TINY, ids_for(TINY, 8)) < 0.1
    (run,) = gl.measure(package, compute_units="CPU_ONLY").runs
    assert (run.runtime, run.error, run.curve[-1].name) == ("coreml", None, "warm load")
    assert run.load_peak > 0 and run.warm_load_ms > 0


@pytest.mark.macos
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (gl.Buckets([4, 16]), {}),
        (gl.Static(16), {"kv_cache": True, "prefill": 4}),
        (gl.Static(16), {"weights": "int8"}),
    ],
    ids=["buckets", "prefill", "int8"],
)
def test_core_ml_verifies_functions_states_and_compression(shape, options):
    package = gl.convert(TINY_LLAMA, shape, logits="last", **options)
    (run,) = gl.measure(package, compute_units="CPU_ONLY").runs
    assert (run.runtime, run.error) == ("coreml", None)
