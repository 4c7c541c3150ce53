"""Checkpoints as training tools leave them: each tensor is used, harmless, or refused by name."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import checkpoint, error, expected, ids_for, portable, refused
from tokenizer_support import edit_json

import gptlab as gl

QUERY = "model.layers.0.self_attn.q_proj"


def rewritten(folder, change, family="llama"):
    """The original's logits, and the model once `change` has made new tensors of its own."""
    original = checkpoint(folder, family)
    logits = expected(original, ids_for(original, 8))
    tensors = load_file(folder / "model.safetensors")
    save_file(change(tensors), folder / "model.safetensors", {"format": "pt"})
    return logits, gl.from_pretrained(folder)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({f"{QUERY}.bias": (32,)}, f"{QUERY}.bias.*attention_bias"),
        ({"lm_head.bias": (90,)}, "lm_head.bias"),
        ({"model.layers.2.mlp.up_proj.weight": (48, 32)}, "layers.2.mlp.up_proj.*belong together"),
        ({"model.layers.0.self_attn.q_norm.weight": (8,)}, "q_norm"),
        ({f"{QUERY}.weight_scale": (32,)}, "weight_scale.*quantised"),
        ({f"{QUERY}.scales": (32, 1), f"{QUERY}.biases": (32, 1)}, "quantised"),
        ({f"{QUERY}.lora_A.default.weight": (2, 32)}, "LoRA.*merge"),
    ],
)
def test_a_tensor_that_would_be_dropped_is_refused_by_name(extra, message, tmp_path):
    added = {name: torch.ones(shape) for name, shape in extra.items()}
    _, model = rewritten(tmp_path, lambda tensors: tensors | added)
    with refused(message):
        gl.convert(model, gl.Static(8))
    with refused(message):
        model.reference()


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint32, torch.float8_e4m3fn])
def test_quantised_weights_are_refused_with_no_word_in_the_config(dtype, tmp_path):
    name = f"{QUERY}.weight"
    _, model = rewritten(tmp_path, lambda tensors: tensors | {name: tensors[name].to(dtype)})
    with refused(f"{name} as {dtype}.*quantised"):
        gl.convert(model, gl.Static(8))


def test_mlxs_config_is_refused_as_quantised(tmp_path):
    checkpoint(tmp_path, "llama")
    edit_json(tmp_path / "config.json", quantization={"group_size": 64, "bits": 4})
    with refused("quantised"):
        gl.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("family", "rename", "extra"),
    [
        ("llama", "_orig_mod.{}".format, "model.layers.0.self_attn.rotary_emb.inv_freq"),
        ("gpt2", "module._orig_mod.{}".format, "transformer.h.0.attn.masked_bias"),
        ("gpt_neox", "_orig_mod.{}".format, "gpt_neox.layers.0.attention.bias"),
        (
            "qwen2",
            lambda name: name.replace(".mlp", "._checkpoint_wrapped_module.mlp"),
            "v_head.summary.bias",
        ),
    ],
)
def test_wrapped_names_and_harmless_tensors_are_read(family, rename, extra, tmp_path):
    def change(tensors):
        return {rename(name): tensor for name, tensor in (tensors | {extra: torch.ones(4)}).items()}

    logits, model = rewritten(tmp_path, change, family)
    ids = ids_for(model, 8)
    assert (expected(model, ids) == logits).all()
    assert error(portable(gl.convert(model, gl.Static(8))), model, ids) < 0.05


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("adapter_config.json", "LoRA adapter: merge it"),
        ("checkpoint-500/config.json", "name one of the checkpoint folders"),
        ("zero_to_fp32.py", "DeepSpeed"),
        ("pytorch_model_fsdp_0/__0_0.distcp", "FSDP"),
        ("model-q4.gguf", "GGUF"),
        ("ckpt.pt", "save_pretrained"),
    ],
)
@pytest.mark.parametrize("has_config", [False, True])
def test_a_folder_is_named_for_what_it_is(name, message, has_config, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    if has_config:
        (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with refused(message):
        gl.from_pretrained(tmp_path)


def test_a_key_of_rope_that_transformers_ignores_is_ignored(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
    plain = checkpoint(tmp_path, "llama", rope_parameters=yarn | {"rope_theta": 1e4})
    edit_json(tmp_path / "config.json", rope_parameters=yarn | {"finetuned": True})
    model = gl.from_pretrained(tmp_path)
    assert model.decoder == plain.decoder
    assert error(portable(gl.convert(model, gl.Static(32))), model, ids_for(model, 32)) < 0.05


@pytest.mark.parametrize(
    ("config", "windowed"),
    [
        ({"model_type": "gemma3_text", "sliding_window_pattern": 3}, (0, 1, 3, 4, 6, 7)),
        ({"model_type": "gemma3_text"}, (0, 1, 2, 3, 4, 6, 7)),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 2}, range(2, 8)),
    ],
)
def test_more_layers_continue_the_pattern_of_windows(config, windowed, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 4}))
    model = gl.from_pretrained(tmp_path / "config.json")
    assert model.replace(n_layer=8).windowed_layers == tuple(windowed)
    assert model.replace(n_layer=2).windowed_layers == tuple(n for n in windowed if n < 2)


@pytest.mark.parametrize("name", ["n_layer", "head_dim", "n_embd", "n_inner"])
def test_an_absurd_size_is_refused_at_once(name):
    with refused(f"{name} must be at most"):
        gl.estimate(gl.Llama(**{name: 10**9}), gl.Static(8))
