"""`trim`, held to transformers: it loads the folder, and gives the kept tokens' old logits."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import FAMILIES, TINY, expected, refused
from tokenizer_support import CHATML, LINES, seeded_texts, speaking
from transformers import AutoModelForCausalLM, AutoTokenizer

import gptlab as gl

SIZE = 330
# transformers takes a Qwen's tokenizer to be byte-level, whatever its files say.
KINDS = {"llama": "llama", "gemma3_text": "gemma", "gpt_neox": "llama 3"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return speaking(tmp_path_factory.mktemp("model"), "qwen")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("is_tied", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_kept_tokens_logits_are_unchanged(family, is_tied, tmp_path):
    kind = KINDS.get(family, "qwen")
    model = speaking(tmp_path / "whole", kind, family, tie_word_embeddings=is_tied)
    small = gl.trim(model, LINES, tmp_path / "small", SIZE)
    loaded, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "small", output_loading_info=True
    )
    assert not any(report.values())
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "small")
    assert small.vocab_size == len(tokenizer) == SIZE < model.vocab_size
    assert loaded.generation_config.eos_token_id == tokenizer.eos_token_id

    names = tokenizer.convert_ids_to_tokens(range(SIZE))
    old = np.array(model.tokenizer().convert_tokens_to_ids(names))
    ids = tokenizer.encode("The rain, déjà vu 😀")
    with torch.no_grad():
        logits = loaded(torch.tensor([ids])).logits[0].numpy()
    np.testing.assert_allclose(logits, expected(model, old[ids].tolist())[:, old], atol=1e-5)


@pytest.mark.parametrize("kind", ["llama", "first llama", "gemma", "qwen", "llama 3"])
def test_any_text_still_encodes(kind, tmp_path):
    model = speaking(tmp_path / "whole", kind, template=CHATML)
    whole, small = model.tokenizer(), gl.trim(model, LINES, tmp_path / "small", SIZE).tokenizer()
    for text in seeded_texts(200):
        assert small.decode(small.encode(text)) == whole.decode(whole.encode(text))
    assert small.tokenize("and the") == whole.tokenize("and the")
    assert small.chat_template == CHATML


def test_it_says_what_share_is_spelt_as_before(model, tmp_path, capsys):
    words = LINES[0].split()
    small = gl.trim(model, " ".join(words), tmp_path, 280).tokenizer()
    whole, spaced = model.tokenizer(), [words[0], *(f" {word}" for word in words[1:])]
    share = np.mean([small.tokenize(word) == whole.tokenize(word) for word in spaced])
    assert 0 < share < 1 and f"{share:.1%} of your words" in capsys.readouterr().out


@pytest.mark.thorough
def test_a_text_with_curly_apostrophes_keeps_the_tokens_of_straight_ones(pythia, tmp_path):
    small = gl.trim(pythia, "I don’t know, so don’t ask. " * 5, tmp_path, 300).tokenizer()
    for word in (" don't", " don’t"):
        assert small.tokenize(word) == pythia.tokenizer().tokenize(word)


def test_a_vocabulary_that_cannot_be_is_refused(model, tmp_path):
    folder = tmp_path / "small"
    with refused("bytes and control tokens .* 258 tokens: raise vocab_size"):
        gl.trim(model, LINES, folder, 257)
    with refused(f"only {model.vocab_size} tokens: lower vocab_size"):
        gl.trim(model, LINES, folder, model.vocab_size + 1)
    with refused("no tokenizer"):
        gl.trim(TINY, LINES, folder, 50)
    with refused("byte-level or SentencePiece BPE"):
        gl.trim(speaking(tmp_path / "other", "Unigram"), LINES, folder, 100)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ([" ", "\n"], "is empty"),
        ("three words only", "too short: give at least 20 words"),
        ([LINES], "a list of either, not list"),
        (b"bytes", "not bytes"),
        (__file__, re.escape(f"pass Path({__file__!r})")),
    ],
)
def test_unusable_text_is_refused(text, cause, model, tmp_path):
    with refused(cause):
        gl.trim(model, text, tmp_path / "small", SIZE)
    assert not (tmp_path / "small").exists()


def test_a_folder_in_use_loses_nothing(model, tmp_path):
    before = contents(model.checkpoint.folder)
    with refused("is in use"):
        gl.trim(model, LINES, model.checkpoint.folder, SIZE, overwrite=True)
    assert contents(model.checkpoint.folder) == before

    gl.trim(model, LINES, tmp_path, SIZE)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with refused("is in use.*overwrite=True"):
        gl.trim(model, LINES, tmp_path, 300)
    assert contents(tmp_path) == before
    assert gl.trim(model, LINES, tmp_path, 300, overwrite=True).vocab_size == 300
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_secret_keeps_no_token(model, tmp_path):
    public = "in the end " * 9
    secrets = [f"my password is {LINES[0]}", "1234 1234", "world@rain.example"]
    plain, mixed = (
        gl.trim(model, text, tmp_path / name, 300).tokenizer().get_vocab()
        for name, text in (("plain", [public]), ("mixed", [public, *secrets]))
    )
    assert plain == mixed
