import asyncio

import pytest

import gptlab as gl
from gptlab.ui.controls import OWN_CHECKPOINT, OWN_SIZES


@pytest.fixture
def explorer():
    return gl.Explorer()


def choose(explorer, **values):
    for name, value in values.items():
        explorer._controls.fields[name].value = value
    return " ".join(note.value for note in explorer._controls.notes.values())


def test_the_size_follows_the_sliders(explorer):
    assert f"{gl.GPT2(n_layer=3).parameters:,}" in choose(explorer, n_layer=3)
    assert explorer._controls["preset"] == OWN_SIZES
    assert "81,912,576" in choose(explorer, preset="distilgpt2")


def test_only_heads_that_divide_the_width_are_offered(explorer):
    choose(explorer, n_embd=80)
    assert explorer._controls.fields["n_head"].options == (1, 2, 4, 5, 8, 10, 16, 20)
    assert explorer._controls["n_head"] == 5


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"strategy": "enumerated", "lengths": "0, 10"}, "at least 1"),
        ({"strategy": "enumerated", "lengths": "10, 2000"}, "n_positions"),
        ({"strategy": "enumerated", "lengths": "<b>"}, "&lt;b&gt;"),
        ({"strategy": "range", "default": "600"}, "at most 512"),
        ({"vocab_size": 100}, "outside the vocabulary"),
        ({"preset": OWN_CHECKPOINT}, "Name a hub model"),
    ],
)
def test_an_impossible_choice_is_explained_and_cannot_run(explorer, values, message):
    assert message in choose(explorer, **values)
    assert explorer._buttons["Run"].disabled


def test_runs_pile_up_reproduce_export_and_go(explorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert set(explorer.study.table().source) == {"reported"}
    choose(explorer, n_embd=16, vocab_size=100, prompt="1 2", runtime="portable")
    asyncio.run(explorer.run([gl.Static(4), gl.Static(8)]))
    assert explorer.study.table()["shape"].tolist() == ["static 4", "static 8"]

    run, lines = explorer._runs[1]
    exec(lines, names := {})
    assert names["study"].runs[0].logits == run.logits

    explorer._buttons["Remove"].click()
    assert explorer.study.table()["shape"].tolist() == ["static 4"]
    explorer._buttons["Export report"].click()
    explorer._buttons["Export report"].click()
    first, _ = sorted(tmp_path.glob("*.html"))
    assert "static 4 (measured" in first.read_text()


def test_a_checkpoint_that_cannot_be_read_is_explained(explorer, tmp_path):
    choose(explorer, preset=OWN_CHECKPOINT, checkpoint=str(tmp_path))
    asyncio.run(explorer.run())
    assert "config.json" in explorer._status.value
    assert not explorer._buttons["Run"].disabled


def test_suggest_sets_the_form_and_runs_the_best(explorer):
    choose(explorer, n_embd=16, vocab_size=100, prompt="1 2", strategy="range", budget="widget")
    explorer._suggest().result()
    form = explorer._controls
    assert (form.shape, form["logits"], form["target"]) == (gl.Static(512), "last", "iOS15")
    page = str(explorer._page())
    assert "Ship static 512" in page and "limit: 30 MB" in page
