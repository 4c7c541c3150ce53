"""Prefill, rewinding, and text."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EFFORT, TINY, TINY_LLAMA, error, expected, ids_for, portable, refused, seeded

import gptlab as gl
from gptlab.files import DATA, size_of
from gptlab.predict.session import last_call

MODEL = TINY_LLAMA


def cached(context=30, prefill=8, model=MODEL, **options):
    return gl.convert(model, gl.Static(context), kv_cache=True, prefill=prefill, **options)


@pytest.mark.thorough
@pytest.mark.parametrize("logits", ["all", "last"])
@pytest.mark.parametrize(("context", "prefill"), [(30, 8), (16, 8), (5, 8), (2, 8)])
def test_any_prompt_fits_any_context(context, prefill, logits):
    package, ids = cached(context, prefill, logits=logits), ids_for(MODEL, context)
    wanted = expected(MODEL, ids)
    for loaded in (portable(package), portable(package, function="prefill")):
        for length in range(1, context + 1):
            loaded.reset()
            rows = loaded.logits(ids[:length])
            assert len(rows) == (length if logits == "all" else 1)
            assert np.abs(rows - wanted[length - len(rows) : length]).max() < 0.03


@pytest.mark.parametrize("logits", ["all", "last"])
def test_no_history_changes_an_answer(logits):
    used, fresh = (portable(cached(logits=logits)) for _ in range(2))
    edits = st.tuples(st.integers(0, 30), st.integers(1, 12), st.sampled_from("...gpr"))

    @settings(seeded, max_examples=10 * EFFORT, deadline=None)
    @given(st.lists(edits, min_size=3, max_size=6))
    def check(steps):
        ids = []
        for seed, (keep, add, between) in enumerate(steps):
            ids = (ids[:keep] + ids_for(MODEL, add, seed))[:30]
            fresh.reset()
            np.testing.assert_allclose(used.logits(ids), fresh.logits(ids), atol=0.01)
            if between == "g":
                used.generate(ids[:20], 5)
            elif between == "p":
                used.predict({"input_ids": [7], "position": [0]})
            elif between == "r":
                used.reset()

    check()


def test_only_what_is_new_is_read(monkeypatch):
    loaded, ids, calls = portable(cached(logits="last")), ids_for(MODEL, 24), Counter()
    steps = loaded._runtime.steps

    def counted(function, *arguments):
        calls[function] += 1
        return steps(function, *arguments)

    monkeypatch.setattr(loaded._runtime, "steps", counted)
    for prompt, wanted in [
        (ids, {"prefill": 3}),
        ([*ids, 5], {"main": 1}),
        (ids[:20], {"main": 1}),
        ([*ids[:10], *ids[:7]], {"prefill": 1}),
    ]:
        calls.clear()
        assert error(loaded, MODEL, prompt) < 0.03
        assert calls == wanted


def test_both_functions_share_the_weights_and_one_state():
    both, one = cached(128), cached(128, None)
    functions = both.program.functions
    assert list(functions) == ["main", "prefill"]
    assert functions["main"].states == functions["prefill"].states
    (state,) = functions["main"].states
    assert size_of(both.path / "Data/com.apple.CoreML/weights") == size_of(
        one.path / "Data/com.apple.CoreML/weights"
    )
    plan = gl.plan(both)
    assert plan.function == "prefill" and plan.peak_bytes > gl.plan(one).peak_bytes
    assert plan.state_bytes == 2 * math.prod(state.shape) == 2 * (2 * 2 * 2 * 128 * 16)
    assert gl.plan(one).peak_bytes < plan.state_bytes / 8


def test_the_state_is_updated_in_place():
    loaded = portable(cached())
    loaded.logits([1, 2, 3, 4, 5])
    (state,) = loaded._runtime.states.values()
    address, before = state.data_ptr(), state.clone()
    loaded.generate([1, 2, 3, 4, 5], 3)
    assert state.data_ptr() == address and not state.equal(before)


def test_a_chunk_cannot_be_written_past_the_context():
    with refused("position must be at most 22"):
        portable(cached()).predict({"input_ids": [1] * 8, "position": [23]})


def test_a_trace_follows_the_last_call():
    ids = ids_for(MODEL, 11)
    last = gl.trace(cached(), ids).iloc[-1]
    assert last["max"] == pytest.approx(expected(MODEL, ids)[-1].max(), abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"prefill": 8}, "add kv_cache=True"), ({"kv_cache": True, "prefill": True}, "whole number")],
)
def test_prefill_is_refused_by_name(options, message):
    with refused(message):
        gl.convert(TINY, gl.Static(16), **options)


def test_smollm2_in_fp16_with_prefill(smollm2):
    package = cached(256, 32, smollm2)
    assert size_of(package.path) < 1.02 * 2 * smollm2.parameters
    loaded = portable(package)
    ids = smollm2.tokenizer().encode((DATA / "passage.txt").read_text())[:256]
    assert np.mean(loaded.logits(ids).argmax(-1) == expected(smollm2, ids).argmax(-1)) >= 0.97
    assert gl.complete(smollm2, loaded, "The capital of France is", count=2) == " Paris."
    chat = "<|im_start|>user\nSay hi.<|im_end|>\n<|im_start|>assistant\n"
    assert "<|im_end|>" not in gl.complete(smollm2, package, chat, count=60)


def test_completing_needs_a_tokenizer_and_its_own_package(distilgpt2):
    with refused("no tokenizer"):
        gl.complete(MODEL, cached(), "text")
    with refused("pass the model that it was converted from"):
        gl.complete(distilgpt2, cached(), "text")


def test_padding_repeats_a_real_token():
    layout = gl.convert(MODEL, gl.Static(8)).layout
    assert last_call(layout, [4, 5, 6])[1]["input_ids"].tolist() == [4, 5, 6, 6, 6, 6, 6, 6]
