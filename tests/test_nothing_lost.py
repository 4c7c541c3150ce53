"""No call changes a file that gptlab cannot prove that it wrote."""

import json
import os
import resource
import signal
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EFFORT,
    TINY,
    refused,
    seeded,
    with_tokenizer,
)
from tokenizer_support import LINES, edit_json

import gptlab as gl
from gptlab import cli

NAMES = st.text("abc", min_size=1, max_size=3)


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    return with_tokenizer(tmp_path_factory.mktemp("speaker") / "model", hidden_size=64)


def writers(speaker, study, folder):
    """Every call that writes in a folder, each with all the leave that it can be given."""
    package, log = gl.convert(speaker, gl.Static(8)), gl.read_log("made_up_iphone.log")
    return [
        lambda: package.export(folder, overwrite=True),
        lambda: study.device_kit(folder, overwrite=True),
        lambda: gl.trim(speaker, LINES, folder, 300, overwrite=True),
        lambda: package.save(folder),
        lambda: study.save(folder / "study.json"),
        lambda: study.to_html(folder / "report.html"),
        lambda: log.to_csv(folder / "log.csv"),
    ]


@pytest.fixture(scope="module")
def written_names(speaker, study, tmp_path_factory):
    names = set()
    for place in range(7):
        folder = tmp_path_factory.mktemp("written")
        writers(speaker, study, folder)[place]()
        names |= {str(path.relative_to(folder)) for path in folder.rglob("*")}
    return sorted(names)


@pytest.mark.thorough
@settings(seeded, max_examples=8 * EFFORT, deadline=None)
@given(data=st.data())
def test_no_writer_changes_a_planted_file(speaker, study, written_names, tmp_path_factory, data):
    hidden = [".gptlab-notes/a", ".gptlab-draft/ready.json", ".gptlab-draft-1/new/a", "a" * 32]
    names = st.one_of(st.sampled_from(written_names), st.sampled_from(hidden), NAMES)
    folder, planted = tmp_path_factory.mktemp("planted"), {}
    calls = writers(speaker, study, folder)
    if data.draw(st.booleans()):  # then some of the planted files are edits of gptlab's own
        data.draw(st.sampled_from(calls))()
    for name in data.draw(st.lists(names, min_size=3, max_size=9)):
        with suppress(OSError):  # a file may be in the way of a folder
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("ab") as file:
                file.write(b"\nmine")
            planted[name] = (folder / name).read_bytes()
    for call in data.draw(st.permutations(calls)):
        with suppress(gl.GptlabError):
            call()
        assert {name: (folder / name).read_bytes() for name in planted} == planted


def test_a_report_or_a_csv_is_written_again_until_it_is_edited(study, tmp_path):
    logs = [gl.read_log(name) for name in ("made_up_iphone.log", "made_up_android.log")]
    for first, second in ((study.to_html,) * 2, (logs[0].to_csv, logs[1].to_csv)):
        path = second(first(tmp_path / first.__name__))
        path.write_bytes(edited := path.read_bytes().replace(b"\n", b",mine\n", 1))
        with refused("overwrite=True"):
            second(path)
        assert path.read_bytes() == edited != second(path, overwrite=True).read_bytes()


def test_a_saved_study_may_grow_and_loses_no_run(study, tmp_path):
    readings = gl.Study(replace(run, source="reported", note=None) for run in study.runs)
    path = readings.save(tmp_path / "study.json")
    edit_json(path, mine="my notes")
    (readings + study).save(path)
    for smaller in (gl.Study(), study, readings + readings):
        with refused("would lose . of its runs"):
            smaller.save(path)
    assert len(gl.Study.load(path)) == 4 and json.loads(path.read_text())["mine"] == "my notes"
    assert not gl.Study.load(gl.Study().save(path, overwrite=True))


def test_clearing_the_cache_spares_what_is_not_gptlabs(empty_cache):
    mine = [empty_cache / name / "receipt.json" for name in ("a" * 32, "b" * 32 + ".part")]
    for file in mine:
        file.parent.mkdir(parents=True)
        file.write_text("{}x")
    entry = gl.convert(TINY, gl.Static(4)).path.parent
    assert cli.main(["cache", "--clear"]) == 0
    assert all(file.exists() for file in mine) and not entry.exists()


@contextmanager
def files_of_at_most(size):
    """Writing past the size fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("size", [5000, 50_000])  # the tokenizer fails, or else the weights
def test_a_full_disk_is_a_refusal_and_leaves_nothing(size, speaker, tmp_path):
    package = gl.convert(speaker, gl.Static(8))
    for write in (package.export, lambda folder: gl.trim(speaker, LINES, folder, 300)):
        with refused("Cannot write.*free space"), files_of_at_most(size):
            write(tmp_path)
        assert not os.listdir(tmp_path)
