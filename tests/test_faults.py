"""Users' files are kept, damage is never handed on, and a fault in mid-run is told as it is."""

import json
import os
import shutil
import signal
from collections import namedtuple

import pytest
from support import ROOT, TINY, portable, refused

import gptlab as gl
from gptlab import cli, files, workers
from gptlab.formats import DEFAULT
from gptlab.measurement import trials


def write_a_log(study, path, **options):
    return gl.read_log("made_up_iphone.log").to_csv(path, **options)


@pytest.mark.parametrize("write", [gl.Study.save, gl.Study.to_html, write_a_log])
def test_only_an_empty_file_or_an_earlier_output_is_replaced_unasked(write, study, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("shape,peak\nstatic 8,1")
    with refused("exists"):
        write(study, mine)
    assert mine.read_text().startswith("shape,peak")
    write(study, mine, overwrite=True)
    write(study, mine)
    mine.write_text("")
    assert write(study, mine).stat().st_size


def test_a_study_of_the_first_release_can_grow_and_a_folder_is_not_replaced(study, tmp_path):
    old = shutil.copy(ROOT / "tests/study/version_1.json", tmp_path)
    grown = gl.Study.load(old) + study
    assert gl.Study.load(grown.save(old)).runs == grown.runs
    with refused("exists"):
        study.save(tmp_path)


def test_the_report_command_spares_a_file_of_the_users(tmp_path):
    (tmp_path / "index.html").write_text("<p>mine</p>")
    assert cli.main(["report", "01_explorer", "-o", str(tmp_path / "index.html")]) == 2
    assert (tmp_path / "index.html").read_text() == "<p>mine</p>"


def test_a_new_kit_keeps_the_users_files_and_drops_its_old_packages(study, tmp_path):
    study.device_kit(tmp_path)
    models = tmp_path / "Sources/MemoryKit/Models"
    mine = [tmp_path / "Sources/MemoryKit/Mine.swift", models / "mine.mlpackage"]
    mine[0].write_text("// mine")
    mine[1].mkdir()
    gl.Study(study.runs[:1]).device_kit(tmp_path, overwrite=True)
    assert all(path.exists() for path in mine) and len(list(models.glob("*.mlpackage"))) == 2


def test_a_new_export_drops_only_the_package_of_the_last(tmp_path):
    mine = gl.convert(TINY, gl.Static(4)).save(tmp_path)
    gl.advise(TINY, 48, 8).export(tmp_path)
    (advice := gl.advise(TINY, 48, 16)).export(tmp_path, overwrite=True)
    assert set(tmp_path.glob("*.mlpackage")) == {mine, tmp_path / advice.best.path.name}


def cut_short(package):
    os.truncate(next(files.absolute(package).rglob("weight.bin")), 200)


def test_a_damaged_package_is_not_handed_on(empty_cache, tmp_path):
    package = gl.convert(TINY, gl.Static(8))
    saved = package.save(tmp_path / "saved")
    study = gl.measure(saved, "portable")
    cut_short(package)
    cut_short(saved)
    with refused("damaged: convert it again"):
        package.save(tmp_path / "again")
    with refused("cut short"):
        study.device_kit(tmp_path / "kit")
    assert portable(gl.convert(TINY, gl.Static(8)).save(tmp_path / "again")).logits([1]).any()


def test_weights_cut_short_under_a_loaded_model_do_not_kill_it(tmp_path):
    saved = gl.convert(TINY, gl.Static(8)).save(tmp_path)
    loaded = portable(saved)
    cut_short(saved)
    with refused("cut short after loading"):
        loaded.logits([1])


def test_opening_a_cached_package_with_coremltools_does_not_spoil_it(empty_cache):
    import coremltools as ct

    package = gl.convert(TINY, gl.Static(8))
    before = next(package.path.rglob("weight.bin")).stat()
    ct.models.MLModel(str(package.path), skip_model_load=True)
    again = next(gl.convert(TINY, gl.Static(8)).path.rglob("weight.bin")).stat()
    assert again.st_mtime_ns == before.st_mtime_ns


@pytest.mark.thorough
def test_a_worker_killed_while_it_plans_is_an_error_and_is_run_again(empty_cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(trials, "_plan", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        (run,) = gl.sweep(TINY, shape=gl.Static(8)).runs
        advice = gl.advise(TINY, 48, 8)
    assert "While planning" in run.error and run.planned_weights is None
    assert not advice.table().fits.any() and "while planning" in repr(advice)
    assert gl.sweep(TINY, shape=gl.Static(8)).runs[0].error is None


def test_a_disk_that_fills_during_a_conversion_is_named(empty_cache, monkeypatch):
    free = iter([10**12, 0])
    usage = namedtuple("Usage", "free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(next(free)))
    monkeypatch.setattr(type(DEFAULT), "write", staticmethod(lambda *_: os.abort()))
    with refused(f"cache in {empty_cache}.*No space left"):
        gl.convert(TINY, gl.Static(8))


def test_a_cache_that_is_a_link_to_nowhere_is_refused(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "unmounted")
    monkeypatch.setenv("GPTLAB_CACHE", str(tmp_path / "link"))
    with refused("set GPTLAB_CACHE"):
        gl.convert(TINY, gl.Static(8))


def test_a_read_only_cache_says_so(empty_cache, monkeypatch, capsys):
    empty_cache.mkdir()
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert cli.main(["cache", "--clear"]) == 2 and "read-only" in capsys.readouterr().err


def test_workers_see_hub_settings_that_change(monkeypatch, tmp_path):
    def hub_home():
        from huggingface_hub import constants

        return constants.HF_HOME

    profile = workers.Profile(("huggingface_hub.constants",))
    workers.call(profile, hub_home)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    assert workers.call(profile, hub_home) == str(tmp_path)


def test_a_count_written_as_a_float_is_read(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", "n_layer": 1.0}))
    assert gl.from_pretrained(tmp_path / "config.json").n_layer == 1


def test_a_folder_whose_name_is_not_utf_8(tmp_path):
    TINY.reference().save_pretrained(tmp_path / "model")
    try:
        folder = (tmp_path / "model").rename(tmp_path / os.fsdecode(b"mod\xe8le"))
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    study = gl.compare(gl.from_pretrained(folder), [gl.Static(4)], prompt=[1])
    assert gl.Study.load(study.save(tmp_path / "a.json")).runs == study.runs
    assert study.to_html(tmp_path / "a.html", budget_mb=48).exists()


def test_what_is_past_a_limit_is_refused_at_once_with_its_true_size(tmp_path):
    with refused("not 999,999,999"):
        gl.Buckets(range(1, 10**9))
    with refused("has 20,000 points"):
        gl.sweep(TINY, seed=range(20_000))
    with refused("has over 10,000 values"):
        gl.sweep(TINY, seed=iter(range(10**9)))
    (tmp_path / "config.json").write_text(" " * (16 * files.MB + 1))
    with refused(r"16,777,217 bytes, over the limit of 16 MB \(16,777,216 bytes\)"):
        gl.from_pretrained(tmp_path / "config.json")


def test_example_inputs_too_large_for_this_machine_are_refused():
    import torch

    spec = gl.InputSpec("x", (gl.Range(1, 2**31 - 1, 1), 4))
    with refused("An input of length 2,147,483,647 needs"):
        portable(gl.convert(torch.nn.Linear(4, 2), inputs=[spec])).example_inputs()


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("range 1-16 default 4,,", "The plan assumes"),
        ("static 9,,", "no run has the shape static 9"),
        ("static 8,int8,", "another weights"),
        ("static 8,,other", "another model"),
    ],
)
def test_a_reading_gets_its_plan_or_the_reason_why_not(row, words, study, tmp_path):
    (tmp_path / "a.csv").write_text(f"shape,weights,model,peak\n{row},30")
    both = study + gl.read_readings(tmp_path / "a.csv")
    assert words in both.runs[-1].remark and (both + gl.Study()).runs == both.runs
