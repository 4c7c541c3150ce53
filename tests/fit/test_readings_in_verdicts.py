"""What a reading does to a verdict: none is passed over, and each settles only what it saw."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EFFORT, POST, TINY, seeded

import gptlab as gl
from gptlab.files import MB, megabytes
from gptlab.measurement.identity import Label
from gptlab.measurement.run import Run
from gptlab.models import Checkpoint

STATIC = gl.estimate(POST, gl.Static(64), logits="last")
FLEXIBLE = gl.estimate(POST, gl.Range(1, 64))
DISTILGPT2 = gl.GPT2(768, 6, 12, checkpoint=Checkpoint("distilbert/distilgpt2"))
LARGE = gl.estimate(DISTILGPT2, gl.Static(64), logits="last")


@pytest.fixture
def check(tmp_path):
    def with_sheet(package, sheet, budget=48, beside=None, **options):
        (tmp_path / "readings.csv").write_text(sheet)
        study = (beside or gl.Study()) + gl.read_readings(tmp_path / "readings.csv")
        return gl.check(package, budget, study=study, **options)

    return with_sheet


@pytest.mark.parametrize(
    "cell",
    [
        *["weights=fp16", "kv_cache=off", "target=iOS 15", "model=gpt2", "model=GPT-2"],
        *["weights=None", "KV cache=No", "target=15.0", "precision=Float16", "prefill=0"],
        *["logits=Last row", "runtime=Core ML", "format=mlpackage", "target=unset"],
        *["compute units=MLComputeUnits.all", "compute units=ct.ComputeUnit.ALL"],
    ],
)
def test_a_cell_is_read_as_a_value(cell, check):
    heading, value = cell.split("=")
    found = check(STATIC, f"shape,load peak,{heading}\nstatic 64,300,{value}")
    assert (found.verdict, found.low_mb) == ("does not fit", 300)


def test_a_hub_model_is_known_without_its_owner(check):
    found = check(LARGE, "shape,peak,model\nstatic 64,900,DistilGPT2", budget=400)
    assert found.verdict == "does not fit"


@pytest.mark.parametrize(
    ("cell", "verdict", "wanted"),
    [
        ("weights=halfish", "may fit", "weights=unset"),
        ("model=my keyboard", "may fit", f"model={POST}"),
        ("target=iOS 17.4", "may fit", "target=iOS15"),
        ("weights=int8", "fits", "weights=unset"),
        ("weights=fp32", "fits", "precision=fp16"),
    ],
)
def test_a_reading_that_matches_nothing_is_named_with_what_would(cell, verdict, wanted, check):
    heading, value = cell.split("=")
    found = check(STATIC, f"shape,load peak,{heading}\nstatic 64,300,{value}")
    assert found.verdict == verdict
    assert "A reading of 300.0 MB" in found.reason and f"write {wanted}." in found.reason


def test_a_shape_in_ones_own_words_is_named(check):
    assert "write shape=static 64." in check(STATIC, "shape,peak\nthe first one,300").reason


def test_a_range_with_its_default_left_out_is_not_passed_over(check):
    recipe = gl.estimate(POST, gl.Range(1, 16, default=8), precision="fp32", target="iOS18")
    found = check(recipe, "shape,peak\nrange 1-16,300")
    assert found.verdict == "may fit" and "write shape=range 1-16 default 8" in found.next_step


def test_a_reading_of_another_run_in_the_study_is_left_to_it(check):
    other = gl.estimate(POST, gl.Static(64), weights="int8")
    beside = gl.Study([Run("measured", other.request, need=other.need, runtime="portable")])
    found = check(STATIC, "shape,peak,weights\nstatic 64,300,int8", beside=beside)
    assert found.verdict == "fits" and "300" not in found.reason


def test_nobody_saw_the_load(check):
    found = check(FLEXIBLE, "shape,predict peak\nrange 1-64,30")
    assert found.verdict == "may fit" and "does not cover loading" in found.reason
    assert check(FLEXIBLE, "shape,load peak,predict peak\nrange 1-64,30,30").verdict == "fits"


def test_androids_usual_figure_is_read(check):
    estimate = gl.estimate(TINY, gl.Static(8), format="executorch")
    assert check(estimate, "shape,Peak PSS (MB)\nstatic 8,300").low_mb == 300


def test_a_reading_of_torchscript_is_told_why_it_has_no_plan(tmp_path):
    estimate = gl.estimate(TINY, gl.Static(8))
    request = gl.estimate(TINY, gl.Static(8), format="torchscript").request
    note = "A TorchScript file declares no memory to plan"
    runs = [
        Run("measured", estimate.request, runtime="portable", planned_weights=1, length=8),
        Run("measured", request, runtime="torchscript", need=estimate.need, note=note, length=8),
    ]
    (tmp_path / "readings.csv").write_text("shape,peak,runtime\nstatic 8,30,TorchScript")
    assert note in (gl.Study(runs) + gl.read_readings(tmp_path / "readings.csv")).runs[-1].remark


KIT = "shape,model,load peak,predict peak,compute units,host\n" + "".join(
    f"static 64,distilgpt2,{peak},{peak},{units},{{host}}\n"
    for units, peak in [("CPU_ONLY", 18), ("CPU_AND_GPU", 170), ("ALL", 25), ("CPU_AND_NE", 20)]
)


@pytest.mark.parametrize(
    ("host", "units", "verdict", "words"),
    [
        ("iPhone17 Version 26.1", "CPU_ONLY", "fits", "170.0 MB was taken on other processors"),
        ("iPhone17 Version 26.1", "CPU_AND_GPU", "does not fit", "170.0 MB was reported"),
        ("iPhone17 Version 26.1", "CPU_AND_NE", "may fit", "iOS 27 also counts"),
        ("iPhone17 Version 27.0", "CPU_AND_NE", "fits", "20.0 MB was reported"),
        ("iPhone17 Version 27.0", None, "may fit", "170.0 MB covers only some of the processors"),
        ("arm64 Version 27.0", "CPU_ONLY", "may fit", "measure it on a phone"),
        ("MacBook Air", "CPU_AND_NE", "does not fit", "from a computer"),
    ],
)
def test_a_reading_speaks_for_its_own_system_and_processor(host, units, verdict, words, check):
    found = check(LARGE, KIT.format(host=host), compute_units=units)
    assert found.verdict == verdict and words in found.reason


def test_a_reading_that_names_no_processor_is_of_the_one_asked_about(check):
    found = check(LARGE, "shape,peak\nstatic 64,18", compute_units="CPU_ONLY", app_mb=15)
    assert found.verdict == "fits" and "gptlab assumes that they are the same" in found.reason
    assert found.high_mb == pytest.approx(18 + 15 + found.parts["tokenizer"])


CELLS = {
    "weights": ["fp16", "int8", "odd"],
    "compute_units": ["cpu", "ALL", "GPU", "odd"],
    "kv_cache": ["off", "on"],
}


@st.composite
def readings(draw):
    cells = draw(st.fixed_dictionaries({}, optional={k: st.sampled_from(CELLS[k]) for k in CELLS}))
    figures = st.dictionaries(
        st.sampled_from(["load_peak", "settled", "predict_peak"]),
        st.integers(MB, 400 * MB),
        min_size=1,
    )
    model = draw(st.sampled_from([None, "distilgpt2", "gpt2", "other"]))
    host = draw(st.sampled_from([None, "MacBook", "iOS 16", "iOS 18", "iOS 27"]))
    label = Label(model, "static 64", cells)
    run = Run("reported", label=label, host=host, **draw(figures))
    return replace(run, error=draw(st.sampled_from([None, None, "killed"])))


@settings(seeded, max_examples=150 * EFFORT, deadline=None)
@given(
    model=st.sampled_from([POST, DISTILGPT2]),
    options=st.sampled_from([{}, {"weights": "int8"}, {"kv_cache": True, "logits": "last"}]),
    budgets=st.lists(st.sampled_from([10, 30, 48, 100, 200, 500]), min_size=2, max_size=2),
    app_mb=st.sampled_from([0, 7.5]),
    units=st.sampled_from([None, "CPU_ONLY", "CPU_AND_NE"]),
    runs=st.lists(readings(), max_size=3),
)
def test_what_holds_of_every_verdict(model, options, budgets, app_mb, units, runs):
    estimate = gl.estimate(model, gl.Static(64), **options)
    plain = gl.check(estimate, None, app_mb)

    small, large = (
        gl.check(estimate, budget, app_mb, gl.Study(runs), compute_units=units)
        for budget in sorted(budgets)
    )
    order = ["fits", "may fit", "does not fit"]
    assert order.index(large.verdict) <= order.index(small.verdict)
    assert large.high_mb is None or large.low_mb <= large.high_mb
    assert large.high_mb is None or sum(large.parts.values()) == pytest.approx(large.high_mb)
    assert min(large.parts.values()) >= 0
    for found in (small, large):
        sentences = re.split(r"(?<=\.) (?=[A-Z])", repr(found))
        assert sentences == [found.answer, found.next_step]
    if large.verdict == "fits":
        assert large.high_mb >= plain.low_mb or "reported" in large.source  # weights are not free
        over = [run.peak for run in runs if run.peak > max(budgets) * MB]
        assert not over or f"A reading of {megabytes(max(over))}" in large.reason
