import json

import numpy as np
import pytest
from support import POST, TINY, expected, refused

import gptlab as gl

CONFIG = {"model_type": "gpt2", "n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 100}


def from_config(tmp_path, config, encoding="utf-8"):
    (tmp_path / "config.json").write_text(json.dumps(config), encoding=encoding)
    return gl.GPT2.from_pretrained(tmp_path / "config.json")


@pytest.mark.parametrize("model", [POST, TINY.replace(n_inner=7, tie_word_embeddings=False)])
def test_the_parameter_count_is_the_references(model):
    assert model.parameters == model.reference().num_parameters()


def test_the_seed_decides_the_weights():
    assert np.array_equal(expected(TINY, [1]), expected(TINY, [1]))
    assert not np.array_equal(expected(TINY, [1]), expected(TINY.replace(seed=1), [1]))


def test_heads_must_divide_the_width():
    with refused("divisible.*try 1, 2, 4, 5"):
        gl.GPT2(n_embd=100, n_head=6)


def test_a_model_too_large_is_refused_from_its_estimate():
    with refused("parameters.*needs about.*this machine has"):
        gl.convert(gl.GPT2(16384, 400, 16), gl.Static(8))


def test_the_size_of_gpt2_xl_is_known_unbuilt(tmp_path):
    model = from_config(tmp_path, {"n_embd": 1600, "n_layer": 48, "n_head": 25})
    assert model.parameters == 1_557_611_200


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "change", [{}, {"model_type": None}, {"model_type": "gpt2-ja"}, {"n_embd": 16.0}]
)
def test_configs_as_people_have_them(tmp_path, change, encoding):
    assert from_config(tmp_path, CONFIG | change, encoding) == gl.GPT2(16, 2, 2, vocab_size=100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "llama"}, "not a GPT2"),
        ({"auto_map": {"AutoModel": "x.Y"}}, "remote code"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"activation_function": "nope"}, "activation_function"),
        ({"n_layer": "two"}, "n_layer must be a whole number"),
    ],
)
def test_configs_that_cannot_be_honoured(tmp_path, change, message):
    with refused(message):
        from_config(tmp_path, CONFIG | change)


def test_a_folder_gives_its_weights(tmp_path):
    saved = TINY.replace(seed=5, activation_function="relu")
    saved.reference().save_pretrained(tmp_path)
    assert np.array_equal(expected(gl.GPT2.from_pretrained(tmp_path), [4]), expected(saved, [4]))


def test_weights_that_a_folder_lacks_are_not_made_up(tmp_path):
    TINY.reference().save_pretrained(tmp_path)
    from_config(tmp_path, CONFIG | {"n_positions": 128})
    with refused("lacks 12 weights"):
        gl.GPT2.from_pretrained(tmp_path).reference()


def test_an_unknown_name_or_no_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with refused("Check the name and the network.*accept its licence and run `hf auth login`"):
        gl.GPT2.from_pretrained("nobody/no-such-model")
