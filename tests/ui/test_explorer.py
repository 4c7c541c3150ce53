import asyncio
import html
import re
import threading
import time

import pytest
from support import POST_SHAPES, TINY, checkpoint, refused, wait_for

import gptlab as gl
from gptlab.ui.explorer.explorer import _by_path
from gptlab.ui.explorer.form import OWN_CHECKPOINT

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def explorer():
    return gl.Explorer()


def choose(explorer, **values):
    for name, value in values.items():
        explorer._form.fields[name].value = value
    return explorer._preview.value


def small(explorer, **values):
    first = {"preset": values.pop("preset")} if "preset" in values else {}
    return choose(explorer, **first | {"n_embd": 16, "vocab_size": 100} | values)


def verdict(shown):
    return re.search(r"<b>(Fits|May fit|Does not fit):", shown)[1].lower()


def test_the_preview_follows_the_controls_and_converts_nothing(explorer, empty_cache):
    assert verdict(choose(explorer, budget="60")) == "fits"
    assert f"{gl.GPT2(n_layer=3).parameters:,} random" in choose(explorer, n_layer=3)
    assert "81,912,576 trained" in (shown := choose(explorer, preset="distilbert/distilgpt2"))
    assert verdict(shown) == "does not fit"
    assert "since its sizes were changed" in choose(explorer, n_layer=1)
    explorer._buttons["Reset sizes"].click()
    assert explorer._preview.value == shown and not empty_cache.exists()


def test_the_posts_readings_count_in_the_preview(explorer):
    shown = choose(explorer, strategy="range")
    assert gl.check(gl.estimate(gl.GPT2(), POST_SHAPES[1]), study=explorer.study).low_mb == 267
    assert verdict(shown) == "does not fit" and "227.0 MB was reported" in shown


@pytest.mark.slow
def test_the_presets_have_their_checkpoints_sizes(explorer, distilgpt2, smollm2):
    for model in (distilgpt2, smollm2):
        choose(explorer, preset=str(model))
        preset = gl.estimate(explorer._form.model, gl.Static(model.n_positions))
        assert preset.parts == gl.estimate(model, gl.Static(model.n_positions)).parts


def test_moving_the_width_away_and_back_gives_the_same_model(explorer):
    shown = choose(explorer, preset=SMOLLM2)
    assert [choose(explorer, n_embd=width) for width in (584, 592, 576)][-1] == shown


@pytest.mark.thorough
def test_the_preview_and_the_advice_agree(explorer):
    assert verdict(choose(explorer, budget="20", logits="last")) == "may fit"
    explorer._suggest().result()
    assert "Nothing fits 20 MB" in str(explorer._page()) and verdict(choose(explorer)) == "may fit"


def test_the_mlp_follows_the_width_until_it_is_set(explorer):
    choose(explorer, n_embd=96)
    assert explorer._form.model.n_inner == 384
    choose(explorer, n_inner="100", n_embd=48)
    assert explorer._form.model.n_inner == 100


@pytest.mark.thorough
@pytest.mark.parametrize("preset", ["A small GPT-2", SMOLLM2])
def test_every_width_has_heads_that_suit_it(explorer, preset):
    choose(explorer, preset=preset)
    for width in range(8, 2049, 120):
        assert "gptlab-part" in choose(explorer, n_embd=width)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"strategy": "enumerated", "lengths": "0, 10"}, "at least 1"),
        ({"strategy": "enumerated", "lengths": "10, 2000"}, "n_positions"),
        ({"strategy": "enumerated", "lengths": "<b>"}, "&lt;b&gt;"),
        ({"strategy": "enumerated", "lengths": "128, 512, 1,024"}, "unclear"),
        ({"strategy": "enumerated", "lengths": "64,1,024"}, "unclear"),
        ({"strategy": "buckets", "lengths": "16, 10,240"}, "unclear"),
        ({"strategy": "range", "default": "600"}, "at most 64"),
        ({"vocab_size": 20}, "outside the vocabulary"),
        ({"budget": "watch"}, "is unknown"),
        ({"preset": OWN_CHECKPOINT}, "Name a checkpoint"),
    ],
)
def test_an_impossible_choice_is_explained_and_cannot_run(explorer, values, message):
    assert message in choose(explorer, **values)
    assert explorer._buttons["Run"].disabled


def test_runs_pile_up_reproduce_export_and_go(explorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert set(explorer.study.table().source) == {"reported"}
    small(explorer, ids="1 2")
    asyncio.run(explorer.run([gl.Static(4), gl.Static(8)]))
    asyncio.run(explorer.run([gl.Static(8)]))
    assert explorer.study.table()["shape"].tolist() == ["static 4", "static 8"]

    lines = re.search("<pre.*?>(.*)</pre>", explorer._page()[-1]["text/html"], re.S)[1]
    exec(html.unescape(lines), names := {})
    assert names["study"].runs[0].logits == explorer.study.runs[1].logits

    for _ in range(2):  # a double click
        explorer._buttons["Remove"].click()
    assert explorer.study.table()["shape"].tolist() == ["static 4"]
    for name in ("Clear", "Clear", "Undo"):
        explorer._buttons[name].click()
    assert explorer.study.table()["shape"].tolist() == ["static 4"]
    explorer._buttons["Export report"].click()
    explorer._buttons["Export report"].click()
    first, _ = sorted(tmp_path.glob("*.html"))
    assert "static 4 (measured" in first.read_text()


@pytest.mark.thorough
def test_a_named_explorer_keeps_its_form_and_runs_until_cleared(tmp_path):
    first = gl.Explorer(tmp_path / "explorer.json")
    shown = small(first, preset="A small Llama", n_embd=48, n_head=3, kv_cache=True, length=8)
    asyncio.run(first.run())
    _by_path.clear()  # as a new kernel would
    second = gl.Explorer(tmp_path / "explorer.json")
    assert second is not first
    assert second._form.request == first._form.request and shown != second._preview.value
    assert second.study.runs == first.study.runs == gl.Study.load(tmp_path / "explorer.json").runs
    second._buttons["Clear"].click()
    assert not gl.Study.load(tmp_path / "explorer.json")
    second._buttons["Undo"].click()
    assert gl.Study.load(tmp_path / "explorer.json").runs == first.study.runs


def test_a_file_that_is_no_study_is_left_alone(tmp_path):
    (tmp_path / "notes.json").write_text("[1]")
    with refused("not a gptlab study"):
        gl.Explorer(tmp_path / "notes.json")
    assert (tmp_path / "notes.json").read_text() == "[1]"


def test_a_checkpoint_of_any_family_is_read_and_run(explorer, tmp_path):
    model = checkpoint(tmp_path, "gemma3_text")
    choose(explorer, preset=OWN_CHECKPOINT, checkpoint=str(tmp_path))
    wait_for(lambda: "Read the config" in explorer._background.status.value)
    assert f"{model.parameters:,} trained" in choose(explorer, length=4)
    asyncio.run(explorer.run())
    assert "Its first 2 tokens were left out" in str(explorer._page())


def test_a_checkpoint_that_cannot_be_read_is_explained(explorer, tmp_path):
    choose(explorer, preset=OWN_CHECKPOINT, checkpoint=str(tmp_path))
    wait_for(lambda: "config.json" in explorer._background.status.value)
    choose(explorer, budget="60")
    assert "config.json" not in explorer._background.status.value

    TINY.reference().save_pretrained(tmp_path)
    explorer._form.fields["checkpoint"]._handle_custom_msg({"event": "submit"}, [])
    wait_for(lambda: "Read the config" in explorer._background.status.value)


def test_a_list_of_lengths_needs_no_spaces(explorer):
    choose(explorer, strategy="buckets", lengths="64,128,256")
    assert explorer._form.shape == gl.Buckets([64, 128, 256])


def test_a_model_that_is_passed_runs_whatever_the_form_says(explorer):
    choose(explorer, preset=SMOLLM2, kv_cache=True)
    asyncio.run(explorer.run([gl.Range(1, 8)], TINY))
    (run,) = explorer.study.runs
    assert (run.request.model, run.error) == (TINY, None)


def test_the_page_opens_with_the_model_that_ran_last(explorer, tmp_path):
    asyncio.run(explorer.run([gl.Static(8)], TINY))
    assert "these weights are random" in explorer._page()[1]["text/html"]
    asyncio.run(explorer.run([gl.Static(8)], checkpoint(tmp_path / "mine", "llama")))
    answer = explorer._page()[1]["text/html"]
    assert "<h3>mine<" in answer and "random" not in answer


def test_running_the_cell_again_keeps_the_run_the_form_and_the_advice(tmp_path):
    first = gl.Explorer(tmp_path / "explorer.json")
    small(first)
    running = first._suggest()
    again = gl.Explorer(tmp_path / "explorer.json")
    running.result()
    assert "The best for these sizes" in str(gl.Explorer(tmp_path / "explorer.json")._page())
    running = again._start([gl.Static(4)])
    choose(gl.Explorer(tmp_path / "explorer.json"), budget="77")
    running.result()
    _by_path.clear()
    reopened = gl.Explorer(tmp_path / "explorer.json")
    assert (reopened._form["budget"], len(reopened.study)) == ("77", 2)


def test_a_prompt_keeps_its_spaces(explorer):
    choose(explorer, preset=SMOLLM2, text=" See you ")
    assert explorer._form.prompt == " See you "


def test_suggest_sets_the_form_and_runs_the_best(explorer):
    small(explorer, strategy="range", budget="widget")
    explorer._suggest().result()
    form = explorer._form
    assert (form.shape, form["weights"]) == (gl.Range(1, 64, default=16), "int8-block")
    assert (
        "The best for these sizes is GPT-2, 16 wide" in str(explorer._page())
        and len(explorer.study) == 1
    )


def choose_while_a_job_is_in(owner, method, job, explorer, monkeypatch):
    """Pick distilgpt2 while another thread's `job` has paused after its call of `method`."""
    original, has_paused = getattr(owner, method), threading.Event()

    def pausing(*arguments):
        result = original(*arguments)
        if threading.current_thread() is thread:
            has_paused.set()
            time.sleep(0.5)
        return result

    monkeypatch.setattr(owner, method, pausing)
    (thread := threading.Thread(target=job)).start()
    assert has_paused.wait(30)
    choose(explorer, preset="distilbert/distilgpt2")
    thread.join()
    return explorer._preview.value


def test_a_job_that_ends_does_not_put_back_an_old_preview(explorer, monkeypatch):
    job = explorer._refresh
    shown = choose_while_a_job_is_in(explorer._form, "prompt_error", job, explorer, monkeypatch)
    assert "81,912,576 trained" in shown and verdict(shown) == "does not fit"


def test_a_change_is_not_lost_while_a_job_adjusts_the_form(explorer, monkeypatch):
    form = explorer._form
    shown = choose_while_a_job_is_in(form, "_offer_heads", form.reset_sizes, explorer, monkeypatch)
    assert "81,912,576 trained" in shown
