"""The verdict counts all that the app needs, for the processor that it runs on."""

import html

import pytest
from support import POST, TINY, edited, refused
from tokenizer_support import speaking

import gptlab as gl
from gptlab.files import MB
from gptlab.measurement.run import Run
from gptlab.models import Checkpoint
from gptlab.models.gpt_neox import GPTNeoX

DISTILGPT2 = gl.GPT2(768, 6, 12, checkpoint=Checkpoint("distilbert/distilgpt2"))
CACHED = {"kv_cache": True, "prefill": 32, "logits": "last"}


def test_the_tokenizer_counts():
    sizes = {"n_embd": 128, "n_layer": 6, "n_head": 4, "n_inner": 512, "vocab_size": 50_304}
    pythia = GPTNeoX(**sizes, checkpoint=Checkpoint("EleutherAI/pythia-14m"))
    estimate = gl.estimate(pythia, gl.Static(64), **CACHED)
    found = gl.check(estimate, 46, 15)
    assert list(found.parts) == ["weights", "cache", "activations", "runtime", "tokenizer", "app"]
    assert 4 < found.parts["tokenizer"] < 6 and found.verdict == "does not fit"
    assert estimate.total_bytes / MB + 15 < 46


@pytest.mark.parametrize(
    ("kind", "format", "words", "is_known"),
    [
        ("qwen", "coreml", "gptlab's own", True),
        ("Unigram", "coreml", "swift-transformers", True),
        ("qwen", "executorch", "ExecuTorch's", True),
        ("WordLevel", "coreml", "does not know what that takes", False),
        ("qwen", "torchscript", "does not know what that takes", False),
    ],
)
def test_it_is_the_one_that_the_folder_would_use(kind, format, words, is_known, tmp_path):
    found = gl.check(gl.estimate(speaking(tmp_path, kind), gl.Static(8), format=format))
    assert words in found.reason and ("tokenizer" in found.parts) == is_known
    assert is_known or (found.verdict, found.high_mb) == ("may fit", None)


def test_where_no_tokenizer_is_counted_it_says_so(tmp_path):
    package = gl.convert(TINY, gl.Static(8))
    foreign = edited(package, tmp_path, lambda model: model.description.ClearField("metadata"))
    assert "has no tokenizer" in gl.check(package).reason
    assert "add yours to the app's share" in gl.check(foreign).reason


def test_on_the_cpu_distilgpt2_may_fit_a_keyboard():
    estimate = gl.estimate(DISTILGPT2, gl.Static(64), **CACHED)
    anywhere = gl.check(estimate, "keyboard", 15)
    on_cpu = gl.check(estimate, "keyboard", 15, compute_units="cpu_only")
    assert anywhere.verdict == "does not fit" and 'compute_units="CPU_ONLY"' in anywhere.reason
    assert on_cpu.verdict == "may fit" and "others report" in on_cpu.reason
    assert on_cpu.low_mb < 20 and on_cpu.parts["weights"] == 3 * anywhere.parts["weights"]
    for units in ("ALL", "CPU_AND_GPU", "CPU_AND_NE"):
        assert gl.check(estimate, 48, 15, compute_units=units).low_mb == anywhere.low_mb


def test_compute_units_are_checked():
    with refused("'CPU_ONLY'"):
        gl.check(gl.estimate(TINY, gl.Static(8)), compute_units="fast")
    with refused("is for Core ML, not ExecuTorch"):
        gl.check(gl.estimate(TINY, gl.Static(8), format="executorch"), compute_units="CPU_ONLY")


def test_a_report_names_the_whole_request(tmp_path):
    estimate = gl.estimate(POST, gl.Static(256), logits="last")
    request = "GPT-2, 192 wide, 1 layer (static 256, iOS15, fp16 arithmetic, only the last"
    run = Run("measured", estimate.request, need=estimate.need, max_logit_error=0.0)
    report = gl.Study([run]).to_html(tmp_path / "report.html", budget_mb=48).read_text()
    assert request in html.unescape(report)


def test_executorchs_own_measurement_counts_with_its_mapped_weights():
    estimate = gl.estimate(TINY, gl.Static(8), format="executorch")
    figures = {"load_peak": 89 * MB, "mapped": 40 * MB}
    run = Run("measured", estimate.request, need=estimate.need, runtime="executorch", **figures)
    assert "129.0 MB was measured" in gl.check(estimate, study=gl.Study([run])).reason


def test_advice_names_each_budget_as_what_it_is():
    model = TINY.replace(vocab_size=40_000)
    advice = gl.advise(model, 0.1, 16, "iOS16", accept="may fit")
    may_fit, fits = advice.least.values()
    assert f"it may fit a budget of {may_fit:g} MB" in repr(advice)
    assert f"it fits a budget of {fits:g} MB" in repr(advice)
    assert advice.least_budget_mb == may_fit < fits
    on_cpu = gl.advise(model, 0.5, 16, "iOS15", accept="may fit", compute_units="CPU_ONLY")
    assert on_cpu.best and "Neural Engine" not in repr(on_cpu)
