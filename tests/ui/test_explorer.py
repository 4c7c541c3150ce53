"""The explorer, driven through its widgets with no browser."""

import asyncio
import html
import io
import re
import shutil
import threading
import time
import zipfile
from types import SimpleNamespace

import pytest
from support import POST, POST_SHAPES, TINY, checkpoint, refused, wait_for, with_tokenizer

import gptlab as gl
from gptlab.ui.explorer import own
from gptlab.ui.explorer.explorer import _by_path
from gptlab.ui.explorer.form import OPTIONS, PRESETS

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
LLAMA = str(PRESETS[-1])


@pytest.fixture
def explorer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return gl.Explorer()


def text_of(*widgets):
    markup = re.sub("<style>.*?</style>", "", " ".join(each.value for each in widgets), flags=re.S)
    return " ".join(html.unescape(re.sub("<.*?>", " ", markup, flags=re.S)).split())


def choose(explorer, **values):
    for name, value in values.items():
        explorer._form.fields[name].value = value
    return text_of(explorer._verdict)


def small(explorer, **values):
    first = {"preset": values.pop("preset")} if "preset" in values else {}
    return choose(explorer, **first | {"n_embd": 16, "vocab_size": 100} | values)


def found(explorer):
    return explorer._meter.found


def status(explorer):
    wait_for(lambda: not explorer._background.job)
    return wait_for(lambda: "…" not in (said := text_of(explorer._background.status)) and said)


def panel(explorer, title):
    (toggle,) = (each for each in explorer._panels.toggles if each.description == title)
    toggle.value = True
    return explorer._panels.box.children[explorer._panels.toggles.index(toggle)]


def press(widget, label):
    if getattr(widget, "description", None) == label:
        widget.click()
    for child in getattr(widget, "children", ()):
        press(child, label)


def shapes(explorer):
    return [run.shape for run in explorer._kept.runs]


def colours(explorer):
    traces = explorer._curves.outputs[0]["data"]["application/vnd.plotly.v1+json"]["data"]
    return {trace["name"].split(" (")[0]: trace["line"]["color"] for trace in traces[::2]}


def reopened(path):
    _by_path.clear()  # as a new kernel would
    return gl.Explorer(path)


def test_the_verdict_follows_the_controls_and_converts_nothing(explorer, empty_cache):
    assert f"{gl.GPT2(n_layer=3).parameters:,} random" in choose(explorer, n_layer=3)
    shown = choose(explorer, preset=DISTILGPT2)
    assert "81,912,576 trained" in shown and "Does not fit" in shown
    assert "its weights are random" in choose(explorer, vocab_size=8000)
    explorer._verdict.click("back")
    assert text_of(explorer._verdict) == shown and not empty_cache.exists()


def test_another_size_keeps_the_tokenizer(explorer):
    choose(explorer, preset=DISTILGPT2)
    tokenizer = found(explorer).parts["tokenizer"]
    choose(explorer, n_layer=1)
    assert found(explorer).parts["tokenizer"] == tokenizer > 0


def test_the_meters_parts_add_up_to_the_high_end(explorer):
    *parts, total = map(float, re.findall(r"([\d.]+) (?:[+=]|MB at most)", choose(explorer)))
    assert sum(parts) == pytest.approx(total, abs=0.2)
    assert total == pytest.approx(found(explorer).high_mb, abs=0.05)
    assert "and an unknown peak" in choose(explorer, strategy="range", length=32)


def test_the_posts_readings_count_for_its_packages_alone(explorer):
    shown, posts = choose(explorer, strategy="range"), gl.read_readings("post_readings.csv")
    assert gl.check(gl.estimate(POST, POST_SHAPES[1]), study=posts).low_mb == 267
    assert "Does not fit" in shown and "227.0 MB was reported" in shown
    assert "was reported" not in choose(explorer, n_layer=2)


def test_a_place_sets_the_budget_the_apps_share_and_the_format(explorer):
    choose(explorer, app_mb="3", weights="palette4", place="android 4 GB")
    assert (found(explorer).limit.mb, found(explorer).budget.app_mb) == (2048, 200)
    options = explorer._form.request.options
    assert (options.format, options.kv_cache, options.weights) == ("executorch", True, "int8")
    assert "KV cache is now “On”. Weights is now “8 bits" in status(explorer)
    choose(explorer, place="widget")
    assert (found(explorer).limit.mb, explorer._form["weights"]) == (30, "palette4")
    choose(explorer, place="")
    assert (found(explorer).budget.asked, found(explorer).budget.app_mb) == (30, 10)
    choose(explorer, place="keyboard", app_mb="0")
    assert found(explorer).budget.app_mb == 0


@pytest.mark.thorough
@pytest.mark.parametrize("preset", [str(POST), SMOLLM2])
def test_no_choice_leads_to_an_error_or_a_python_name(explorer, preset):
    choose(explorer, preset=preset)
    for name in ["place", *OPTIONS, "compute_units", "runtime", *reversed(OPTIONS)]:
        for _, value in explorer._form.fields[name].options:
            if value != "coreai":  # which may not be installed
                shown = choose(explorer, **{name: value}) + text_of(explorer._background.status)
                shown = re.sub(r"\([^(]*;[^(]*\)", "", shown)  # the source of a reading
                assert explorer._meter and not re.search(r"\w_\w|\w=|gl\.", shown), shown


@pytest.mark.parametrize("values", [{}, {"strategy": "range"}, {"preset": SMOLLM2, "length": 512}])
def test_each_change_sets_the_controls_and_gives_the_verdict_that_it_promised(values):
    choose(first := gl.Explorer(), **values)
    assert found(first).changes
    for change in found(first).changes:
        choose(explorer := gl.Explorer(), **values)
        explorer._verdict.click(change.label)
        assert (found(explorer).verdict, found(explorer).high_mb) == (
            change.verdict,
            change.fit.high_mb,
        )


@pytest.mark.parametrize("preset", [str(POST), SMOLLM2])
def test_a_cell_of_the_grid_sets_the_controls_to_what_it_shows(explorer, preset):
    choose(explorer, preset=preset, place="share extension")
    panel(explorer, "What fits")
    names = list(explorer._grid.actions)
    assert len(names) >= 36
    for name in names[::7]:
        title = re.search(f'title="{name}: (.*?)"', explorer._grid.value)[1]
        explorer._grid.click(name)
        assert found(explorer).verdict == title
        assert re.search(f'title="{name}: [^>]*aria-pressed="true"', explorer._grid.value)
    assert found(explorer).subject.has_random_weights == (preset != SMOLLM2)


@pytest.mark.slow
def test_the_presets_have_their_checkpoints_sizes(explorer, distilgpt2, smollm2, pythia):
    for model in (distilgpt2, smollm2, pythia):
        choose(explorer, preset=str(model))
        preset = gl.estimate(explorer._form.model, gl.Static(model.n_positions))
        assert preset.parts == gl.estimate(model, gl.Static(model.n_positions)).parts


def test_moving_the_width_away_and_back_gives_the_same_model(explorer):
    shown = choose(explorer, preset=SMOLLM2)
    assert [choose(explorer, n_embd=width) for width in (584, 592, 576)][-1] == shown


def test_the_lengths_slider_moves_in_useful_steps(explorer):
    choose(explorer, preset=SMOLLM2)
    field, slider = explorer._form.layout.rows["length"].children
    lengths = []
    for place in range(slider.min, slider.max + 1):
        slider.value = place
        lengths.append(field.value)
    assert len(lengths) < 30 and {1, 64, 96, 128, 512, 8192} <= set(lengths)


def test_the_mlp_follows_the_width_until_it_is_set(explorer):
    choose(explorer, n_embd=96)
    assert explorer._form.model.n_inner == 384
    choose(explorer, n_inner="100", n_embd=48)
    assert explorer._form.model.n_inner == 100


@pytest.mark.thorough
@pytest.mark.parametrize("preset", [str(POST), SMOLLM2])
def test_every_width_has_heads_that_suit_it(explorer, preset):
    choose(explorer, preset=preset)
    for width in range(8, 2049, 120):
        assert "random parameters" in choose(explorer, n_embd=width)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"strategy": "enumerated", "lengths": "0, 10"}, "at least 1"),
        ({"strategy": "enumerated", "lengths": "10, 2000"}, "1024 positions"),
        ({"strategy": "enumerated", "lengths": "<b>"}, "<b>"),
        ({"strategy": "enumerated", "lengths": "128, 512, 1,024"}, "unclear"),
        ({"strategy": "enumerated", "lengths": "64,1,024"}, "unclear"),
        ({"strategy": "buckets", "lengths": "16, 10,240"}, "unclear"),
        ({"strategy": "range", "default": "600"}, "at most 64"),
        ({"vocab_size": 20}, "outside the vocabulary"),
        ({"preset": "EleutherAI/pythia-31m", "n_embd": 100}, "No number of heads"),
        ({"budget": "watch"}, "is unknown"),
        ({"app_mb": "lots"}, "a number of MB"),
        ({"app_mb": "-1"}, "The app's share"),
    ],
)
def test_an_impossible_choice_is_explained_and_cannot_run(explorer, values, message):
    assert message in choose(explorer, **values)
    assert explorer._run.disabled


def test_a_list_of_lengths_needs_no_spaces(explorer):
    choose(explorer, strategy="buckets", lengths="64,128,256")
    assert explorer._form.shape == gl.Buckets([64, 128, 256])


def test_runs_pile_up_keep_their_colours_and_are_never_lost_or_doubled(tmp_path):
    explorer = gl.Explorer(path := tmp_path / "explorer.json")
    shown = small(explorer, preset=LLAMA, ids="1 2", length=8)
    asyncio.run(explorer.run([gl.Static(4), gl.Static(8)]))
    before = colours(explorer)
    for _ in range(2):  # a double click
        explorer._runs.click("remove 0")
    assert colours(explorer) == {"static 8": before["static 8"]}
    explorer._runs.click("clear")
    assert not gl.Study.load(path)

    explorer = reopened(path)
    assert text_of(explorer._verdict) == shown
    asyncio.run(explorer.run())
    for _ in range(3):
        explorer._runs.click("undo")
    assert (
        shapes(explorer) == ["static 8", "static 4"] and len(set(colours(explorer).values())) == 2
    )

    choose(explorer, ids="3 4")
    for _ in range(2):
        asyncio.run(explorer.run())
    assert [run.prompt for run in gl.Study.load(path).runs] == ["1 2", "1 2", "3 4"]
    explorer._runs.click(f"show {explorer.study.runs[1].number}")
    assert (explorer._form.shape, explorer._form.prompt) == (gl.Static(4), "1 2")

    lines = re.search("<pre.*?>(.*)</pre>", explorer._page()[-1]["text/html"], re.S)[1]
    exec(html.unescape(lines), names := {})
    assert names["study"].runs[0].logits == explorer.study.runs[1].logits


def test_a_file_that_is_no_study_is_left_alone(tmp_path):
    (tmp_path / "notes.json").write_text("[1]")
    with refused("not a gptlab study"):
        gl.Explorer(tmp_path / "notes.json")
    assert (tmp_path / "notes.json").read_text() == "[1]"


def test_running_the_cell_again_keeps_the_job_and_the_controls(tmp_path):
    small(first := gl.Explorer(path := tmp_path / "explorer.json"))
    running = first._actions.run([gl.Static(4)])
    choose(gl.Explorer(path), budget="77")
    running.result()
    assert (reopened(path)._form["budget"], len(gl.Study.load(path))) == ("77", 1)


def test_a_model_that_is_passed_runs_and_only_untouched_controls_follow_it(explorer):
    asyncio.run(explorer.run([gl.Range(1, 8)], TINY))
    assert explorer._form.request == explorer.study.runs[0].request
    assert "These weights are random" in text_of(explorer._logits)
    shown = choose(explorer, preset=SMOLLM2, kv_cache=True)
    asyncio.run(explorer.run([gl.Range(1, 8)], TINY))
    (run,) = explorer.study.runs
    assert (run.request.model, run.error, text_of(explorer._verdict)) == (TINY, None, shown)
    assert "have not run these settings yet" in text_of(explorer._logits)


def test_suggest_sets_the_controls_so_that_a_later_report_has_its_advice(tmp_path):
    explorer = gl.Explorer(path := tmp_path / "explorer.json")
    small(explorer, strategy="range", place="widget")
    explorer._actions.suggest().result()
    assert (explorer._form.shape, found(explorer).verdict) == (gl.Range(1, 64, 16), "fits")
    assert "The controls now have the best package" in status(explorer)
    page = reopened(path).to_html(tmp_path / "report.html").read_text()
    assert "range 1-64 default 16, iOS18, fp32 arithmetic, int8-block weights" in page


def test_a_checkpoint_of_any_family_is_added_and_run(explorer, tmp_path):
    model = checkpoint(tmp_path / "mine", "gemma3_text")
    asyncio.run(explorer.run("mine"))
    assert f"{model.parameters:,} trained" in choose(explorer, length=4)
    asyncio.run(explorer.run())
    assert "its first 2 tokens were left out" in text_of(explorer._logits)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", b"hello", "is not a checkpoint, a package or a sheet"),
        ("a.zip", b"cut short", "Cannot unzip a.zip"),
        ("a.csv", b"one,two", "Cannot use the readings in a.csv"),
        ("a.pte", b"cut short", "cut short or corrupt"),
    ],
)
def test_a_bad_upload_is_explained(explorer, name, content, message):
    upload = [SimpleNamespace(name=name, content=content)]
    explorer._background.perform(lambda: explorer._actions.add(own.store(upload)))
    assert message in status(explorer) and not explorer._kept.runs


def test_an_upload_stays_in_its_folder_and_replaces_nothing(explorer, tmp_path):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("../../escaped.csv", "a")
    upload = [SimpleNamespace(name="../a.zip", content=data.getvalue())]
    assert own.store(upload) != own.store(upload)
    assert [path.name for path in tmp_path.iterdir()] == ["uploads"]


@pytest.mark.thorough
def test_a_folder_of_a_checkpoint_packages_and_readings(explorer, tmp_path):
    model = with_tokenizer(tmp_path / "work/mine")
    other = checkpoint(tmp_path / "other", "gpt2", vocab_size=model.vocab_size)
    gl.convert(model, gl.Static(32)).save(tmp_path / "work/a.mlpackage")
    gl.convert(other, gl.Static(16)).save(tmp_path / "work/b.mlpackage")
    (tmp_path / "work/c.csv").write_text("shape,load peak,predict peak\n32,300,20\n")
    for _ in range(2):
        asyncio.run(explorer.run(tmp_path / "work"))
    own_run, other_run, _ = explorer._kept.runs
    assert own_run.max_logit_error < 0.1 and own_run.logits.next_words is not None
    assert other_run.max_logit_error is None and "could not be verified against mine" in status(
        explorer
    )
    explorer._runs.click("show 0")
    assert found(explorer).verdict == "does not fit" and "300.0 MB" in text_of(explorer._runs)
    (tmp_path / "work/c.csv").write_text("shape,load peak,predict peak\n32,3,2\n")
    asyncio.run(explorer.run("work/c.csv"))
    assert found(explorer).verdict == "fits" and "Undo brings those back" in status(explorer)
    assert "does not run in an app on a 4 GB" in choose(explorer, place="android 4 GB")
    assert str(tmp_path) not in explorer.to_html("report.html").read_text()
    shutil.rmtree(tmp_path / "work")
    explorer._run.click()
    assert "Failed" in status(explorer) and len(explorer._kept.runs) == 3


@pytest.mark.thorough
def test_a_prompt_that_ends_with_a_space_gets_the_words_after_it(explorer, tmp_path):
    with_tokenizer(tmp_path / "mine")
    asyncio.run(explorer.run("mine"))
    choose(explorer, text="See the ")
    asyncio.run(explorer.run())
    view = explorer.study.runs[0].logits
    last = view.predictions[-1]
    assert view.prompt == "See the" and all(token.startswith("' ") for token, _ in last.top)
    assert last.expected == pytest.approx([chance for _, chance in last.top], rel=0.1)


@pytest.mark.thorough
def test_from_a_budget_that_it_does_not_fit_to_a_folder(explorer, tmp_path):
    with_tokenizer(tmp_path / "mine")
    asyncio.run(explorer.run("mine"))
    choose(explorer, strategy="range", length=32)
    assert found(explorer).verdict == "may fit"
    explorer._verdict.click(found(explorer).changes[0].label)
    export = panel(explorer, "Export")
    for name in ("my_model", "my_model_2"):
        press(export, "Folder for your app")
        assert f"Wrote the folder {name} " in status(explorer)
    assert gl.check("my_model").high_mb == pytest.approx(found(explorer).high_mb, abs=0.1)

    lines = re.search("<pre.*?>(.*)</pre>", export.children[0].children[-1].value, re.S)[1]
    exec(html.unescape(lines).replace("my_model_2", "again"), {"explorer": explorer})
    assert repr(gl.check("again")) == repr(gl.check("my_model"))
    press(export, "Report")
    assert "my_model.html" in status(explorer)
    assert ">Fits<" in (tmp_path / "my_model.html").read_text()


@pytest.mark.thorough
def test_the_button_that_trims_keeps_the_weights_trained(explorer, pythia):
    choose(explorer, preset=str(pythia))
    change = found(explorer).changes[0]
    assert change.label.startswith("Trim")
    explorer._verdict.click(change.label)
    assert "Kept the commonest tokens" in status(explorer)
    assert found(explorer).high_mb == pytest.approx(change.fit.high_mb)
    assert found(explorer).verdict == "fits" and not found(explorer).subject.has_random_weights


@pytest.mark.parametrize("method", ["verdict", "_offer_what_applies"])
def test_a_change_is_not_lost_while_a_job_redraws(explorer, monkeypatch, method):
    owner = explorer._actions if method == "verdict" else explorer._form
    original, has_paused = getattr(owner, method), threading.Event()

    def pausing(*arguments):
        result = original(*arguments)
        if threading.current_thread() is thread:
            has_paused.set()
            time.sleep(0.3)
        return result

    monkeypatch.setattr(owner, method, pausing)
    (thread := threading.Thread(target=explorer._verdict.click, args=["back"])).start()
    assert has_paused.wait(30)
    choose(explorer, budget="123")
    thread.join()
    assert "the budget is 123 MB" in text_of(explorer._verdict)


def test_a_slow_job_leaves_alone_what_the_user_has_chosen_meanwhile(explorer, tmp_path):
    checkpoint(tmp_path / "mine", "gpt2")
    asyncio.run(explorer.run([gl.Static(4)], "mine"))
    assert shapes(explorer) == ["static 4"]
    suggesting = explorer._actions.suggest()
    shown = choose(explorer, preset=DISTILGPT2)
    suggesting.result()
    assert text_of(explorer._verdict) == shown and "have changed since" in status(explorer)


def test_a_model_that_shortens_the_length_says_so(explorer):
    choose(explorer, preset=SMOLLM2, length=4096)
    choose(explorer, preset=DISTILGPT2)
    assert "Length is now “1024”" in status(explorer)


def test_choosing_a_run_sets_even_an_option_that_no_menu_had(tmp_path):
    gl.compare(TINY, [gl.Static(8)], kv_cache=True, prefill=3).save(tmp_path / "study.json")
    explorer = gl.Explorer(tmp_path / "study.json")
    explorer._runs.click("show 0")
    assert explorer._form.request == explorer.study.runs[0].request


def test_a_model_that_cannot_be_added_runs_nothing_in_its_place(explorer, tmp_path):
    (tmp_path / "config.json").write_text("{")
    asyncio.run(explorer.run([gl.Static(4)], tmp_path))
    assert "Failed" in status(explorer) and not explorer.study.runs
