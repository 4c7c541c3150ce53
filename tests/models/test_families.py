"""Each family against transformers, from checkpoints that transformers alone wrote."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from support import (
    EFFORT,
    FAMILIES,
    TINY_LLAMA,
    checkpoint,
    error,
    expected,
    ids_for,
    portable,
    refused,
    seeded,
    thorough,
)

import gptlab as gl
from gptlab.models.configs import ACTIVATIONS

OLD = {"original_max_position_embeddings": 16}
ROPES = [
    {"rope_type": "default", "rope_theta": 50.0},
    {"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0},
    {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, **OLD},
    {"rope_type": "proportional", "rope_theta": 100.0, "partial_rotary_factor": 0.5},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **OLD},
]
ropes = st.sampled_from(ROPES).map(lambda rope: {"rope_theta": 500.0} | rope)
LLAMA_LIKE = {
    "num_key_value_heads": st.sampled_from([1, 2, 4]),
    "head_dim": st.sampled_from([8, 12]),
    "rms_norm_eps": st.sampled_from([1e-6, 0.01]),
    "tie_word_embeddings": st.booleans(),
    "rope_parameters": ropes,
}
QWEN = LLAMA_LIKE | {
    "use_sliding_window": st.booleans(),
    "sliding_window": st.integers(2, 6),
    "max_window_layers": st.integers(0, 1),
}
CONFIGS = {
    "gpt2": {
        "scale_attn_by_inverse_layer_idx": st.booleans(),
        "tie_word_embeddings": st.booleans(),
    },
    "llama": LLAMA_LIKE | {"attention_bias": st.booleans(), "mlp_bias": st.booleans()},
    "qwen2": QWEN,
    "qwen3": QWEN | {"attention_bias": st.booleans()},
    "gemma3_text": LLAMA_LIKE
    | {
        "rope_parameters": st.fixed_dictionaries(
            {"full_attention": ropes, "sliding_attention": ropes}
        ),
        "layer_types": st.permutations(["full_attention", "sliding_attention"]),
        "sliding_window": st.integers(2, 6),
        "query_pre_attn_scalar": st.integers(4, 20),
        "final_logit_softcapping": st.sampled_from([None, 2.0]),
        "attention_bias": st.booleans(),
    },
    "gpt_neox": {
        "rope_parameters": ropes,
        "rotary_pct": st.sampled_from([0.25, 0.5, 1.0]),
        "use_parallel_residual": st.booleans(),
        "attention_bias": st.booleans(),
        "tie_word_embeddings": st.booleans(),
    },
}
WINDOW = {"use_sliding_window": True, "sliding_window": 3}
DENSE = {"model_type": "granitemoehybrid", "num_local_experts": 0}
LINEAR = {"rope_parameters": ROPES[1]}
NOT_USUAL = {"rms_norm_eps": 0.05, "head_dim": 12, "hidden_act": "gelu", "num_key_value_heads": 1}
# Each of these differs from a default, and from the other case of its family.
UNUSUAL = [
    ("mistral", NOT_USUAL | LINEAR | {"tie_word_embeddings": True}),
    ("mistral", {"sliding_window": None}),
    ("phi3", NOT_USUAL | {"sliding_window": 3, "tie_word_embeddings": True}),
    ("phi3", {"rope_parameters": ROPES[0] | {"partial_rotary_factor": 0.5}}),
    ("olmo2", NOT_USUAL | LINEAR | {"attention_bias": True, "tie_word_embeddings": True}),
    (
        "smollm3",
        NOT_USUAL
        | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}
        | {"num_hidden_layers": 3, "no_rope_layers": [0, 1, 0], "rope_parameters": ROPES[2]}
        | WINDOW,
    ),
    ("smollm3", {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}),
    (
        "granitemoehybrid",
        NOT_USUAL | LINEAR | {"attention_bias": True, "tie_word_embeddings": True},
    ),
    ("granitemoehybrid", {"position_embedding_type": "nope", "attention_bias": True}),
    (
        "lfm2",
        LINEAR
        | {"conv_bias": True, "conv_L_cache": 5, "num_key_value_heads": 1, "norm_eps": 0.05}
        | {"num_hidden_layers": 4, "full_attn_idxs": [0, 2], "tie_word_embeddings": False}
        | {"block_auto_adjust_ff_dim": True, "block_multiple_of": 16}
        | {"block_ffn_dim_multiplier": 1.3, "hidden_act": "relu"},
    ),
    ("lfm2", {"conv_L_cache": 2, "num_key_value_heads": 4, "full_attn_idxs": []}),
]


@pytest.mark.thorough
@pytest.mark.parametrize("family", CONFIGS)
@settings(seeded, max_examples=3 * EFFORT, deadline=None)
@given(data=st.data())
def test_each_family_matches_under_each_shape_and_through_the_cache(family, tmp_path_factory, data):
    config = data.draw(st.fixed_dictionaries(CONFIGS[family]))
    model = checkpoint(tmp_path_factory.mktemp(family), family, **config)
    assert model.parameters == model.reference().num_parameters()
    longest, chunk = data.draw(st.integers(12, 24)), data.draw(st.integers(2, 9))
    exact = {"precision": "fp32"}
    for shape, options in [
        (gl.Static(longest), {}),
        (gl.Range(1, longest), exact),
        (gl.Enumerated([5, longest]), exact),
        (gl.Buckets([5, longest]), exact),
        (gl.Static(longest), {"kv_cache": True, "prefill": chunk}),
    ]:
        logits = data.draw(st.sampled_from(["all", "last"]))
        loaded = portable(gl.convert(model, shape, logits=logits, **options))
        for length in (3, longest - 1, longest):
            assert error(loaded, model, ids_for(model, length)) < (
                1e-4 if options is exact else 0.03
            )


@pytest.mark.thorough
@pytest.mark.parametrize(("family", "config"), UNUSUAL)
def test_unusual_settings_match_whole_flexible_and_through_a_rewind(family, config, tmp_path):
    model = checkpoint(tmp_path, family, **config)
    assert model.parameters == model.reference().num_parameters()
    ids, other = ids_for(model, 19), ids_for(model, 19, seed=2)
    prompts = (ids, ids[:11] + other[:2], ids[:1] + other[:9], other[:1], other, ids[:5])
    for shape, options, limit in [
        (gl.Static(19), {}, 0.03),
        (gl.Range(1, 19), {"precision": "fp32"}, 1e-4),
        (gl.Enumerated([5, 19]), {"precision": "fp32", "logits": "last"}, 1e-4),
        (gl.Buckets([5, 19]), {"precision": "fp32"}, 1e-4),
        (gl.Static(19), {"kv_cache": True, "prefill": 6, "logits": "last"}, 0.03),
        (gl.Static(19), {"kv_cache": True, "prefill": 6, "format": "executorch"}, 1e-4),
    ]:
        package = gl.convert(model, shape, **options)
        loaded = gl.load(package) if "format" in options else portable(package)
        for prompt in prompts:
            assert error(loaded, model, prompt) < limit
        estimate, plan = gl.estimate(model, shape, **options), gl.plan(package)
        assert estimate.state_bytes == plan.state_bytes
        if "format" not in options:  # a tiny .pte is mostly instructions and padding
            assert estimate.total_bytes == pytest.approx(plan.total_bytes, rel=0.02)


@pytest.mark.parametrize(("family", "config"), UNUSUAL)
def test_random_weights_are_of_the_model_that_the_config_describes(family, config, tmp_path):
    checkpoint(tmp_path, family, **config)
    model = gl.from_pretrained(tmp_path / "config.json")
    model.reference().save_pretrained(tmp_path / "again")
    assert gl.from_pretrained(tmp_path / "again").decoder == model.decoder


def test_lfm2_keeps_its_convolutions_in_the_one_state_and_updates_it_in_place(tmp_path):
    package = gl.convert(checkpoint(tmp_path, "lfm2"), gl.Static(16), kv_cache=True, prefill=4)
    for function in package.program.functions.values():
        assert [state.shape for state in function.states] == [(4, 2, 16, 8)]
        assert len(function.updates_in_place) == len(function.ops_of("slice_update")) == 2


def test_added_layers_repeat_a_familys_pattern(tmp_path):
    lfm2 = checkpoint(tmp_path / "lfm2", "lfm2").replace(checkpoint=None, n_layer=5)
    smol = checkpoint(tmp_path / "smol", "smollm3").replace(checkpoint=None, n_layer=5)
    assert (lfm2.conv_layers, smol.unrotated_layers) == ((0, 2, 4), (1, 3))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_with_its_usual_config(family, tmp_path):
    model = checkpoint(tmp_path, family)
    loaded = portable(gl.convert(model, gl.Static(16), kv_cache=True, prefill=4))
    assert error(loaded, model, ids_for(model, 16)) < 0.03


@pytest.mark.thorough
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation(activation):
    model = gl.Llama(16, 1, 2, vocab_size=50, initializer_range=0.8, hidden_act=activation)
    loaded = portable(gl.convert(model, gl.Static(16), precision="fp32"))
    assert error(loaded, model, ids_for(model, 16)) < 2e-4


@pytest.mark.parametrize(("family", "peak"), [("llama", 60_000), ("gemma3_text", 110_000)])
def test_fp16_is_right_when_the_residual_stream_is_huge(family, peak, tmp_path):
    def add_a_huge_feature(built):
        layer = built.model.layers[0]
        if family == "llama":
            layer.mlp.down_proj.bias[3] = peak
        else:
            layer.post_feedforward_layernorm.weight[3] = peak / 2

    biases = {"mlp_bias": True} if family == "llama" else {}
    model = checkpoint(tmp_path, family, change=add_a_huge_feature, **biases)
    ids = ids_for(model, 64)
    stream = model.reference()(torch.tensor([ids]), output_hidden_states=True).hidden_states[1]
    assert stream.abs().max() > 0.9 * peak
    assert error(portable(gl.convert(model, gl.Static(64))), model, ids) < 0.03


@pytest.mark.parametrize("options", [{}, {"kv_cache": True, "prefill": 8}])
def test_fp16_is_right_when_keys_have_a_huge_bias(options, tmp_path):
    def bias_the_slowest_channel(built):
        attention = built.model.layers[0].self_attn
        attention.k_proj.bias[3], attention.q_proj.bias[3] = 400, 20

    rope = {"rope_type": "default", "rope_theta": 1e6}
    model = checkpoint(tmp_path, "qwen2", change=bias_the_slowest_channel, rope_parameters=rope)
    loaded = portable(gl.convert(model, gl.Static(32), **options))
    assert error(loaded, model, ids_for(model, 32)) < 0.03


@pytest.mark.parametrize("options", [{}, {"kv_cache": True, "prefill": 8}, {"weights": "int8"}])
def test_fp16_is_right_when_logits_share_a_huge_offset(options, tmp_path):
    def raise_every_logit(built):
        built.gpt_neox.final_layer_norm.weight[0] = 0
        built.gpt_neox.final_layer_norm.bias[0] = 512
        built.lm_head.weight[:, 0] = 4

    model = checkpoint(tmp_path, "gpt_neox", change=raise_every_logit)
    package, ids = gl.convert(model, gl.Static(32), **options), ids_for(model, 32)
    assert expected(model, ids).min() > 2000
    assert error(portable(package), model, ids) < 0.1
    assert gl.measure(package, "portable").runs[0].error is None
    estimate = gl.estimate(model, gl.Static(32), **options)
    assert estimate.total_bytes == pytest.approx(gl.plan(package).total_bytes, rel=0.02)


def test_sharded_bf16_and_pickled_checkpoints(tmp_path):
    model = checkpoint(tmp_path / "sharded", "qwen2", torch.bfloat16, shard="10KB")
    shards = sorted((tmp_path / "sharded").glob("*.safetensors"))
    (pickled := tmp_path / "pickled").mkdir()
    (pickled / "config.json").write_text((tmp_path / "sharded/config.json").read_text())
    torch.save(model.reference().state_dict(), pickled / "pytorch_model.bin")
    assert len(shards) > 2
    for each in (model, gl.from_pretrained(pickled)):
        loaded = portable(gl.convert(each, gl.Static(8), precision="fp32"))
        assert error(loaded, model, ids_for(model, 8)) < 1e-4
    shards[1].unlink()
    with refused(f"lacks its shard {shards[1].name}"):
        gl.convert(model, gl.Static(8))


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value != "drop"}
    (folder / "config.json").write_text(json.dumps(kept))
    return gl.from_pretrained(folder)


@pytest.mark.parametrize(
    ("family", "older"),
    [
        ("llama", {"rope_theta": 40, "rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("qwen2", {"rope_theta": 40.0, "layer_types": "drop", "sliding_window": 2}),
        ("gpt_neox", {"rotary_emb_base": 40, "rotary_pct": 0.5}),
        ("phi3", {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}),
        ("phi3", {"rope_theta": 40.0, "partial_rotary_factor": 0.5, "rope_scaling": None}),
        ("smollm3", {"no_rope_layers": "drop", "layer_types": "drop"} | WINDOW),
        ("granitemoehybrid", {"rope_theta": 40, "layer_types": ["attention"] * 2}),
        ("granitemoehybrid", {"layer_types": "drop", "layers_block_type": ["attention"] * 2}),
        (
            "lfm2",
            {"layer_types": "drop", "intermediate_size": 7, "block_ff_dim": 48}
            | {"tie_word_embeddings": False, "tie_embedding": True},
        ),
        (
            "gemma3_text",
            {"rope_theta": 40.0, "rope_local_base_freq": 7.0, "layer_types": "drop"}
            | {"sliding_window_pattern": 2, "sliding_window": 3, "attn_logit_softcapping": 1.5}
            | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
        ),
    ],
)
def test_configs_in_older_spellings(family, older, tmp_path):
    checkpoint(tmp_path, family)
    model = edit_config(tmp_path, rope_parameters="drop", **older)
    loaded = portable(gl.convert(model, gl.Static(16), precision="fp32"))
    assert error(loaded, model, ids_for(model, 16)) < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_a_silent_config_means_what_it_means_to_transformers(family, tmp_path):
    from transformers import AutoConfig

    config = {"model_type": family}
    if family == "granitemoehybrid":  # which is otherwise refused
        config = DENSE | {"layer_types": ["full_attention"] * 32}
    (tmp_path / "config.json").write_text(json.dumps(config))
    silent = gl.from_pretrained(tmp_path / "config.json")
    AutoConfig.for_model(**config).save_pretrained(tmp_path)
    assert silent.decoder == gl.from_pretrained(tmp_path / "config.json").decoder


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mistral", "layer_types": ["full_attention"] * 32}, "layer_types"),
        ({"model_type": "phi3", "rope_scaling": {"type": "yarn", "factor": 2}}, "rope_type"),
        ({"model_type": "phi3", "auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"model_type": "smollm3", "no_rope_layers": [1, 0]}, "no_rope_layers"),
        ({"model_type": "granitemoehybrid"}, "num_local_experts must be 0"),
        (DENSE, "layer_types"),
        (DENSE | {"layer_types": ["attention", "mamba"] * 16}, "layer_types has Mamba layers"),
        ({"model_type": "lfm2", "conv_L_cache": 1}, "conv_width must be at least 2"),
        ({"model_type": "lfm2", "full_attn_idxs": [1], "head_dim": 16}, "head_dim"),
        ({"model_type": "lfm2", "full_attn_idxs": 3}, "full_attn_idxs"),
        (
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2}},
            "rope_type cannot be 'dynamic'",
        ),
        ({"rope_scaling": {"type": "longrope"}}, "rope_type cannot be 'longrope'"),
        ({"rope_scaling": {"type": "linear"}}, "factor of the linear RoPE"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "gpt_neox", "rotary_pct": 0.4}, "38 of a head's 96 channels"),
        ({"hidden_act": "xielu"}, "hidden_act"),
        ({"num_key_value_heads": 3}, "n_kv_head"),
        ({"head_dim": 7}, "whole pairs"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 32}, "layer_types"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(change, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | change))
    with refused(message):
        gl.from_pretrained(tmp_path / "config.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 3}, "lacks the weight layers.2"),
        ({"intermediate_size": 40}, r"is \[48, 32\], but its config calls for \[40, 32\]"),
    ],
)
def test_weights_that_do_not_suit_their_config(change, message, tmp_path):
    checkpoint(tmp_path, "llama")
    with refused(message):
        gl.convert(edit_config(tmp_path, **change), gl.Static(8))


def test_a_fused_tensor_that_does_not_suit_its_config(tmp_path):
    checkpoint(tmp_path, "phi3")
    with refused("but its config calls for"):
        gl.convert(edit_config(tmp_path, num_key_value_heads=1), gl.Static(8))


@pytest.mark.parametrize("is_pickled", [False, thorough(True)])
@pytest.mark.parametrize("is_trained_apart", [True, False])
def test_a_tied_config_with_a_head_of_its_own_is_read_as_transformers_reads_it(
    is_trained_apart, is_pickled, tmp_path
):
    from transformers import AutoModelForCausalLM

    def copy_the_embedding(built):
        built.lm_head.weight.copy_(built.model.embed_tokens.weight)
        built.lm_head.weight[89, :] += is_trained_apart

    saved = checkpoint(tmp_path, "llama", change=copy_the_embedding)
    if is_pickled:
        torch.save(saved.reference().state_dict(), tmp_path / "pytorch_model.bin")
        (tmp_path / "model.safetensors").unlink()
    model = edit_config(tmp_path, tie_word_embeddings=True)
    assert model.tie_word_embeddings != is_trained_apart
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([[1, 2]])).logits[0]
    ours = portable(gl.convert(model, gl.Static(2), precision="fp32")).logits([1, 2])
    assert np.abs(ours - theirs.detach().numpy()).max() < 1e-4


def test_a_tied_pair_kept_under_the_heads_name(tmp_path):
    model = checkpoint(tmp_path, "llama", tie_word_embeddings=True)
    before = expected(model, [1, 2])
    tensors = {
        key: value.clone() for key, value in load_file(tmp_path / "model.safetensors").items()
    }
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    save_file(tensors, tmp_path / "model.safetensors")
    assert np.abs(portable(gl.convert(model, gl.Static(2))).logits([1, 2]) - before).max() < 0.03


@pytest.mark.thorough
@pytest.mark.parametrize("family", FAMILIES[1:])
def test_a_bare_config_gives_random_weights_that_can_be_swept(family, tmp_path):
    checkpoint(tmp_path, family)
    model = gl.from_pretrained(tmp_path / "config.json")
    study = gl.sweep(model, n_layer=[1, 3], shape=gl.Static(8), runtime="portable")
    assert [(run.settings["n_layer"], run.error) for run in study.runs] == [(1, None), (3, None)]
    assert gl.Study.load(study.save(tmp_path / "study.json")).runs == study.runs


@pytest.mark.thorough
@pytest.mark.parametrize("family", FAMILIES[1:])
@pytest.mark.parametrize(
    "runtime", ["torchscript", pytest.param("executorch", marks=pytest.mark.slow)]
)
def test_the_android_formats(family, runtime, tmp_path):
    """With a cache, `test_llm_runner.py` takes each family through ExecuTorch on every run."""
    cap = {"final_logit_softcapping": 2.0, "sliding_window": 3} if family == "gemma3_text" else {}
    model = checkpoint(tmp_path, family, num_hidden_layers=1, **cap)
    (run,) = gl.compare(model, [gl.Range(1, 16)], runtime=runtime).runs
    assert run.error is None and run.max_logit_error < 1e-3


def test_a_llama_prints_as_the_code_that_makes_it():
    model = TINY_LLAMA.replace(rope_parameters={"rope_theta": 50.0})
    assert eval(repr(model), {"Llama": gl.Llama}) == model
    assert not np.array_equal(expected(model, [1]), expected(model.replace(seed=1), [1]))


def test_a_web_address_is_told_from_a_hub_name():
    with refused("as owner/name"):
        gl.from_pretrained("https://example.com/owner/name")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_code_for_a_resized_model_makes_that_model(family, tmp_path):
    resized = checkpoint(tmp_path, family).replace(checkpoint=None, n_layer=3, n_inner=40)
    names = {"gl": gl}
    exec(resized.as_code(), names)
    assert names["model"] == resized
