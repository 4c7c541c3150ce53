"""The verdict for Android. Its formula is checked against others' readings, and not fitted."""

from dataclasses import replace

import pytest
from android_support import CACHED, android_extra  # noqa: F401
from support import ROOT, TINY_LLAMA, refused

import gptlab as gl
from gptlab.files import MB
from gptlab.fit.budget import LIMITS, Budget
from gptlab.fit.judge import judge
from gptlab.fit.published import READINGS
from gptlab.fit.subject import Subject


def llama(width, layers, heads, kv_heads, inner, vocabulary, head_dim=None):
    sizes = {"vocab_size": vocabulary, "n_positions": 4096, "head_dim": head_dim}
    return gl.Llama(width, layers, heads, kv_heads, inner, tie_word_embeddings=True, **sizes)


SIZES = {
    "SmolLM2-135M": llama(576, 30, 9, 3, 1536, 49_152),
    "SmolLM2-360M": llama(960, 32, 15, 5, 2560, 49_152),
    "Qwen2.5-0.5B": llama(896, 24, 14, 2, 4864, 151_936),
    "Qwen3-0.6B": llama(1024, 28, 16, 8, 3072, 151_936, 128),
    "Qwen3-1.7B": llama(2048, 28, 16, 8, 6144, 151_936, 128),
    "Llama 3.2 1B": llama(2048, 16, 32, 8, 8192, 128_256),
    "Llama 3.2 3B": llama(3072, 28, 24, 8, 8192, 128_256),
}
APP_MB = {"Software Mansion": 244, "PyTorch": 0}


@pytest.mark.parametrize(
    "reading",
    [each for each in READINGS if each.format == "executorch"],
    ids=lambda each: f"{each.model} {each.mb}",
)
def test_the_manual_sets_each_reading_beside_the_high_end_for_its_file(reading):
    """A context and a prefill of 2,048 are what ExecuTorch's instructions export with."""
    options = CACHED | {"prefill": 2048, "weights": reading.weights}
    subject = Subject.of(gl.estimate(SIZES[reading.model], gl.Static(2048), **options))
    need = replace(subject.need, weights=round(reading.stored_mb * MB))
    subject = replace(subject, need=need, tokenizer="executorch")
    high = judge(subject, [], Budget.of(None, APP_MB[reading.team])).high_mb
    assert not reading.is_usable and reading.mb <= high
    row = f"| {reading.model} | {reading.stored_mb:,.0f} | {reading.mb:,.0f} | {high:,.0f} |"
    assert row in (ROOT / "docs/method.md").read_text()


def test_a_3b_model_gets_both_ends_without_being_converted():
    estimate = gl.estimate(SIZES["Llama 3.2 3B"], gl.Static(2048), weights="int4", **CACHED)
    assert estimate.weight_bytes / MB == pytest.approx(1724, rel=0.01)
    verdicts = {size: gl.check(estimate, f"android {size} GB") for size in (4, 6, 8)}
    assert [each.verdict for each in verdicts.values()] == ["does not fit", "may fit", "fits"]
    found = verdicts[8]
    assert sum(found.parts.values()) == pytest.approx(found.high_mb)
    assert found.parts["weights"] == 2 * estimate.weight_bytes / MB
    assert found.nearest.format == "executorch"
    assert "not fitted to them" in found.reason and "iPhone" not in found.reason


def test_the_default_budget_suits_the_package():
    android = gl.estimate(TINY_LLAMA, gl.Static(8), **CACHED)
    assert gl.check(android).limit.name == "android 4 GB"
    assert '"android 4 GB"' in gl.check(android, None).next_step
    assert gl.check(gl.estimate(TINY_LLAMA, gl.Static(8))).limit.name == "keyboard"
    assert all(limit.mb > 2000 for limit in LIMITS if limit.platform == "Android")


def test_4_bits_are_offered_where_8_would_not_do():
    found = gl.check(gl.estimate(SIZES["Llama 3.2 1B"], gl.Static(512), **CACHED), "android 4 GB")
    assert found.verdict == "does not fit"
    assert (found.changes[0].label, found.changes[0].verdict) == (
        "Compress its weights to 4 bits",
        "fits",
    )


def test_an_embedding_that_is_only_looked_up_is_not_in_the_low_end():
    tied = SIZES["SmolLM2-135M"]
    untied = tied.replace(tie_word_embeddings=False)
    ours, theirs = (gl.check(gl.estimate(each, gl.Static(8), **CACHED)) for each in (tied, untied))
    assert ours.low_mb == pytest.approx(theirs.low_mb) and ours.high_mb < theirs.high_mb


@pytest.mark.thorough
def test_advice_takes_its_format_from_the_budget_and_offers_4_bits():
    model = gl.Llama(256, 2, 4, 2, 512, vocab_size=8000, n_positions=16)
    advice = gl.advise(model, "android 4 GB", 16, app_mb=2020)
    assert advice.best.request.options.weights == "int4"
    assert advice.verdict.high_mb == gl.check(advice.best, "android 4 GB", 2020).high_mb
    with refused("does not run in"):
        gl.advise(model, "android 4 GB", 16, format="coreml")


@pytest.mark.thorough
def test_advice_starts_from_8_bits_and_names_4():
    advice = gl.advise(TINY_LLAMA, "android 4 GB", 16)
    assert advice.table()["weights"].tolist() == ["int8", "int4"]
    assert 'weights="int4"' in advice.remark


def test_advice_for_a_model_too_large_to_convert_here_still_gives_its_need():
    advice = gl.advise(SIZES["Llama 3.2 3B"].replace(n_layer=900), "android 4 GB", 512)
    assert "int4 weights" in repr(advice) and "It needs" in repr(advice)


def test_a_core_ml_run_gets_no_verdict_for_an_android_phone(study):
    from gptlab.ui.pages import studies

    def verdicts(name):
        return {row.fit.verdict for row in studies.rows(study.runs, [], Budget.of(name))}

    assert verdicts("android 4 GB") == {None} and "fits" in verdicts("app 4 GB")
