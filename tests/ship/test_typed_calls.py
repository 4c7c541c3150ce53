"""The calls that the Swift makes for a typed text are on record, and Python must make the same.

To write the record again: GPTLAB_RECORD=1 .venv/bin/pytest -m swift tests/ship/test_typed_calls.py
"""

import json
import os
import sys
from pathlib import Path

import pytest
from support import portable, with_tokenizer
from swift_support import App, build_stand_in, keystrokes

import gptlab as gl

RECORD = Path(__file__).with_name("typed_calls.json")
# It has a backspace, a pasted phrase, and more tokens than the context, so that the window slides.
TEXTS = [
    "",
    *keystrokes("The ri<ain")[2:],
    "The rain and the wind came over the island, and t",
    "The ",
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return with_tokenizer(tmp_path_factory.mktemp("model"), starts=True)


@pytest.fixture(scope="module")
def package(model):
    return gl.convert(model, gl.Static(24), kv_cache=True, prefill=8, logits="last")


def entry(text, words, calls):
    """Each call is its function, its tokens, its position and, for a chunk, the row it wants."""
    names = ("input_ids", "position", "row")
    rows = [
        " ".join([function, *(str([*map(int, inputs[name])]) for name in names if name in inputs)])
        for function, inputs in calls
    ]
    return {"text": text, "words": words, "calls": rows}


@pytest.mark.swift
@pytest.mark.skipif(sys.platform == "darwin", reason="only the stand-in can be watched")
def test_the_record_is_what_the_swift_does(package, tmp_path):
    app = App(package, tmp_path, build_stand_in(tmp_path / "StandIn"))
    typed = ({"verb": "words", "text": text, "count": 2} for text in TEXTS)
    _, *steps = app.run({"verb": "load"}, *typed).steps  # loading makes calls of its own
    found = [entry(text, step.result, step.calls) for text, step in zip(TEXTS, steps, strict=True)]
    if os.environ.get("GPTLAB_RECORD"):
        RECORD.write_text(json.dumps(found, indent=1) + "\n")
    assert found == json.loads(RECORD.read_text())


def test_python_makes_the_recorded_calls(model, package, monkeypatch):
    def noted(function, inputs, values):
        calls.append((function, inputs))
        return steps(function, inputs, values)

    record, loaded = json.loads(RECORD.read_text()), portable(package)
    steps = loaded._runtime.steps
    monkeypatch.setattr(loaded._runtime, "steps", noted)
    for text, recorded in zip(TEXTS, record, strict=True):
        calls = []
        assert entry(text, gl.next_words(model, loaded, text, 2), calls) == recorded
    assert {call.split()[0] for each in record for call in each["calls"]} == {"main", "prefill"}
