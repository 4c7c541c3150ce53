"""Every change that a verdict offers gives the verdict that it promised."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EFFORT, POST, TINY, seeded, with_tokenizer

import gptlab as gl
from gptlab.files import MB
from gptlab.measurement.identity import Label
from gptlab.measurement.run import Run
from gptlab.models import Checkpoint

DISTILGPT2 = gl.GPT2(768, 6, 12, checkpoint=Checkpoint("distilbert/distilgpt2"))
RECIPE = {"precision": "fp32", "weights": "int8-block"}
WAYS = [
    (gl.Static(512), {}),
    (gl.Static(100), {"target": "iOS16", "weights": "int8", "logits": "last"}),
    (gl.Static(256), {"kv_cache": True, "prefill": 32}),
    (gl.Range(1, 512), {}),
    (gl.Range(8, 200, default=16), RECIPE),
    (gl.Enumerated([10, 60]), {}),
    (gl.Buckets([16, 128]), {"logits": "last"}),
    (gl.Static(256), {"format": "executorch"}),
]


def follow(change, **names):
    return eval(str(change), {"gl": gl} | names)


def holds(model, way, budget, app_mb, units, reading_mb):
    shape, options = way
    package = gl.estimate(model, shape, **options)
    reading = Run("reported", label=Label(shape=str(shape)), load_peak=reading_mb * MB)
    study = gl.Study([reading]) if reading_mb else None
    units = None if "format" in options else units
    found = gl.check(package, budget, app_mb, study, compute_units=units)
    assert len(found.changes) <= 5 and not (found.changes and found.verdict == "fits")
    for change in found.changes:
        followed = follow(change, model=model, package=package, study=study)
        assert followed.verdict == change.verdict and followed.grade < found.grade, change
        assert followed.high_mb == pytest.approx(change.fit.high_mb, abs=0.01)
        assert "=" not in change.label and change.label[0].isupper()


QUESTIONS = {
    "way": st.sampled_from(WAYS),
    "app_mb": st.sampled_from([None, 0, 7.5]),
    "units": st.sampled_from([None, None, "ALL", "CPU_ONLY", "CPU_AND_NE"]),
    "reading_mb": st.sampled_from([0, 0, 0, 300]),
}


@settings(seeded, max_examples=150 * EFFORT, deadline=None)
@given(
    model=st.sampled_from(
        [POST, gl.Llama(256, 4, 4, 2, vocab_size=32_000), POST.replace(n_layer=48)]
    ),
    budget=st.sampled_from(["keyboard", "widget", 10, 20, 35, 48, 100, 200]),
    **QUESTIONS,
)
def test_each_change_followed_as_printed_is_planned_as_promised(model, budget, **question):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gl, "convert", gl.estimate)
        holds(model, budget=budget, **question)


@pytest.mark.thorough
@settings(seeded, max_examples=12 * EFFORT, deadline=None)
@given(budget=st.floats(3, 30), **QUESTIONS)
def test_each_change_converts_as_promised(budget, **question):
    holds(gl.GPT2(64, 1, 2, vocab_size=20_000), budget=budget, **question)


@pytest.mark.thorough
def test_a_trained_model_is_trimmed_with_its_lexicon_counted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gptlab.fit.goal.VOCABULARIES", [300])
    model = with_tokenizer(tmp_path / "model")
    text = ["The ferry left the harbour before the rain came over the hill"] * 3
    lexicon = gl.Lexicon(text)
    package = gl.convert(model, gl.Range(1, 8, default=8), **RECIPE)
    high_mb = gl.check(package, None, lexicon=lexicon).high_mb
    (change,) = gl.check(package, high_mb - 0.01, lexicon=lexicon).changes
    assert change.label == "Trim its vocabulary to 300 tokens"
    assert follow(change, model=model, text=text, lexicon=lexicon).verdict == "fits"


def labels(package, *budget, **options):
    return [change.label for change in gl.check(package, *budget, **options).changes]


def test_the_mildest_change_comes_first():
    assert labels(gl.estimate(POST, gl.Static(512)), 48)[0] == "Return only the last token's logits"
    assert (
        labels(gl.estimate(POST, gl.Static(64), logits="last"))[0]
        == "Require iOS 18, which allows 77 MB"
    )
    in_recipe = gl.estimate(POST, gl.Range(1, 16), **RECIPE)
    assert labels(in_recipe, 48, compute_units="ALL")[0] == "Run it on the CPU alone"


def test_no_change_undoes_the_last_tokens_logits():
    estimate = gl.estimate(gl.GPT2(768, 6, 12), gl.Static(64), logits="last")
    changes = gl.check(estimate, "keyboard").changes
    assert any("range of lengths" in change.label for change in changes)
    assert {change.request.options.logits for change in changes} == {"last"}


def test_a_model_that_only_a_palette_would_fit_is_told_so():
    arguments = DISTILGPT2, gl.Static(64)
    palette, int4 = (
        gl.check(gl.estimate(*arguments, logits="last", weights=kind), None).low_mb
        for kind in ("palette4", "int4")
    )
    found = gl.check(gl.estimate(*arguments, logits="last"), (palette + int4) / 2)
    assert 'weights="palette4"' in found.reason and 'weights="int4"' not in found.reason


def test_a_length_and_a_vocabulary_shrink_together_if_neither_alone_will_do():
    (first, *_) = labels(gl.estimate(POST.replace(n_head=96), gl.Static(1024)), 22)
    assert "vocabulary" in first and "shorten its input to 64 tokens" in first


def test_random_weights_are_neither_exported_nor_trimmed():
    fitting = gl.check(gl.estimate(TINY, gl.Static(8)))
    too_large = gl.check(gl.estimate(POST, gl.Static(8)), 20)
    assert fitting.verdict == "fits" and "export" not in fitting.reason.lower()
    assert "vocabulary of" in too_large.reason and "trim" not in too_large.reason.lower()


def test_after_a_device_refutes_a_class_no_change_stays_in_it():
    reading = Run("reported", label=Label(shape="static 64"), load_peak=300 * MB)
    found = gl.check(gl.estimate(POST, gl.Static(64)), 100, study=gl.Study([reading]))
    assert [change.fit.is_cpu_recipe for change in found.changes] == [True]
    tighter = gl.check(gl.estimate(POST, gl.Static(64)), 40, study=gl.Study([reading]))
    assert found.package_class not in [change.fit.package_class for change in tighter.changes]
