"""The rule is held to what other people have measured. A new row is tested here too."""

import statistics

import pytest
from published_support import high_mb
from support import POST, ROOT

import gptlab as gl
from gptlab.files import MB
from gptlab.fit import classes, published
from gptlab.fit.published import READINGS

RECIPE = {"precision": "fp32", "target": "iOS18", "weights": "int8-block"}
SHORT = gl.Range(1, 128, default=16)
VIME_20M = gl.Llama(384, 9, 6, 6, 960, vocab_size=12_288, tie_word_embeddings=True)
CLASSIFIED = [each for each in READINGS if each.package_class]
USABLE = [each for each in CLASSIFIED if each.is_usable]


@pytest.mark.parametrize("reading", USABLE, ids=lambda each: f"{each.team} {each.mb}")
def test_no_usable_reading_is_above_its_class(reading):
    assert reading.mb <= high_mb(reading)


def test_the_high_end_is_within_twice_the_peaks():
    ratios = [high_mb(each) / each.mb for each in USABLE if each.moment == "peak"]
    assert len(ratios) > 30 and statistics.median(ratios) < 2


def test_no_phone_took_less_than_the_low_end():
    for each in USABLE:
        if each.is_from_phone and each.moment == "peak" and each.compute_units == "CPU_ONLY":
            assert each.logits_mb <= each.mb
        elif each.system.startswith("iOS 27") and each.compute_units == "CPU_AND_NE":
            assert each.stored_mb <= each.mb


def test_only_the_upper_bound_that_the_manual_names_is_above_its_class():
    above = [each for each in CLASSIFIED if each.basis == "upper bound" and each.mb > high_mb(each)]
    assert [each.mb for each in above] == [50.3]
    assert "50.3" in (ROOT / "docs/method.md").read_text()


def test_every_reading_has_a_source_and_the_posts_are_the_same_as_in_its_own_table():
    theirs = [each for each in READINGS if not each.source.startswith("github.com/")]
    peaks = [run.peak / MB for run in gl.read_readings("post_readings.csv").runs]
    assert [(each.source, each.mb) for each in theirs] == [("post_readings.csv", p) for p in peaks]


def test_the_manual_has_each_formula_and_its_support():
    manual = (ROOT / "docs/method.md").read_text()
    for each in (classes.RECIPE, classes.RECIPE_VARIANT, classes.PLAIN, classes.STATIC):
        readings = published.support(each)
        phones = sum(reading.is_from_phone for reading in readings)
        row = next(
            line
            for line in manual.splitlines()
            if f"| {each.runtime_mb} + " in line
            and f"| {phones} | {len(readings) - phones} |" in line
        )
        assert f"{each.activations}A".removeprefix("1") in row


def test_vimes_20m_model_fits_and_names_its_evidence():
    found = gl.check(gl.estimate(VIME_20M, SHORT, **RECIPE), 48)
    assert (found.verdict, found.compute_units, found.changes) == ("fits", "CPU_ONLY", [])
    assert found.low_mb < 18.4 < found.high_mb
    assert found.nearest.device.startswith("iPhone") and found.nearest.weights == "int8-block"
    assert "all by one team, Vime" in found.reason and str(found.nearest) in found.reason
    last = gl.check(gl.estimate(VIME_20M, SHORT, **RECIPE, logits="last"), 48)
    assert last.verdict == "may fit" and last.high_mb > 65.8


@pytest.mark.parametrize(
    ("shape", "options", "units"),
    [
        (SHORT, {}, "ALL"),
        (SHORT, {}, "CPU_AND_NE"),
        (SHORT, {"precision": "fp16"}, "CPU_ONLY"),
        (SHORT, {"target": "iOS17", "weights": None}, "CPU_ONLY"),
        (SHORT, {"weights": "int4"}, "CPU_ONLY"),
        (SHORT, {"weights": "int8"}, None),
        (gl.Range(1, 128, default=17), {}, None),
        (gl.Range(1, 257, default=16), {}, None),
        (gl.Enumerated([16, 128]), {}, "CPU_ONLY"),
    ],
)
def test_a_flexible_shape_that_lacks_a_part_of_the_recipe_never_fits(shape, options, units):
    estimate = gl.estimate(VIME_20M, shape, **RECIPE | options)
    found = gl.check(estimate, 100_000, compute_units=units)
    assert (found.verdict, found.high_mb) == ("may fit", None) and "unknown" in found.answer
    assert found.changes[0].verdict == "fits"


def test_a_model_far_larger_than_any_measured_pays_for_all_its_weights():
    estimate = gl.estimate(VIME_20M.replace(n_layer=30), SHORT, **RECIPE)
    found = gl.check(estimate)
    assert found.parts["weights"] == estimate.expanded_weight_bytes / MB
    assert "over twice as large as any" in found.reason


def test_a_class_with_no_readings_is_unknown(monkeypatch):
    monkeypatch.setattr(published, "support", lambda _: [])
    assert gl.check(gl.estimate(POST, gl.Static(8)), 1000).high_mb is None


@pytest.mark.parametrize(
    ("shape", "options", "units"),
    [
        (gl.Static(64), {"precision": "fp32", "target": "iOS18"}, "CPU_ONLY"),
        (gl.Buckets([8, 64]), {"precision": "fp32"}, "CPU_ONLY"),
        (gl.Range(1, 512), {"weights": "int8-block"}, "CPU_ONLY"),  # which aborts on the GPU
        (gl.Static(64), {"precision": "fp32"}, "ALL"),
        (gl.Static(64), {"kv_cache": True}, "ALL"),
        (gl.Static(64), {"format": "executorch"}, None),
    ],
)
def test_the_class_chooses_the_processor(shape, options, units):
    found = gl.check(gl.estimate(POST, shape, **options))
    assert found.compute_units == units
    assert found.nearest.format == options.get("format", "coreml")
