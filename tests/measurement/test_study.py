import pytest
from support import refused

import gptlab as gl


def test_a_saved_study_opens_whole(study, tmp_path):
    both = study + gl.read_readings("post_readings.csv")
    assert gl.Study.load(both.save(tmp_path / "a.json")).runs == both.runs


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace('"version":2', '"version":3'), "newer gptlab"),
        (lambda text: text[:500], "damaged"),
        (lambda text: text.replace('"measured"', '"guessed"'), "damaged"),
        (lambda text: "[]", "not a gptlab study"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_by_name(study, tmp_path, spoil, message):
    path = study.save(tmp_path / "a.json")
    path.write_text(spoil(path.read_text()))
    with refused(f"a.json.*{message}"):
        gl.Study.load(path)


def test_a_failed_save_keeps_the_old_file(study, tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    path = study.save(tmp_path / "a.json")
    monkeypatch.setattr("pathlib.Path.write_bytes", fill_the_disk)
    with refused("No space left"):
        (study + study).save(path)
    assert gl.Study.load(path).runs == study.runs
    assert list(tmp_path.iterdir()) == [path]


def test_an_empty_study_has_a_table():
    assert gl.Study().table().empty
