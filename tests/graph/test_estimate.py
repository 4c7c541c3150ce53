"""An estimate is the plan of a package that was never converted."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EFFORT, POST, POST_SHAPES, python, seeded

import gptlab as gl
from gptlab.models import LFM2, Gemma3, OLMo2, Qwen2, Qwen3, SmolLM3

TOTALS = ("weight_bytes", "expanded_weight_bytes", "state_bytes", "peak_bytes", "total_bytes")


@st.composite
def models(draw):
    family = draw(st.sampled_from([gl.GPT2, gl.Llama, Qwen2, Qwen3, Gemma3, OLMo2, SmolLM3, LFM2]))
    heads, layers = draw(st.sampled_from([1, 2, 4])), draw(st.integers(1, 5))
    sizes = {
        "n_embd": heads * draw(st.sampled_from([8, 16, 24])),
        "n_layer": layers,
        "n_head": heads,
        "n_inner": draw(st.integers(8, 300)),
        "vocab_size": draw(st.sampled_from([20, 500, 4000])),
        "tie_word_embeddings": draw(st.booleans()),
    }
    if family is not gl.GPT2:
        sizes["n_kv_head"] = draw(st.sampled_from([1, heads]))
    for name in ("windowed_layers", "unrotated_layers", "conv_layers"):
        if name in family.__struct_fields__:
            sizes[name] = tuple(layer for layer in range(layers) if draw(st.booleans()))
    if "windowed_layers" in sizes:
        sizes["sliding_window"] = 4
    if family is Gemma3:
        sizes["final_logit_softcapping"] = draw(st.sampled_from([None, 5.0]))
    return family(**sizes)


@st.composite
def conversions(draw):
    length = draw(st.integers(4, 200))
    shapes = [gl.Static(length), gl.Range(1, length), gl.Enumerated([2, length])]
    shape = draw(st.sampled_from([*shapes, gl.Static(length), gl.Buckets([3, length])]))
    options = {"logits": draw(st.sampled_from(["all", "last"]))}
    options["weights"] = draw(st.sampled_from([None, "int8", "mixed", "int4", "palette4"]))
    if isinstance(shape, gl.Static) and draw(st.booleans()):
        options |= {"kv_cache": True, "prefill": draw(st.sampled_from([None, 4, 32]))}
    else:
        options["precision"] = draw(st.sampled_from(["fp16", "fp32"]))
    return shape, options


@pytest.mark.thorough
@settings(seeded, max_examples=40 * EFFORT, deadline=None)
@given(models(), conversions())
def test_an_estimate_is_within_2_percent_of_the_plan(model, conversion):
    shape, options = conversion
    estimate = gl.estimate(model, shape, **options)
    plan = gl.plan(gl.convert(model, shape, **options))
    for total in TOTALS:
        assert getattr(estimate, total) == pytest.approx(getattr(plan, total), rel=0.02), total


@pytest.mark.thorough
@pytest.mark.parametrize("shape", POST_SHAPES[:2], ids=str)
def test_the_posts_traced_packages_are_estimated_too(shape):
    estimate = gl.estimate(POST, shape, graph="traced")
    plan = gl.plan(gl.convert(POST, shape, graph="traced"))
    assert estimate.total_bytes == pytest.approx(plan.total_bytes, rel=0.02)


@pytest.mark.thorough
def test_no_weights_and_no_heavy_library_are_needed(empty_cache):
    python(
        "import sys, gptlab as gl\n"
        "model = gl.Llama(8192, 10**6, 64, 8, vocab_size=10**6, n_positions=10**6)\n"
        "found = gl.check(gl.estimate(model, gl.Static(10**6), kv_cache=True, prefill=32))\n"
        "assert found.verdict == 'does not fit'\n"
        "assert not {'torch', 'coremltools', 'transformers'} & set(sys.modules)"
    )
    assert not empty_cache.exists()
