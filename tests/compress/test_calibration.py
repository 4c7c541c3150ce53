"""Four bits that use what the activations show to matter."""

import pytest
import torch
from support import FAMILIES, TINY, checkpoint, ids_for, refused, thorough

import gptlab as gl
from gptlab import cache, workers
from gptlab.compress import calibration
from gptlab.formats import open_package
from gptlab.formats.coreml.stored_weights import match

SHAPE = gl.Static(64)


def uneven(built):
    """As in a trained model: a few features are large, and a few directions carry the rest."""
    embedding = built.get_input_embeddings().weight
    embedding.copy_(torch.randn(len(embedding), 6) @ torch.randn(6, 64) / 16 + embedding / 8)
    embedding[:, :2] += 1


def tiny(folder, family="llama", change=uneven):
    sizes = {"hidden_size": 64, "vocab_size": 300, "tie_word_embeddings": True}
    return checkpoint(folder, family, change=change, **sizes)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("llama"))


def stored(package):
    return next(package.path.rglob("weight.bin")).read_bytes()


def divergence(model, **options):
    return gl.quality(model, gl.convert(model, SHAPE, **options)).kl_divergence


@pytest.mark.parametrize(
    ("family", "weights"),
    [
        ("gpt2", "int4"),
        ("llama", "palette4"),
        *(thorough(family, "int4") for family in FAMILIES[1:]),
    ],
)
def test_calibration_beats_rounding(family, weights, tmp_path):
    from gptlab.formats.coreml import write as coreml

    model = tiny(tmp_path / "model", family)
    package = gl.convert(model, SHAPE, weights=weights)
    coreml.write(package.request, package.layout, tmp_path / "rounded.mlpackage", calibrated=None)
    calibrated, rounded = gl.quality(model, [package, tmp_path / "rounded.mlpackage"])
    assert calibrated.kl_divergence < 0.8 * rounded.kl_divergence
    assert gl.measure(package, "portable").runs[0].error is None


def test_it_is_repeatable_and_another_shape_does_not_calibrate_again(model, empty_cache):
    first = stored(gl.convert(model, SHAPE, weights="int4"))
    cache.clear()
    assert stored(gl.convert(model, SHAPE, weights="int4")) == first
    gl.convert(model, gl.Static(8), weights="int4", kv_cache=True)
    gl.convert(model, gl.Static(8), weights="mixed")
    assert len(list(empty_cache.glob(f"*/{calibration.FILE_NAME}"))) == 1


def test_the_users_text_is_used_and_is_not_shipped_or_judged_on(model):
    text = ids_for(model, 400)
    own, sampled = (gl.convert(model, SHAPE, weights="int4", calibration=t) for t in (text, None))
    assert stored(own) != stored(sampled)
    assert open_package(own.path).request.calibration_text is None
    with refused("calibrated on this very text"):
        gl.quality(model, own, text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": " \n"}, "calibration text is empty"),
        ({"calibration": []}, "calibration text is empty"),
        ({"calibration": [1, 2, 3]}, "calibration text is too short, at 3 tokens"),
        ({"calibration": "words " * 200}, "no tokenizer"),
        ({"calibration": [1] * 200, "weights": "int8"}, "calibration applies only when"),
    ],
)
def test_a_text_that_will_not_do_is_refused_by_name(model, options, message):
    with refused(message):
        gl.convert(model, SHAPE, **{"weights": "int4"} | options)


def test_random_weights_are_not_calibrated():
    with refused("needs trained weights"):
        gl.convert(TINY, SHAPE, weights="int4", calibration=[1] * 200)


def test_it_reports_progress_and_can_be_cancelled(model, empty_cache):
    def report(text, is_new):
        heard.append(text)
        if "watching" in text:
            job.stop.set()

    heard, job = [], workers.Job(report)
    with pytest.raises(workers.Cancelled):
        job.run(lambda: gl.convert(model, SHAPE, weights="int4"))
    assert "%: writing sample text" in heard[0] and not list(empty_cache.iterdir())


@pytest.mark.parametrize("silent", [0, 1])
def test_mixed_gives_8_bits_to_what_matters_and_its_size_is_known(silent, tmp_path):
    def silence_an_attention(built):
        built.model.layers[silent].self_attn.o_proj.weight.mul_(1e-3)

    def bits_of_values(layer):
        (codes,) = main.decoders[f"layer_{layer}_value_weight"].inputs["data"]
        return main.constants[codes].dtype

    model = checkpoint(tmp_path, "llama", change=silence_an_attention, hidden_size=128)
    package = gl.convert(model, SHAPE, weights="mixed")
    main = package.program.functions["main"]
    assert (bits_of_values(silent), bits_of_values(1 - silent)) == ("int4", "int8")
    estimate = gl.estimate(model, SHAPE, weights="mixed")
    assert estimate.weight_bytes == pytest.approx(gl.plan(package).weight_bytes, rel=0.02)
    assert divergence(model, weights="mixed") < divergence(model, weights="int4")


def test_a_tied_embeddings_mean_and_spread_cost_no_precision(tmp_path):
    def add_huge_columns(built):
        built.get_input_embeddings().weight[:, :2] += 30

    model = tiny(tmp_path, "gpt2", add_huge_columns)
    program = gl.convert(model, SHAPE, weights="int8").program
    stored, original = match(program, model).rounded[0]
    plain_step = 30 / 127
    assert original.values.shape == (300, 64)
    assert (stored[:] - original.values).abs().max() < plain_step / 20


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("weights", "code"),
    [("int8", "channel-scales"), ("palette4", "channel-scales"), ("int4", "block-scales")],
)
def test_the_audit_says_which_scales_a_package_has(model, weights, code):
    assert code in {finding.code for finding in gl.audit(gl.convert(model, SHAPE, weights=weights))}


@pytest.mark.thorough
def test_advice_says_what_a_compression_costs(model):
    options = {"logits": "last", "weights": "int4"}
    budget = gl.check(gl.estimate(model, gl.Static(8), **options), None).low_mb
    advice = gl.advise(model, 1.001 * budget, 8, accept="may fit", compute_units="ALL")
    rows = advice.table().set_index("weights")
    assert rows.index[0] == "int4" and rows.kl_divergence["int4"] > 0 and "block-" in advice.remark
    assert "over the budget" in rows.reason["int8"] and "not converted" in rows.reason["palette4"]


@pytest.mark.slow
def test_distilgpt2_still_writes_well(distilgpt2):
    limits = {"int8": (0.55, 0.005), "mixed": (0.42, 0.04), "int4": (0.29, 0.08)}
    for weights, (share, most) in limits.items():
        package = gl.convert(distilgpt2, gl.Static(128), target="iOS18", weights=weights)
        found = gl.quality(distilgpt2, package)
        assert found.package_mb * 2**20 < share * 2 * distilgpt2.parameters
        assert found.kl_divergence < most and found.top3_agreement > 0.8
    assert found.continuations[0].prompt.startswith("The ferry left")
