"""A `.pte` with a KV cache or int8 weights, under gptlab and under ExecuTorch's own LLM runner."""

import numpy as np
import pytest
import torch
from android_support import CACHED, android_extra, matrices_in, stock_runner  # noqa: F401
from support import FAMILIES, checkpoint, error, expected, ids_for, refused, slow
from tokenizer_support import edit_json, speaking

import gptlab as gl
from gptlab.formats import open_package

# The embedding is most of it, and every matrix is large enough to compress.
TIED = gl.GPT2(48, 1, 2, 64, vocab_size=20_000, n_positions=32, initializer_range=0.2)
WINDOWED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
UNLIKE = ("gpt2", "qwen2", "gemma3_text")  # learned positions, no prefill, and a window
LETTERS = [chr(code) for code in range(ord("!"), ord("z") + 1)]  # one for each of 90 tokens


@pytest.fixture
def int8():
    return gl.convert(TIED, gl.Static(32), weights="int8", **CACHED)


def with_letters(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    letters = Tokenizer(models.BPE({letter: i for i, letter in enumerate(LETTERS)}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    letters.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)


@pytest.mark.thorough
@pytest.mark.parametrize("family", [each if each in UNLIKE else slow(each) for each in FAMILIES])
def test_the_stock_runner_gives_transformers_tokens(family, tmp_path):
    config = {"gemma3_text": WINDOWED, "lfm2": {}}.get(family, {"num_hidden_layers": 1})
    model = checkpoint(tmp_path, family, tie_word_embeddings=False, **config)
    with_letters(tmp_path)
    options = {"prefill": None if family == "qwen2" else 4}
    options["logits"] = "last" if family == "llama" else "all"
    package = gl.convert(model, gl.Static(24), format="executorch", kv_cache=True, **options)
    folder = package.export(tmp_path / "android")
    assert f'"{package.path.name}"' in (folder / "LanguageModel.kt").read_text()
    prompt = "Three-chunks!"
    ids = [LETTERS.index(letter) for letter in prompt]
    seen = torch.ones(1, len(ids))  # or generate would hide any id that is the pad token's
    greedy = {"max_new_tokens": 10, "do_sample": False}
    whole = model.reference().generate(torch.tensor([ids]), attention_mask=seen, **greedy)
    new = whole[0, len(ids) :].tolist()
    assert len(set(new)) > 2
    assert stock_runner(folder, prompt, 10) == [LETTERS[i] for i in new]

    loaded, full = gl.load(package), ids_for(model, 24)
    for each in (full, full[:9] + ids, full[:2], ids):  # rewinding, and starting again
        assert error(loaded, model, each) < 1e-4
    assert loaded.generate(ids, len(new)) == new


@pytest.mark.thorough
def test_a_sentencepiece_model_speaks_after_its_start_token_and_stops(tmp_path):
    model = speaking(tmp_path / "model", "llama", num_hidden_layers=1)
    tokenizer = model.tokenizer()
    ids = tokenizer.encode("Once upon a time")
    new = gl.load(gl.convert(model, gl.Static(48), precision="fp32")).generate(ids, 6)
    edit_json(tmp_path / "model/generation_config.json", eos_token_id=[2, new[-1]])
    package = gl.convert(model, gl.Static(48), format="executorch", kv_cache=True)
    folder = package.export(tmp_path / "android")
    assert "- Text with a space at the start" in (folder / "README.md").read_text()
    assert 'START = "<s>"' in (folder / "LanguageModel.kt").read_text()
    written = tokenizer.decode([ids[-1], *new]).removeprefix(tokenizer.decode(ids[-1:]))
    assert "".join(stock_runner(folder, "<s>Once upon a time")) == written


def test_int8_is_verified_planned_and_scored(int8):
    (run,) = gl.measure(int8).runs
    assert run.error is None and 0 < run.kl_divergence < 0.01
    plan, guess = gl.plan(int8), gl.estimate(TIED, gl.Static(32), weights="int8", **CACHED)
    assert plan.state_bytes == guess.state_bytes == 2 * 32 * 48 * 4
    assert 0.8 * plan.total_bytes < guess.total_bytes <= plan.total_bytes
    assert gl.check(guess, 48).low_mb <= gl.check(int8, 48).low_mb
    assert gl.quality(TIED, int8).top1_agreement > 0.8


def test_a_tied_embedding_is_stored_once_and_held_twice(int8):
    plan = gl.plan(int8)
    assert plan.weight_bytes == int8.path.stat().st_size < 1.5 * TIED.parameters
    assert plan.expanded_weight_bytes - plan.weight_bytes == pytest.approx(20_000 * 52, rel=0.03)


@pytest.mark.thorough
def test_each_bucket_is_a_method_with_an_arena_of_its_own():
    model = gl.GPT2(128, 1, 2, vocab_size=8000, n_positions=32)
    options = {"format": "executorch", "logits": "last"}
    package = gl.convert(model, gl.Buckets([4, 8]), **options)
    (run,) = gl.measure(package).runs
    assert (run.shape, run.error) == ("buckets 4, 8", None)
    each = [gl.plan(package, function=name) for name in ("length_4", "forward")]
    plan = gl.plan(package)
    assert plan.peak_bytes == sum(one.peak_bytes for one in each)
    assert plan.peak_bytes == gl.estimate(model, gl.Buckets([4, 8]), **options).peak_bytes
    # On Android, the methods share their packed weights.
    assert plan.expanded_weight_bytes == each[0].expanded_weight_bytes


def test_wrong_weights_fail_at_int8(int8, tmp_path):
    assert "differs from PyTorch" in gl.measure(int8, model=TIED.replace(seed=1)).runs[0].error
    data = bytearray(int8.path.read_bytes())
    start = data.index(matrices_in(int8.path)["layer_0_output_weight"])
    data[start : start + 48] = bytes(48)  # a single row
    (tmp_path / "a.pte").write_bytes(data)
    assert "differs from PyTorch" in gl.measure(tmp_path / "a.pte", model=TIED).runs[0].error


@pytest.mark.thorough
def test_int8_without_a_cache(tmp_path):
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "final_logit_softcapping": 3.0}
    model = checkpoint(tmp_path, "gemma3_text", **sizes)
    (run,) = gl.compare(model, [gl.Range(1, 16)], format="executorch", weights="int8").runs
    assert run.error is None and run.max_logit_error > 1e-4
    assert run.package_bytes < 4 * model.parameters + 50_000


def test_predict_takes_the_runners_inputs(int8):
    loaded, ids = gl.load(int8), ids_for(TIED, 8)
    assert list(open_package(int8.path).layout.functions) == ["forward"]
    loaded.predict({"input_ids": [ids[:5]], "position": [0]})
    last = loaded.predict({"input_ids": [ids[5:]], "position": [5]})["output_logits"]
    assert np.abs(last - expected(TIED, ids)[-1]).max() < 0.2
    with refused("position"):
        loaded.predict({"input_ids": [ids], "position": [25]})


@pytest.mark.thorough
def test_advice_for_android():
    advice = gl.advise(TIED, 24, 32, format="executorch")
    assert advice.best.request.options.weights == "int8"
    assert advice.table()["weights"].tolist() == ["int8"]  # its width is not for 4 bits
    words = f"{advice!r} {advice.basis}"
    assert "executorch" in words and not any(w in words for w in ("iOS", "Core ML", "Neural"))
    least = gl.advise(TIED, 48, 32, format="executorch", app_mb=47.99).least_budget_mb
    assert gl.advise(TIED, least, 32, format="executorch", app_mb=47.99).choice


def test_a_remedy_suits_android():
    found = gl.check(gl.estimate(TIED, gl.Static(32), format="executorch", logits="last"), 3)
    assert found.verdict == "does not fit"
    assert 'weights="int8"' in found.reason and "iOS" not in found.reason


@pytest.mark.parametrize("weights", ["mixed", "int8-block", "palette4"])
def test_other_weights_are_refused(weights):
    with refused(f'no weights="{weights}": drop it, or use format="coreml"'):
        gl.convert(TIED, gl.Static(8), format="executorch", weights=weights)


def test_what_is_not_for_android_is_refused():
    with refused("no target"):
        gl.advise(TIED, 48, 8, "iOS18", format="executorch")
    with refused("A lexicon needs Core ML"):
        gl.advise(TIED, 48, 8, format="executorch", lexicon=gl.Lexicon("so so"))
    with refused("format"):
        gl.advise(TIED, 48, 8, format="torchscript")
    with refused('no graph="traced"'):
        gl.convert(TIED, gl.Static(8), format="executorch", graph="traced")
    inputs = [gl.InputSpec("x", (1, 4))]
    with refused("only on a language model"):
        gl.convert(torch.nn.Linear(4, 2), inputs=inputs, format="executorch", weights="int8")
