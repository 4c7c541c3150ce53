"""What is said of other families, and a hub's model with no network."""

import json
import os
import socket
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from support import TINY, checkpoint, python, refused, with_tokenizer

import gptlab as gl
from gptlab.models import hub

COMMIT = "a" * 40


def test_another_familys_refusal_has_its_size_from_the_header(tmp_path):
    parameters = checkpoint(tmp_path, "llama", vocab_size=40_000, shard="3MB").parameters
    (tmp_path / "config.json").write_text('{"model_type": "novel"}')
    with refused("'novel', which gptlab cannot convert") as refusal:
        gl.from_pretrained(tmp_path)
    for words in (f"{parameters:,} parameters", "9.8 MB in fp32", "1.4 MB in int4", "planned"):
        assert words in str(refusal.value)
    assert "Mistral" in str(refusal.value) and "LFM2" in str(refusal.value)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model_type", "words"), [("opt", "125,239,296 parameters"), ("novel", "Its size is unknown")]
)
def test_with_no_header_transformers_counts_if_it_can(model_type, words, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    with refused(words):
        gl.from_pretrained(tmp_path / "config.json")


def test_transformers_own_model_is_refused_with_the_line_that_makes_it_a_checkpoint(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    live, package = TINY.reference(), gl.convert(TINY, gl.Static(8))
    for call in (lambda: gl.convert(live, gl.Static(8)), lambda: gl.measure(package, model=live)):
        with refused("save_pretrained") as refusal:
            call()
    names = {"gl": gl, "model": live}
    exec(str(refusal.value).split("`")[1], names)
    assert gl.measure(package, model=names["model"]).runs[0].error is None


def in_the_cache(cache, name, **options):
    """A model as the hub's client leaves it, with no note of which files the hub lacks."""
    repository = cache / f"models--acme--{name}"
    folder = repository / "snapshots" / COMMIT
    model = with_tokenizer(folder, **options)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    (folder / "generation_config.json").unlink()
    return folder, model


USE_EACH = """
import gptlab as gl
from gptlab.text.prompts import passage
for name in ("sharded", "pickled", "untied"):
    model = gl.from_pretrained(f"acme/{name}")
    package = gl.convert(model, gl.Static(16))
    package.export(f"{name}-app")
    assert gl.complete(model, package, "The rain", 3)
    assert gl.trim(model, passage(), f"{name}-trimmed", 300).vocab_size == 300
assert model.tie_word_embeddings and not package.request.model.tie_word_embeddings
try:
    gl.convert(gl.from_pretrained("acme/weightless"), gl.Static(16))
except gl.GptlabError as error:
    print(error)
"""


@pytest.mark.thorough
@pytest.mark.parametrize("is_told", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_cached_model_works_offline_however_it_was_saved(is_told, tmp_path):
    cache = tmp_path / "hub"
    in_the_cache(cache, "sharded", shard="20KB")
    folder, model = in_the_cache(cache, "pickled")
    torch.save(model.reference().state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    folder, _ = in_the_cache(cache, "untied")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    folder, _ = in_the_cache(cache, "weightless")
    (folder / "model.safetensors").unlink()
    with socket.socket() as deaf:  # which has a port, and refuses every call to it
        deaf.bind(("127.0.0.1", 0))
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        settings |= {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": str(int(is_told))}
        printed = python(USE_EACH, cwd=tmp_path, env=os.environ | settings).stdout
    assert "The hub did not give the files of acme/weightless" in printed


def test_a_listing_that_failed_is_asked_for_again(tmp_path, monkeypatch):
    """Otherwise a tokenizer would stay missing after the network came back."""
    folder, _ = in_the_cache(tmp_path, "flaky")
    (folder / "tokenizer.json").unlink()
    answer = SimpleNamespace(siblings=[SimpleNamespace(rfilename="tokenizer.json")])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.model_info", Mock(side_effect=[OSError, answer]))
    monkeypatch.setattr(hub, "time", Mock(monotonic=Mock(side_effect=[0, 1, 61])))
    found = ["tokenizer.json" in hub.names("acme/flaky", COMMIT) for _ in range(3)]
    assert found == [False, False, True]
