"""Each remedy against the reference, and against the ways it could convert cleanly and be wrong."""

import numpy as np
import pytest
from support import POST, SETTINGS, TINY, error, expected, ids_for, portable, refused

import gptlab as gl
from gptlab.files import size_of
from gptlab.formats import open_package
from gptlab.predict.session import last_call

SMALL = TINY.replace(n_embd=64, vocab_size=1003, initializer_range=0.1)  # enough to compress
BUCKETS = gl.Buckets([8, 16, 32])


def codes(package):
    return {finding.code for finding in gl.audit(package)}


@pytest.mark.parametrize("shape", [gl.Static(32), gl.Range(1, 32), BUCKETS], ids=str)
def test_last_logits_are_the_prompts_last_row_not_the_paddings(shape):
    package = gl.convert(TINY, shape, logits="last")
    loaded = portable(package)
    for length in (1, 9, 32):
        assert loaded.logits(ids_for(TINY, length)).shape == (1, 100)
        assert error(loaded, TINY, ids_for(TINY, length)) < 0.03
    assert "all-logits" not in codes(package)
    with refused("position must be at most 31"):
        loaded.predict({"input_ids": [0] * 32, "position": [32]})


@pytest.mark.parametrize("shape", [gl.Range(1, 32), gl.Enumerated([1, 32])], ids=str)
def test_the_mask_survives_a_shape_that_starts_at_1(shape):
    loaded = portable(gl.convert(TINY, shape))
    ids = ids_for(TINY, 32)
    assert np.array_equal(loaded.logits(ids)[:5], loaded.logits(ids[:5] + [0] * 27)[:5])


def test_buckets_are_static_functions_and_the_smallest_that_fits_is_used():
    package = gl.convert(TINY, BUCKETS)
    functions = package.program.functions
    assert [f.inputs[0].shape for f in functions.values()] == [(32,), (8,), (16,)]
    assert not {"flexible-shape", "flexible-function", "runtime-shapes"} & codes(package)
    loaded, ids = portable(package), ids_for(TINY, 9)
    assert last_call(loaded._layout, ids)[0] == "length_16"
    assert error(loaded, TINY, ids) < 0.03
    assert loaded.predict({"input_ids": [1] * 8})["output_logits"].shape == (8, 100)
    with refused("33 tokens do not fit buckets 8, 16, 32"):
        loaded.logits([1] * 33)
    with refused("9 tokens do not fit static 8"):
        portable(package, function="length_8").logits(ids)


@pytest.mark.thorough
@pytest.mark.parametrize("count", [2, 4, 8])
def test_buckets_share_their_weights_and_are_never_an_earlier_calls(count):
    lengths = [8 * n for n in range(9 - count, 9)]
    one, many = gl.convert(POST, gl.Static(64)), gl.convert(POST, gl.Buckets(lengths))
    assert open_package(many.path).layout.shape == gl.Buckets(lengths)
    assert size_of(many.path) == pytest.approx(size_of(one.path), rel=0.05)
    assert gl.plan(many).weight_bytes == pytest.approx(gl.plan(one).weight_bytes, rel=0.02)
    both = gl.measure(many, "portable") + gl.measure(many, "portable", function="length_56")
    assert [(run.length, run.error) for run in both.runs] == [(64, None), (56, None)]


def test_the_kv_cache_is_written_and_prompts_do_not_meet():
    package = gl.convert(TINY, gl.Static(32), kv_cache=True)
    assert not {"unwritten-state", "flexible-shape", "runtime-shapes"} & codes(package)
    loaded, ids = portable(package), ids_for(TINY, 32)
    first = loaded.logits(ids[:5])
    assert error(loaded, TINY, ids[::-1]) < 0.03
    assert np.array_equal(loaded.logits(ids[:5]), first)
    new = loaded.generate(ids[:5], 10)
    assert new == loaded.logits(ids[:5] + new).argmax(-1)[4:-1].tolist()
    with refused("33 tokens do not fit"):
        loaded.logits([1] * 33)


def test_the_kv_cache_honours_every_setting():
    model = TINY.replace(n_layer=2, **SETTINGS)
    loaded, ids = portable(gl.convert(model, gl.Static(16), kv_cache=True)), ids_for(model, 16)
    assert error(loaded, model, ids) < 0.03
    for name in SETTINGS.keys() - {"reorder_and_upcast_attn"}:  # which only changes rounding
        assert error(loaded, model.replace(**{name: getattr(TINY, name)}), ids) > 0.1, name


def test_distilgpt2_generates_from_its_cache(distilgpt2):
    loaded = portable(gl.convert(distilgpt2, gl.Static(64), kv_cache=True))
    prompt = distilgpt2.tokenizer().encode("The ferry left the island")
    new = loaded.generate(prompt, 32)
    assert error(loaded, distilgpt2, prompt + new) < 0.5
    assert loaded.generate(prompt, 32) == new


@pytest.mark.thorough
@pytest.mark.parametrize(("weights", "share"), [("int8", 0.55), ("int4", 0.32), ("palette4", 0.32)])
def test_the_embedding_is_compressed_and_the_mask_is_not(weights, share):
    whole, small = (gl.convert(POST, gl.Static(64), weights=kind) for kind in (None, weights))
    assert size_of(small.path) <= share * size_of(whole.path)
    assert "uncompressed-weights" not in codes(small)
    function = small.program.functions["main"]
    assert {op.type for op in function.ops if function.decoders.keys() & op.reads} <= {
        "linear",
        "matmul",
        "gather",
    }
    assert gl.plan(small).expanded_weight_bytes == pytest.approx(
        gl.plan(whole).weight_bytes, rel=0.01
    )
    ids = ids_for(POST, 64)
    ours, theirs = portable(small).logits(ids), expected(POST, ids)
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > (0.999 if weights == "int8" else 0.95)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (BUCKETS, {"weights": "int4", "logits": "last"}),
        (gl.Static(32), {"weights": "int8", "kv_cache": True, "logits": "last"}),
        (gl.Range(2, 32, 4), {"weights": "palette4", "precision": "fp32"}),
    ],
)
def test_remedies_combine(shape, options):
    package = gl.convert(SMALL, shape, **options)
    assert size_of(package.path) < 1.4 * SMALL.parameters
    (run,) = gl.measure(package, "portable", prompt=[1, 2]).runs
    assert (run.shape, run.error) == (str(shape), None) and run.max_logit_error < 1.5


@pytest.mark.parametrize(
    ("shape", "options", "oldest"),
    [
        (BUCKETS, {}, 18),
        (gl.Static(8), {"kv_cache": True}, 18),
        (gl.Static(8), {"weights": "int8"}, 16),
        (gl.Static(8), {"weights": "palette4"}, 16),
        (gl.Static(8), {"weights": "int4"}, 18),
    ],
)
def test_a_target_is_never_raised_silently(shape, options, oldest):
    with refused(f'the oldest that works is target="iOS{oldest}"'):
        gl.convert(SMALL, shape, target="iOS15", **options)
    assert gl.convert(SMALL, shape, **options).program.functions["main"].opset == oldest


def test_the_kv_cache_refuses_buckets_by_name():
    with refused("does not combine with Buckets"):
        gl.convert(TINY, BUCKETS, kv_cache=True)
