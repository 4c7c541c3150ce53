import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from support import POST, TINY, error, ids_for, need, refused

import gptlab as gl
from gptlab import InputSpec, workers
from gptlab.formats import FORMATS


@pytest.fixture(params=["executorch", "torchscript"])
def format(request):
    if request.param == "executorch" and not find_spec("executorch"):
        need("the android extra is not installed")
    return request.param


only_executorch = pytest.mark.parametrize("format", ["executorch"], indirect=True)


class Positions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.table = torch.nn.Embedding(2, 4), torch.nn.Parameter(torch.ones(64, 4))

    def forward(self, ids):
        return self.embed(ids) + self.table[: ids.shape[0]]


class Rank(torch.nn.Module):
    def forward(self, x):
        return x + x.dim()


@pytest.mark.thorough
def test_the_posts_model_matches_transformers(format):
    loaded = gl.load(gl.convert(POST, gl.Range(1, 512), format=format))
    assert max(error(loaded, POST, ids_for(POST, length)) for length in (1, 512)) < 1e-3
    with refused(r"shape \[513\].*range 1-512"):
        loaded.predict({"input_ids": [0] * 513})


@pytest.mark.slow
def test_distilgpt2_matches_transformers(format, distilgpt2):
    loaded = gl.load(gl.convert(distilgpt2, gl.Range(1, 64), format=format))
    assert max(error(loaded, distilgpt2, ids_for(distilgpt2, length)) for length in (1, 64)) < 0.01


@pytest.mark.thorough
def test_one_study_holds_several_formats(format, study, tmp_path):
    added = gl.compare(TINY, [gl.Static(8)], runtime=format, logits="last", prompt=[1, 2])
    (run,) = added.runs
    assert (run.runtime, run.error) == (format, None) and run.max_logit_error < 1e-3
    assert [phase.name for phase in run.curve] == [phase.name for phase in study.runs[0].curve]
    assert f"measured, {format}" in (study + added).to_html(tmp_path / "a.html").read_text()


@pytest.mark.thorough
@only_executorch
def test_load_grows_as_the_declared_arena_does(format):
    packages = [gl.convert(POST, gl.Range(1, upper), format=format) for upper in (64, 512)]
    short, long = (gl.measure(package, length=8).runs[0].settled for package in packages)
    small, large = (gl.plan(package).peak_bytes for package in packages)
    assert long - short == pytest.approx(large - small, rel=0.15)


@pytest.mark.thorough
@only_executorch
def test_somebody_elses_pte_runs_at_its_declared_shape(format, tmp_path):
    def write(path):
        from executorch.exir import to_edge

        exported = torch.export.export(torch.nn.ReLU(), (torch.ones(1, 2),))
        path.write_bytes(to_edge(exported).to_executorch().buffer)

    workers.call(FORMATS[format].worker, write, tmp_path / "a.pte")
    assert gl.load(tmp_path / "a.pte").predict({"input_0": [[-1, 2]]})["output_0"].tolist() == [
        [0, 2]
    ]


@pytest.mark.thorough
def test_a_users_module_and_a_file_cut_short(format, tmp_path):
    package = gl.convert(
        Positions(), inputs=[InputSpec("ids", (gl.Range(1, 32),), "int64")], format=format
    )
    assert gl.measure(package).runs[0].error is None
    copy = shutil.copy(package, tmp_path)
    with open(copy, "r+b") as file:
        file.truncate(200)
    with refused("cut short"):
        gl.load(copy)


def test_torchscript_takes_dynamic_rank_and_enforces_the_dtype():
    loaded = gl.load(
        gl.convert(
            torch.jit.script(Rank()), inputs=[InputSpec("x", None, "int32")], format="torchscript"
        )
    )
    assert loaded.predict({"x": np.zeros((1, 1, 1), int)})["output"].tolist() == [[[3]]]
    with refused("takes int32"):
        loaded.predict({"x": [0.5]})


def test_dynamic_rank_needs_no_example_that_fits():
    layer, inputs = torch.nn.Linear(3, 2), [InputSpec("x", None)]
    loaded = gl.load(gl.convert(layer, inputs=inputs, format="torchscript"))
    assert loaded.predict({"x": np.ones((4, 5, 3))})["output"].shape == (4, 5, 2)
    with refused("Tracing fixed an input's rank"):
        gl.convert(Rank(), inputs=inputs, format="torchscript", print_shapes=True)


@pytest.mark.thorough
def test_printed_shapes_lead_up_to_an_error():
    inputs = [InputSpec("ids", (None,), "int32")]
    package = gl.convert(Positions(), inputs=inputs, format="torchscript", print_shapes=True)
    (run,) = gl.measure(package, length=70).runs
    assert "During first predict" in run.error and "(70)" in run.error
    assert "gptlab-shape ids [70]\ngptlab-shape embed [70, 4]\n" in run.curve[-1].output


@pytest.mark.thorough
def test_a_gpt2_prints_its_blocks_only_when_asked():
    loud, quiet = (
        gl.compare(TINY, [gl.Range(1, 8)], format="torchscript", print_shapes=on).runs[0]
        for on in (True, False)
    )
    assert "gptlab-shape transformer.h.0 [1, 8, 16]" in loud.output and loud.error is None
    assert "gptlab-shape" not in quiet.output


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (gl.Static(8), {"format": "torchscript", "kv_cache": True}, 'no kv_cache.*format="coreml"'),
        (gl.Static(8), {"format": "executorch", "target": "iOS18"}, "no target"),
        (gl.Static(8), {"format": "executorch", "precision": "fp16"}, 'no precision="fp16"'),
        (gl.Static(8), {"print_shapes": True}, 'format="torchscript"'),
        (gl.Buckets([4, 8]), {"format": "torchscript"}, "no Buckets"),
        (gl.Enumerated([4, 8]), {"format": "executorch"}, "use a Range or Buckets"),
    ],
)
def test_what_a_format_lacks_is_refused(shape, options, message):
    with refused(message):
        gl.convert(TINY, shape, **options)


def test_a_missing_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "executorch", None)
    with refused(r"gptlab\[android\]"):
        gl.convert(TINY, gl.Static(8), format="executorch")


def test_the_core_ml_worker_never_imports_the_extra():
    assert not workers.call(
        FORMATS["coreml"].worker, lambda: "executorch" in sys.modules, fresh=True
    )
