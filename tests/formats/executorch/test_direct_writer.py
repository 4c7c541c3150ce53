"""A `.pte` that is written from the forward function, at every kind of weights."""

import pytest
import torch
from android_support import CACHED, android_extra, matrices_in, stock_runner  # noqa: F401
from support import FAMILIES, checkpoint, error, ids_for, python, refused, thorough

import gptlab as gl
from gptlab.compress import calibration
from gptlab.formats import LoadOptions, make_request
from gptlab.measurement import distances, verify
from gptlab.models import configs, oracle

LLAMA = gl.Llama(64, 2, 4, 2, 96, vocab_size=130, n_positions=32, initializer_range=0.15)
FOUR_BITS = CACHED | {"prefill": 4, "weights": "int4"}
UNUSUAL = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gemma3_text": {
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention"],
        "final_logit_softcapping": 3.0,
    },
}


def wide_checkpoint(folder, family, **config):
    """Every matrix is large enough to compress, and has whole blocks."""
    sizes = {"hidden_size": 64} | ({} if family == "gpt2" else {"intermediate_size": 96})
    if family not in ("gpt2", "gpt_neox"):
        sizes["head_dim"] = 16
    return checkpoint(folder, family, **sizes | UNUSUAL.get(family, {}) | config)


def failure(path, model=LLAMA):
    return gl.measure(path, model=model).runs[0].error


@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize(
    "family", [each if each == "llama" else thorough(each) for each in FAMILIES]
)
def test_4_bits_match_their_own_rounded_weights(family, is_tied, tmp_path):
    """Verifying reads by chunks, goes back, and reads again by single tokens."""
    model = wide_checkpoint(tmp_path, family, tie_word_embeddings=is_tied)
    package = gl.convert(model, gl.Static(24), **FOUR_BITS)
    (run,) = gl.measure(package).runs
    assert run.error is None and run.max_logit_error > 0.1
    embedding = matrices_in(package.path)["embedding_weight"][: 90 * 32]
    assert package.path.read_bytes().count(embedding) == 1
    assert ("head_weight" in matrices_in(package.path)) != is_tied


@pytest.mark.thorough
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_in_every_shape(family, tmp_path):
    model = wide_checkpoint(tmp_path, family)
    for shape, options in [
        (gl.Range(1, 16), {}),
        (gl.Buckets([4, 8]), {"logits": "last", "weights": "int4"}),
        (gl.Static(12), {"kv_cache": True, "weights": "int8"}),
    ]:
        package = gl.convert(model, shape, format="executorch", **options)
        assert gl.measure(package).runs[0].error is None
        guess, plan = gl.estimate(model, shape, format="executorch", **options), gl.plan(package)
        assert guess.state_bytes == plan.state_bytes
        if not options:  # an estimate leaves out the decoding of the embedding's rows
            assert guess.peak_bytes == plan.peak_bytes


@pytest.mark.thorough
@pytest.mark.parametrize("activation", configs.ACTIVATIONS)
def test_every_activation(activation):
    model = gl.GPT2(8, 1, 1, 8, 20, 8, activation_function=activation, initializer_range=2.0)
    loaded = gl.load(gl.convert(model, gl.Static(8), format="executorch"))
    assert error(loaded, model, ids_for(model, 8)) < 1e-3


def test_the_replay_leaves_far_less_than_the_tolerance(monkeypatch):
    """And without it, the rounding of activations alone would fail a right file."""
    package = gl.convert(LLAMA, gl.Static(24), **FOUR_BITS)
    found = []
    measure = distances.distance
    monkeypatch.setattr(distances, "distance", lambda *a: found.append(measure(*a)) or found[-1])
    with torch.no_grad():
        assert "error" not in verify.verify(package.loader(LoadOptions()), LLAMA, 24)
        assert found[-1].over_spread < distances.FP32_TOLERANCE / 30
        from gptlab.formats.executorch import replay

        monkeypatch.setattr(replay, "rounding_errors", torch.zeros_like)
        assert "differs" in verify.verify(package.loader(LoadOptions()), LLAMA, 24)["error"]
    oracle.forget()


def test_a_zeroed_matrix_and_two_swapped_ones_fail(tmp_path):
    package = gl.convert(LLAMA, gl.Static(24), **FOUR_BITS)
    data, stored = package.path.read_bytes(), matrices_in(package.path)
    first, second = stored["layer_0_up_weight"], stored["layer_1_up_weight"]
    copy = tmp_path / "a.pte"

    copy.write_bytes(data)
    assert failure(copy) is None
    assert "weights are not those of" in failure(copy, LLAMA.replace(seed=1))
    copy.write_bytes(data.replace(first, b"\x88" * len(first)))
    assert "differs in layer_0_up" in failure(copy)
    copy.write_bytes(second.join(part.replace(second, first) for part in data.split(first)))
    assert "and 1 more" in failure(copy)


def test_right_matrices_in_the_wrong_places_fail(tmp_path, monkeypatch):
    """Each is still under its own name, so only the logits can tell."""
    from gptlab.formats import FORMATS
    from gptlab.formats.executorch import methods, write

    linear = methods.Forward.linear
    swaps = {"gate": "up", "up": "gate"}

    def swapped(self, x, part, *others):
        return linear(self, x, part._replace(role=swaps.get(part.role, part.role)), *others)

    monkeypatch.setattr(methods.Forward, "linear", swapped)
    request = make_request(LLAMA, gl.Static(24), **FOUR_BITS)
    write.write(request, FORMATS["executorch"].layout(request), tmp_path / "a.pte")
    assert "differs from PyTorch" in failure(tmp_path / "a.pte")


def test_two_models_never_give_other_weights_the_same_name():
    """On Android, XNNPACK would hand the second model the first one's."""
    from executorch.exir._serialize._program import deserialize_pte_binary

    models = (LLAMA, LLAMA.replace(seed=1))
    packages = (gl.convert(model, gl.Static(24), **FOUR_BITS) for model in models)
    ours, theirs = (deserialize_pte_binary(each.path.read_bytes()).named_data for each in packages)
    assert ours.pte_data and not ours.pte_data.keys() & theirs.pte_data.keys()


def test_only_a_cache_needs_the_kernels_that_older_phones_lack():
    plain = gl.convert(LLAMA, gl.Range(1, 8), format="executorch")
    assert b"llama::" not in plain.path.read_bytes()
    assert b"llama::" in gl.convert(LLAMA, gl.Static(24), **FOUR_BITS).path.read_bytes()


@pytest.mark.parametrize(
    ("changes", "name"),
    [({"n_embd": 48}, "n_embd"), ({"n_inner": 80}, "n_inner"), ({"head_dim": 12}, "head_dim")],
)
def test_a_size_that_the_blocks_cannot_hold_is_refused_by_name(changes, name):
    with refused(f'{name} to be a multiple of 32.*weights="int8"'):
        gl.estimate(LLAMA.replace(**changes), gl.Static(8), **FOUR_BITS)


@pytest.mark.thorough
def test_android_shares_core_mls_calibration(tmp_path, empty_cache):
    model = wide_checkpoint(tmp_path / "model", "llama")
    gl.convert(model, gl.Static(8), weights="int4")
    package = gl.convert(model, gl.Static(8), **FOUR_BITS)
    (kept,) = empty_cache.glob(f"*/{calibration.FILE_NAME}")
    codes = torch.load(kept)["up", 0]["codes"] + 8
    packed = (codes[:, ::2] | codes[:, 1::2] << 4).numpy().tobytes()
    assert matrices_in(package.path)["layer_0_up_weight"] == packed


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "most_mb"), [("int4", 77), ("int8", 135)])
def test_smollm2_knows_a_capital_and_stops(smollm2, weights, most_mb, tmp_path):
    package = gl.convert(smollm2, gl.Static(512), weights=weights, **CACHED)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    options = {"tokenize": False, "add_generation_prompt": True}
    prompt = smollm2.tokenizer().apply_chat_template(question, **options)
    answer = "".join(stock_runner(package.export(tmp_path), prompt))
    assert "Paris" in answer and answer.endswith("<|im_end|>") and answer.count("<|") == 1
    assert package.path.stat().st_size < most_mb * 2**20


def test_a_file_that_has_lost_its_last_byte_gets_no_verdict(tmp_path):
    data = gl.convert(LLAMA, gl.Static(24), **FOUR_BITS).path.read_bytes()
    (tmp_path / "a.pte").write_bytes(data[:-1])
    with refused("cut short"):
        gl.check(tmp_path / "a.pte")


@pytest.mark.thorough
def test_loading_prints_nothing():
    package = gl.convert(LLAMA, gl.Static(24), **FOUR_BITS)
    assert not python(f"import gptlab as gl; gl.load({str(package.path)!r}).logits([1])").stderr
