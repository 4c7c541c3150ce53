from dataclasses import replace
from itertools import pairwise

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
from gptlab.fit.budget import Budget
from gptlab.measurement.run import Run


@pytest.fixture(scope="module", params=["iOS15", slow("iOS18")])
def advice(request):
    return gl.advise(POST, 48, 512, request.param)


def test_the_posts_model_goes_into_a_keyboard(advice):
    assert not {"flexible-shape", "runtime-shapes"} & {item.code for item in gl.audit(advice.best)}
    loaded = portable(advice.best)
    assert max(error(loaded, POST, ids_for(POST, n)) for n in (1, 17, 300, 512)) < 0.01
    assert (
        gl.plan(advice.best).peak_bytes
        <= gl.plan(gl.convert(POST, gl.Range(1, 512))).peak_bytes / 10
    )
    assert "confirm them on a device" in advice.basis and advice.compute_units == "ALL"


def test_it_prefers_what_an_iphone_has_run_and_names_its_target_and_processor():
    advice = gl.advise(gl.GPT2(64, 1, 2, vocab_size=8000), "keyboard", 64)
    request = advice.best.request
    assert (request.shape, request.options.weights) == (gl.Range(1, 64, default=16), "int8-block")
    assert advice.compute_units == gl.check(advice.best).compute_units == "CPU_ONLY"
    assert "iOS18" in repr(advice) and "the CPU alone" in repr(advice)
    table = advice.table()
    assert table.fits[0] and 0 < table.kl_divergence[0] < 0.01 and "iPhones" in table.reason[0]
    assert table.runtime.notna().sum() == 1  # the others could not win
    elsewhere = gl.advise(TINY, 48, 8, compute_units="CPU_AND_NE")
    assert (str(elsewhere.choice), elsewhere.compute_units) == (
        "static 8, iOS15, fp16 arithmetic, only the last token's logits",
        "CPU_AND_NE",
    )


def test_of_equal_candidates_the_soonest_to_answer_wins(advice):
    def timed(first_word_ms, predict_ms, error=None):
        run = Run("measured", first_word_ms=first_word_ms, predict_ms=predict_ms, error=error)
        return replace(advice.choice, run=run)

    best_first = [
        timed(30, 1),  # a slow first word is won back in an answer
        timed(10, 10),
        timed(500, 1),  # but not a very slow one
        timed(None, 1),
        timed(1, 1, "It differs."),
    ]
    assert all(better.rank < worse.rank for better, worse in pairwise(best_first))
    assert advice.candidates == sorted(advice.candidates, key=lambda each: each.rank)


def test_random_weights_are_not_to_be_shipped(advice):
    assert "Ship" not in repr(advice) and "random" in repr(advice)


def test_check_agrees_with_each_row(advice):
    for candidate in advice.candidates:
        options = msgspec.structs.asdict(candidate.request.options)
        package = gl.convert(POST, candidate.request.shape, **options)
        found = gl.check(package, 48)
        assert found.verdict == candidate.fit.verdict
        assert found.high_mb == pytest.approx(candidate.fit.high_mb, abs=0.01)
    assert gl.check(advice.best, 48).reason == advice.verdict.reason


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
    assert "off the Neural Engine: ane-long-axis." in advice.remark


@pytest.mark.thorough
def test_when_nothing_fits_there_is_still_a_table_and_a_report(tmp_path):
    advice = gl.advise(POST, 18, 64, "iOS16")
    with refused(r"Nothing fits 18 MB.*vocab_size of.*fits a budget of \d.*may fit"):
        _ = advice.best
    assert not advice.table().fits.any()
    assert advice.table().verdict.tolist() == ["may fit", "may fit", "does not fit"]
    assert "Nothing fits 18 MB" in advice.to_html(tmp_path / "report.html").read_text()
    assert "int8" in gl.advise(POST, 18, 64, "iOS16", accept="may fit").best.path.name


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
    assert gl.advise(model, 25, 512, "iOS15").changes.keys() == {"max_length", "vocab_size"}
    assert gl.advise(model, 20, 16, "iOS15").changes.keys() == {"vocab_size"}
    assert gl.advise(model, "keyboard", 16, "iOS15", app_mb=45).changes["target"] == "iOS18"


def test_budgets_by_name():
    names = ("Keyboard extension", "share", "12 MB")
    assert [Budget.of(name).limit().mb for name in names] == [77, 120, 12]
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
    assert compressed.reason.str.contains("could not be the best").all()
    assert not list(empty_cache.glob("*/rounded.pt"))
