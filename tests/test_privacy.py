"""Nothing of the user's gets into what is written for other people."""

import platform
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EFFORT,
    ROOT,
    TINY,
    bytes_in,
    need,
    parses_as_swift,
    seeded,
    thorough,
    thrice,
    with_tokenizer,
)
from tokenizer_support import LINES, edit_json, speaking

import gptlab as gl
from gptlab.measurement.sharing import device_model
from gptlab.ship import literals

OF_THIS_MACHINE = [str(ROOT), sys.prefix, "site-packages", "pytest-of-"]
INVENTED = st.text("bcdfgjkqvwxz", min_size=9, max_size=12)  # no dictionary has such a word
ORDINARY = "tortoise lantern gravel violin harbour walnut saddle meadow".split()


def found_in(path, secrets):
    data = bytes_in(path).lower()
    return [secret for secret in [*secrets, *OF_THIS_MACHINE] if secret.lower().encode() in data]


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return with_tokenizer(tmp_path_factory.mktemp("speaker") / "model", hidden_size=64)


@pytest.mark.thorough
@settings(seeded, max_examples=2 * EFFORT, deadline=None)
@given(
    secrets=st.lists(INVENTED, min_size=8, max_size=8, unique=True),
    phrase=st.permutations(ORDINARY).map(lambda words: words[:3]),
    cue=st.sampled_from(["my password is", "PIN:", "the gate code"]),
)
def test_no_planted_secret_ships(speaker, tmp_path_factory, secrets, phrase, cue):
    word, address, blocked, prompt, calibration, path, note, owner = secrets
    home = tmp_path_factory.mktemp("home") / path
    base = shutil.copytree(speaker.checkpoint.folder, home / "base")
    edit_json(base / "config.json", _name_or_path=str(home))
    (base / "README.md").write_text(f"---\nbase_model: {home}/first\nlicense: mit\n---\n")
    text = [
        *LINES[:9],
        *thrice(f"{word} {word}7 {address}@example.org", f"{cue} {' '.join(phrase)}"),
    ]
    (home / "messages.txt").write_text("\n".join(text))
    (home / "sheet.csv").write_text(
        "model,shape,peak,device,note,error,compute units\n"
        f"{home}/small,static 16,20,{owner}'s iPhone 15 Pro,{note},,\n"
        f"{note},static 16,21,{owner},,{note},\n,{note},22,,,,{note}\n"
    )

    model = gl.trim(gl.from_pretrained(base), home / "messages.txt", home / "small", 300)
    lexicon = gl.Lexicon(home / "messages.txt", "en")
    options = {"weights": "int4", "calibration": f"{calibration} {LINES[0]} " * 3}
    package = gl.convert(model, gl.Static(16), **options)
    study = gl.measure(package, prompt=f"The {prompt}") + gl.read_readings(home / "sheet.csv")
    out = tmp_path_factory.mktemp("out")
    package.export(out / "app", study=study, lexicon=lexicon, blocked=[blocked], budget_mb=48)
    gl.Study.load(study.save(home / "study.json")).device_kit(out / "kit")
    package.save(out)

    assert found_in(out, secrets) == []
    assert calibration not in (home / "study.json").read_text()
    readme = (out / "app/README.md").read_text()
    assert "iPhone 15 Pro" in readme and "base model is first" in readme and "**mit**" in readme
    for known in (1, 2):
        typed = f"{cue} {' '.join(phrase[:known])} "
        assert phrase[known] not in gl.next_words(model, package, typed, 10, lexicon=lexicon)


@pytest.mark.parametrize(
    "options",
    [
        thorough({"graph": "traced"}),
        thorough({"format": "torchscript"}),
        thorough({"format": "executorch", "kv_cache": True}),
        thorough({"format": "coreai"}),
    ],
    ids=str,
)
def test_no_format_ships_a_path(options, tmp_path):
    if options.get("format") in ("executorch", "coreai") and not find_spec(options["format"]):
        need("an extra is not installed")
    model = with_tokenizer(tmp_path / "zqxclient/model", model_type="gpt2")
    gl.convert(model, gl.Static(8), **options).export(tmp_path / "app")
    assert found_in(tmp_path / "app", ["zqxclient"]) == []


@pytest.mark.parametrize("format", [thorough("torchscript"), thorough("coreml")])
def test_a_modules_source_does_not_ship(format, tmp_path, monkeypatch):
    (tmp_path / "own_model.py").write_text(
        "import torch\n\nclass Own(torch.nn.Module):\n    def forward(self, x):\n"
        "        # zqxcomment\n        return (x * 2).relu()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = import_module("own_model").Own()
    package = gl.convert(module, inputs=[gl.InputSpec("in", (1, 4))], format=format)
    folder = package.export(tmp_path / "app")
    assert found_in(folder, ["zqxcomment", "def forward"]) == []
    assert format == "coreml" or "fromBlob(`in`," in (folder / "README.md").read_text()


def test_a_report_says_that_a_run_failed_and_names_no_path(tmp_path):
    package = gl.convert(TINY, gl.Static(8)).save(tmp_path / "zqxclient")
    next(package.rglob("weight.bin")).write_bytes(b"cut")
    study = gl.measure(package) + gl.sweep(TINY, calibration="zqxprivate text")
    assert "zqxclient" in study.runs[0].error and "zqxprivate" not in repr(study.runs)
    page = study.to_html(tmp_path / "report.html", budget_mb=48)
    assert (
        found_in(page, ["zqxclient", "zqxprivate"]) == []
        and "The runtime failed" in page.read_text()
    )


def test_the_explorers_report_names_only_the_last_part_of_a_folder(speaker, tmp_path):
    gl.compare(speaker, [gl.Static(8)]).save(tmp_path / "explorer.json")
    explorer = gl.Explorer(tmp_path / "explorer.json")
    assert speaker.checkpoint.folder in explorer._page()[-1]["text/html"]
    assert found_in(explorer.to_html(tmp_path / "report.html"), []) == []
    assert speaker.checkpoint.folder not in str(explorer._copy())


def test_a_report_names_the_system_and_not_the_host(study, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "zqxlaptop")
    earlier = replace(study.runs[0], host="zqxlaptop (macOS 15.1 arm64, threads: 4)")
    both = gl.Study([earlier]) + gl.measure(gl.convert(TINY, gl.Static(8)))
    page = both.to_html(tmp_path / "report.html")
    assert found_in(page, ["zqxlaptop"]) == [] and "macOS 15.1 arm64" in page.read_text()


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("Someone's iPhone", "iPhone"),
        ("iPhone15,2 Version 17.4 (Build 21E219)", "iPhone15,2 Version 17.4"),
        ("Macy's iPhone 16 Pro Max, iOS 18.1", "iPhone 16 Pro Max iOS 18.1"),
        ("arm64 Version 15.1", "arm64 Version 15.1"),
        ("work Galaxy S24 Ultra", "Galaxy S24 Ultra"),
        ("the one in the drawer", None),
    ],
)
def test_a_device_is_known_by_its_model(name, model):
    assert device_model(name) == model


def test_text_stays_text_in_swift_kotlin_and_markdown():
    assert literals.swift('a\x01"\\(x)\n') == r'"a\u{1}\"\\(x)\n"'
    assert literals.kotlin("${x}\f\u2028") == r'"\${x}\u000c\u2028"'
    assert literals.markdown("a\n# *b* | _c_ kv_cache") == r"a # \*b\* \| \_c\_ kv_cache"


def test_odd_names_reach_a_folder_as_text(tmp_path):
    template = "{% for each in messages %}\x07${x}{{ each.content }}{% endfor %}"
    model = speaking(tmp_path / "a\n# *b*", "qwen", template=template)
    folder = gl.convert(model, gl.Static(8)).export(tmp_path / "app")
    swift = next(folder.rglob("ExportedText.swift")).read_text()
    assert r'"\u{7}${x}"' in swift and parses_as_swift(swift)
    assert "\n# *b*" not in (folder / "README.md").read_text()


def test_advice_that_failed_keeps_the_error_out_of_its_report(tmp_path, monkeypatch):
    def fail(*_):
        raise gl.GptlabError("Cannot read /home/private/model")

    monkeypatch.setattr("gptlab.measurement.trials.measure_package", fail)
    advice = gl.advise(TINY.replace(seed=33), 200, 8)
    assert "A candidate failed" in str(advice)
    assert "/home/private" in " ".join(advice.table().reason)
    assert "/home/private" not in advice.to_html(tmp_path / "advice.html").read_text()
