"""The tokenizer in an exported folder gives transformers' ids, or the export says why not."""

import json
from importlib.util import find_spec

import pytest
from support import need, refused
from swift_support import App, build_stand_in
from tokenizer_support import CHATML, make_tokenizer, seeded_texts, speaking

import gptlab as gl
from gptlab.formats import FORMATS
from gptlab.keyboard.suggest import Suggesting
from gptlab.ship import tokenizer as shipping
from gptlab.text import bpe

KINDS = ["llama", "first llama", "gemma", "qwen", "llama 3", "granite"]
REAL = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-14m"]
REAL += ["ibm-granite/granite-4.0-350m"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_tables_hold_the_whole_tokenizer(kind, tmp_path):
    found = shipping.write_tokenizer(
        speaking(tmp_path / "model", kind), FORMATS["coreml"], Suggesting.of(), tmp_path
    )
    assert (found.uncovered, found.differences) == (None, [])


def test_damaged_tables_are_refused(tmp_path, monkeypatch):
    def without_a_merge(tables):
        return save(tables | {"merges": tables["merges"][::2].copy()})

    save = bpe.save
    monkeypatch.setattr(bpe, "save", without_a_merge)
    with refused("gives wrong ids for 'Once upon"):
        shipping.write_tokenizer(
            speaking(tmp_path / "model", "qwen"), FORMATS["coreml"], Suggesting.of(), tmp_path
        )


@pytest.mark.parametrize(
    ("kind", "remedy", "code", "name"),
    [
        ("Unigram", "use TransformersTokenizer", "TransformersTokenizer()", "XLMRobertaTokenizer"),
        ("WordLevel", "implement TextTokenizer", "YourTokenizer()", "TokenizersBackend"),
    ],
)
def test_export_says_what_to_do_for_another_kind(kind, remedy, code, name, tmp_path):
    package = gl.convert(speaking(tmp_path / "model", kind), gl.Static(8))
    with pytest.warns(UserWarning, match=f"lacks {kind}.*{remedy}"):
        folder = package.export(tmp_path / "app")
    assert code in (folder / "README.md").read_text()
    config = json.loads((folder / shipping.FOR_SWIFT / "tokenizer_config.json").read_text())
    assert (config["tokenizer_class"], config["clean_up_tokenization_spaces"]) == (name, False)


@pytest.mark.parametrize("kind", [*KINDS, "WordLevel"])
def test_executorchs_own_tokenizer_loads_what_is_exported(kind, tmp_path):
    if not find_spec("executorch"):
        need("the android extra is not installed")
    model = speaking(tmp_path / "model", kind)
    if kind == "WordLevel":
        with refused("tokenizer.*give the app a tokenizer of its own"):
            shipping.write_tokenizer(model, FORMATS["executorch"], Suggesting.of(), tmp_path)
        return
    differences = shipping.write_tokenizer(
        model, FORMATS["executorch"], Suggesting.of(), tmp_path
    ).differences
    assert ("a space at the start" in differences) == (kind == "llama")
    assert not {"curly quotes", "long numbers"} & set(differences)


def test_an_instruct_models_readme_shows_chat(tmp_path):
    model = speaking(tmp_path / "model", "qwen", template=CHATML)
    folder = gl.convert(model, gl.Static(64)).export(tmp_path / "app")
    readme = (folder / "README.md").read_text()
    assert "ChatMessage(role: .user" in readme and "today's date" not in readme


@pytest.mark.parametrize(
    "format", ["coreml", pytest.param("executorch", marks=pytest.mark.thorough)]
)
def test_the_readme_says_that_a_templates_date_stays_that_of_the_export(format, tmp_path):
    dated = CHATML.replace("Be brief.", "Today is {{ strftime_now('%d %b %Y') }}.")
    model = speaking(tmp_path / "model", "qwen", template=dated)
    package = gl.convert(model, gl.Static(64), format=format, kv_cache=True)
    readme = (package.export(tmp_path / "app") / "README.md").read_text()
    assert "today's date, and here that is the day of the export" in readme


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    package = gl.convert(speaking(folder / "model", "qwen"), gl.Static(32))
    return App(package, folder, build_stand_in(folder / "StandIn"))


@pytest.mark.swift
@pytest.mark.parametrize("name", [*KINDS, *REAL])
def test_the_swift_gives_transformers_ids(name, app, tmp_path):
    tokenizer = gl.from_pretrained(name).tokenizer() if name in REAL else make_tokenizer(name)
    bpe.write(tokenizer.backend_tokenizer, tmp_path / shipping.BPE_FILE)
    texts = seeded_texts(10_000, tokenizer.all_special_tokens * 3)
    (found,) = app.run({"verb": "encode", "path": str(tmp_path), "texts": texts}).results
    for text, (ids, plain, decoded) in zip(texts, found, strict=True):
        assert ids == tokenizer.encode(text, add_special_tokens=False), repr(text)
        assert bytes(decoded).decode() == tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        spelt = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        assert plain == spelt, repr(text)
