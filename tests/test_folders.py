"""An export replaces only what gptlab wrote, whole or not at all."""

import json
import os
import stat
from pathlib import Path

import pytest
from support import TINY, refused

import gptlab as gl
from gptlab import cache, folders
from gptlab.ship import folder as exporting

TOKENIZER = "Sources/TextPrediction/Tokenizer"
FIRST = {"README.md": "1", "a.mlpackage/weights": "1", f"{TOKENIZER}/tokenizer.json": "1"}
SECOND = {"README.md": "2", "b.mlpackage/weights": "2", "Sources/New.swift": "2"}


def fill(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(folder, contents, overwrite=True):
    with folders.writing(folder, "gptlab.json", overwrite) as written:
        fill(written.draft, contents)


def contents_of(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != "gptlab.json")
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def test_only_what_gptlab_wrote_goes(tmp_path):
    own = {f"{TOKENIZER}/mine.txt": "mine", "notes": "mine"}
    write(tmp_path, FIRST)
    fill(tmp_path, own)
    write(tmp_path, SECOND)
    assert contents_of(tmp_path) == SECOND | own


@pytest.mark.parametrize("later", [FIRST, SECOND])
def test_a_link_out_of_the_folder_is_not_followed(later, tmp_path):
    write(app := tmp_path / "app", FIRST)
    (app / TOKENIZER).rename(outside := tmp_path / "checkpoint")
    (app / TOKENIZER).symlink_to(outside)
    if later is FIRST:
        with refused("Tokenizer is a link"):
            write(app, later)
    else:
        write(app, later)
    assert contents_of(outside) == {"tokenizer.json": "1"}


def test_a_record_cannot_name_a_file_outside(tmp_path):
    (mine := tmp_path / "mine").write_text("mine")
    record = {"files": dict.fromkeys(["../mine", str(mine)], folders.digest(mine))}
    fill(tmp_path / "app", {"gptlab.json": json.dumps(record)})
    write(tmp_path / "app", FIRST)
    assert mine.exists()


@pytest.mark.parametrize("name", ["README.md", "a.mlpackage/weights", "a.mlpackage/notes"])
def test_an_edit_is_never_lost(name, tmp_path):
    write(tmp_path, FIRST)
    fill(tmp_path, {name: "edited"})
    with refused("has been edited"):
        write(tmp_path, FIRST)
    write(tmp_path, {"other": "3"})
    assert contents_of(tmp_path)[name] == "edited"


def test_a_file_in_the_place_of_a_folder_changes_nothing(tmp_path):
    write(tmp_path, {"README.md": "1"})
    fill(tmp_path, {"Sources": "mine"})
    with refused("Sources is a link or a file"):
        write(tmp_path, SECOND)
    assert contents_of(tmp_path) == {"README.md": "1", "Sources": "mine"}


def interrupted(folder, moves, is_killed, monkeypatch):
    """Write `SECOND` over `FIRST`, and stop at a move. A killed process makes no more."""

    def rename(source, target):
        made.append(target)
        if len(made) == moves + 1 or (is_killed and len(made) > moves):
            raise KeyboardInterrupt
        os.rename(source, target)

    made = []
    write(folder, FIRST)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename)
        write(folder, SECOND)


@pytest.mark.parametrize("moves", range(7))
def test_after_ctrl_c_an_export_is_whole(moves, tmp_path, monkeypatch):
    interrupted(tmp_path, moves, False, monkeypatch)
    assert contents_of(tmp_path) == SECOND


@pytest.mark.parametrize("moves", range(7))
def test_a_killed_export_is_refused_by_check_and_mended_by_the_next(moves, tmp_path, monkeypatch):
    interrupted(tmp_path, moves, True, monkeypatch)
    with refused("the last export did not finish"):
        gl.check(tmp_path)
    write(tmp_path, SECOND)
    assert contents_of(tmp_path) == SECOND


@pytest.mark.parametrize("moves", range(7))
def test_an_edit_after_a_killed_export_is_kept_and_named(moves, tmp_path, monkeypatch):
    interrupted(tmp_path, moves, True, monkeypatch)
    fill(tmp_path, {"README.md": "edited"})
    with refused("README.md"):
        write(tmp_path, SECOND)
    assert contents_of(tmp_path)["README.md"] == "edited"


def test_an_edit_while_an_export_runs_is_kept(tmp_path):
    write(tmp_path, FIRST)
    with refused("has been edited"), folders.writing(tmp_path, "gptlab.json", True) as written:
        fill(written.draft, SECOND)
        fill(tmp_path, {"README.md": "edited"})
    assert contents_of(tmp_path) == FIRST | {"README.md": "edited"}


def test_only_a_draft_that_gptlab_marked_is_cleared_away(tmp_path):
    mine = {".gptlab-notes/a": "mine", ".gptlab-draft/a": "mine", ".gptlab-draft-2/a": "mine"}
    fill(tmp_path, mine | {".gptlab-draft-1/new/a": "1", f".gptlab-draft-1/{cache.MARK}": ""})
    write(tmp_path, FIRST)
    assert contents_of(tmp_path) == FIRST | mine


def test_two_exports_do_not_share_a_folder(tmp_path):
    with folders.writing(tmp_path, "gptlab.json", True), refused("Another call is writing"):
        write(tmp_path, FIRST)


@pytest.fixture(scope="module")
def package():
    return gl.convert(TINY, gl.Static(8))


def test_a_refusal_comes_before_the_work(package, tmp_path, monkeypatch):
    package.export(tmp_path)
    monkeypatch.delattr(exporting, "measure")
    with refused("exists already"):
        package.export(tmp_path)
    fill(tmp_path, {"Predictor.swift": "edited"})
    with refused("Predictor.swift has been edited"):
        package.export(tmp_path, overwrite=True)


def test_an_edited_manifest_is_gone_around(package, tmp_path):
    manifest = package.export(tmp_path) / "Package.swift"
    manifest.write_text(merged := manifest.read_text() + "// my targets")
    package.export(tmp_path, overwrite=True)
    assert manifest.read_text() == merged and (tmp_path / "Package.gptlab.swift").exists()


@pytest.mark.parametrize("overwrite", [False, True])
def test_with_no_record_nothing_is_replaced_and_each_file_is_named(overwrite, package, tmp_path):
    mine = dict.fromkeys(["report.html", f"{package.path.name}/a", "Predictor.swift"], "mine")
    fill(tmp_path, mine)
    with refused("mlpackage was not.*report.html was not.*Predictor.swift was not") as refusal:
        package.export(tmp_path, overwrite=overwrite)
    assert contents_of(tmp_path) == mine and "overwrite" not in str(refusal.value).split(": ")[-1]


def test_the_kit_works_the_same_way(study, tmp_path):
    kit = study.device_kit(tmp_path, defaults=[1])
    fill(kit, {"readings.csv": "mine"})
    study.device_kit(kit, overwrite=True)
    assert len(list(kit.rglob("*.mlpackage"))) == 2 and (kit / "readings.csv").exists()
    fill(kit, {"Package.swift": "edited"})
    with refused("Package.swift has been edited"):
        study.device_kit(kit, overwrite=True)


def test_a_saved_study_keeps_its_link_and_its_mode(study, tmp_path):
    gl.Study().save(real := tmp_path / "real.json").chmod(0o600)
    (link := tmp_path / "link.json").symlink_to(real)
    study.save(link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o600
    assert len(gl.Study.load(real)) == len(study)


def test_other_json_that_mentions_a_study_is_not_replaced(tmp_path):
    (path := tmp_path / "settings.json").write_text('{"opens": ["gptlab-study"]}')
    with refused("exists already"):
        gl.Study().save(path)
