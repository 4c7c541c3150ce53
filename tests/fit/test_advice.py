from itertools import pairwise
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EFFORT,
    POST,
    TINY,
    checkpoint,
    error,
    ids_for,
    parses_as_swift,
    portable,
    refused,
    seeded,
    slow,
)

import gptlab as gl
from gptlab.fit import budget
from gptlab.fit.advice import Candidate
from gptlab.measurement.run import Run


@pytest.fixture(scope="module", params=["iOS15", slow("iOS18")])
def advice(request):
    return gl.advise(POST, "keyboard", 512, request.param)


def test_the_posts_model_goes_into_a_keyboard(advice):
    assert not {"flexible-shape", "runtime-shapes"} & {item.code for item in gl.audit(advice.best)}
    loaded = portable(advice.best)
    assert max(error(loaded, POST, ids_for(POST, n)) for n in (1, 17, 300, 512)) < 0.01
    assert (
        gl.plan(advice.best).peak_bytes
        <= gl.plan(gl.convert(POST, gl.Range(1, 512))).peak_bytes / 10
    )
    assert "confirm it on a device" in advice.basis


def test_candidates_rank_by_verdict_then_faithfulness_then_time_to_answer():
    def candidate(verdict="fits", kl=None, first_word_ms=10, predict_ms=10, low_mb=1, error=None):
        run = Run("measured", first_word_ms=first_word_ms, predict_ms=predict_ms, error=error)
        quality = kl and SimpleNamespace(kl_divergence=kl)
        return Candidate(None, run, SimpleNamespace(verdict=verdict, low_mb=low_mb), quality)

    best_first = [
        candidate(first_word_ms=30, predict_ms=1),  # a slow first word is won back in an answer
        candidate(first_word_ms=10, predict_ms=10),
        candidate(first_word_ms=500, predict_ms=1),  # but not a very slow one
        candidate(first_word_ms=None, predict_ms=1),
        candidate(kl=0.01, first_word_ms=5, predict_ms=5),
        candidate(kl=0.1, first_word_ms=1, predict_ms=1),
        candidate("may fit", first_word_ms=1, predict_ms=1),
        candidate(error="It differs.", first_word_ms=1, predict_ms=1),
        candidate("does not fit", low_mb=50),
        candidate("does not fit", low_mb=60, first_word_ms=1),
    ]
    assert all(better.rank < worse.rank for better, worse in pairwise(best_first))


def test_advice_lists_its_candidates_by_rank(advice):
    ranks = [candidate.rank for candidate in advice.candidates]
    assert ranks == sorted(ranks)
    table = advice.table()
    exact = table[table.weights == "fp16"]
    assert [run.error for run in advice.study.runs] == [None] * len(exact) and exact.fits.all()
    assert list(exact.index) == list(range(len(exact)))
    assert exact.prefill.notna()[0] == exact.kv_cache.any()  # never one token a call
    # No compression can beat an fp16 package that fits, so none was converted.
    assert table.download_mb[len(exact) :].isna().all() and (table.high_mb > 19).all()


def test_random_weights_are_not_to_be_shipped(advice):
    assert "Ship" not in repr(advice) and "random" in repr(advice)


def test_check_agrees_with_each_row(advice):
    for candidate in advice.candidates:
        options = msgspec.structs.asdict(candidate.request.options)
        package = gl.convert(POST, candidate.request.shape, **options)
        found = gl.check(package, "keyboard", study=advice.study)
        assert found.answer == candidate.verdict.answer


def test_export_writes_what_to_ship_and_spares_what_is_there(advice, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    advice.export(tmp_path)
    (package,) = tmp_path.glob("*.mlpackage")
    swift = (tmp_path / "Predictor.swift").read_text()
    assert parses_as_swift(swift) and f'forResource: "{package.stem}"' in swift
    assert f"isStateful: {str(advice.best.request.options.kv_cache).lower()}" in swift
    assert advice.basis in (tmp_path / "report.html").read_text()
    with refused("exists already"):
        advice.export(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    advice.export(tmp_path, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_it_names_the_neural_engine_checks_that_its_choice_misses(advice):
    missed = [item.code for item in gl.audit(advice.best) if item.code.startswith("ane-")]
    assert (missed[0], missed[-1]) == ("ane-long-axis", "ane-linear")
    assert "off the Neural Engine: ane-long-axis." in repr(advice)


@pytest.mark.thorough
def test_when_nothing_fits_there_is_still_a_table_and_a_report(tmp_path):
    advice = gl.advise(POST, 14, 64, "iOS16")
    with refused(r"Nothing fits 14 MB.*fits a budget of \d.*vocab_size of.*may fit.*int8"):
        _ = advice.best
    assert not advice.table().fits.any()
    assert advice.table().verdict.tolist() == ["may fit", "may fit", "does not fit"]
    assert "Nothing fits 14 MB" in advice.to_html(tmp_path / "report.html").read_text()
    assert "int8" in gl.advise(POST, 14, 64, "iOS16", accept="may fit").best.path.name


@pytest.mark.thorough
@settings(seeded, max_examples=3 * EFFORT, deadline=None)
@given(
    model=st.sampled_from([TINY.replace(vocab_size=10_000), TINY.replace(n_head=8)]),
    length=st.sampled_from([100, 256]),
    target=st.sampled_from(["iOS15", "iOS18"]),
    share=st.floats(0.3, 0.98),
    accept=st.sampled_from(["fits", "may fit"]),
)
def test_the_budget_and_each_change_that_advice_names_fit(model, length, target, share, accept):
    model = model.replace(n_positions=512)
    asked = {"max_length": length, "target": target, "app_mb": 0.5, "accept": accept}
    least = gl.advise(model, 0.01, **asked).least_budget_mb
    assert gl.advise(model, least, **asked).best
    budget = 0.5 + share * (least - 0.5)
    for name, value in gl.advise(model, budget, **asked).changes.items():
        if name == "vocab_size":
            assert gl.advise(model.replace(vocab_size=value), budget, **asked).best
        else:
            assert gl.advise(model, budget, **asked | {name: value}).best


@pytest.mark.thorough
def test_each_kind_of_change_is_named():
    model = gl.GPT2(32, 1, 8, vocab_size=100_000, n_positions=512)
    assert gl.advise(model, 14, 512).changes.keys() >= {"max_length", "target"}
    assert gl.advise(model, 6, 16).changes.keys() == {"vocab_size"}


def test_budgets_by_name():
    assert [budget.in_mb(name) for name in ("Keyboard extension", "share", "12 MB")] == [
        48,
        120,
        12,
    ]
    with refused("keyboard, widget"):
        gl.advise(TINY, "watch", 8)


@pytest.mark.thorough
def test_quality_orders_the_compressions():
    packages = [gl.convert(POST, gl.Static(64), weights=kind) for kind in (None, "int8", "int4")]
    exact, int8, int4 = gl.quality(POST, packages)
    assert exact.kl_divergence < int8.kl_divergence < int4.kl_divergence
    assert exact.top1_agreement > 0.97 > int4.top1_agreement


@pytest.mark.parametrize("options", [{}, {"logits": "last"}, {"kv_cache": True, "logits": "last"}])
def test_perplexity_is_transformers_own(options):
    import torch

    ids = torch.tensor([ids_for(TINY, 33)])
    found = gl.quality(TINY, gl.convert(TINY, gl.Static(32), **options), ids[0].tolist())
    theirs = TINY.reference()(ids, labels=ids).loss.exp().item()
    assert found.reference_perplexity == pytest.approx(theirs, rel=1e-4)
    assert found.perplexity == pytest.approx(theirs, rel=0.01)


def test_a_compression_that_cannot_win_is_not_converted(tmp_path, empty_cache):
    table = gl.advise(checkpoint(tmp_path / "mine", "llama"), 48, 8, "iOS16").table()
    compressed = table[table.weights != "fp16"]
    assert table.fits[0] and len(compressed) == 2 and compressed.runtime.isna().all()
    assert compressed.reason.str.contains("more faithful package fits").all()
    assert not list(empty_cache.glob("*/rounded.pt"))
