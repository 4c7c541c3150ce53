import numpy as np
import pytest
import torch
from support import TINY, error, expected, ids_for, portable, refused

import gptlab as gl
from gptlab import workers
from gptlab.predict.session import last_call


@pytest.fixture(scope="module")
def loaded():
    return portable(gl.convert(TINY, gl.Enumerated([8, 16, 32]), precision="fp32"))


def test_a_prompt_is_padded_to_the_next_length(loaded):
    ids = ids_for(TINY, 9)
    assert last_call(loaded._layout, ids)[1]["input_ids"].shape == (16,)
    assert loaded.logits(ids).shape == (9, 100)
    assert error(loaded, TINY, ids) < 1e-4
    with refused("33 tokens do not fit enumerated 8, 16, 32"):
        loaded.logits(ids_for(TINY, 33))


@pytest.mark.parametrize("ids", [list(range(8)), np.arange(8), np.arange(8, dtype=np.uint8)])
def test_whole_numbers_of_any_type_are_accepted(loaded, ids):
    logits = loaded.predict({"input_ids": ids})["output_logits"]
    np.testing.assert_allclose(logits, expected(TINY, list(range(8))), atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": np.ones(9, np.int32)}, r"shape \[9\].*8, 16, 32"),
        ({"input_ids": np.ones((1, 8), np.int32)}, r"shape \[1, 8\]"),
        ({"input_ids": np.ones(8, np.float32)}, "takes int32, not float32"),
        ({"input_ids": [100] * 8}, "outside the vocabulary"),
        ({"input_ids": [-1] * 8}, "outside the vocabulary"),
        ({"input_ids": [2**40] * 8}, "do not fit int32"),
        ({"ids": [1] * 8}, "exactly these inputs: input_ids"),
        ([1] * 8, "Pass a dict"),
    ],
)
def test_predict_enforces_the_declaration(loaded, inputs, message):
    with refused(message):
        loaded.predict(inputs)


def test_generation_is_greedy_unless_asked(loaded):
    ids = [1, 2, 3]
    new = loaded.generate(ids, 10)
    assert new == expected(TINY, ids + new).argmax(-1)[2:-1].tolist()
    assert loaded.generate(ids, 10, temperature=5) == loaded.generate(ids, 10, temperature=5) != new
    with refused("do not fit"):
        loaded.generate(ids, 31)
    with refused("at least one token"):
        loaded.generate([], 1)


def test_a_call_uses_the_threads_that_the_user_gave_torch(monkeypatch):
    seen, layer_norm = [], torch.layer_norm
    loaded = gl.load(gl.convert(TINY, gl.Static(8)), "portable")
    monkeypatch.setattr(
        torch, "layer_norm", lambda *a: seen.append(torch.get_num_threads()) or layer_norm(*a)
    )
    before = torch.get_num_threads()
    torch.set_num_threads(workers.THREADS + 1)
    try:
        loaded.logits([1, 2])
        assert set(seen) == {workers.THREADS + 1}
    finally:
        torch.set_num_threads(before)
