"""What earlier releases saved opens whole. Never write these fixtures again: add others."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import msgspec
import pytest
from support import edited, error, ids_for, need, portable, refused, thorough

import gptlab as gl

TESTS = Path(__file__).parent
FIRST = TESTS / "released/version_1"
SECOND = TESTS / "released/version_2"
THIRD = TESTS / "released/version_3"
FOURTH = TESTS / "released/version_4"
THOROUGH = pytest.mark.thorough
LLAMA = gl.Llama(32, 1, 4, 2, 64, vocab_size=130, n_positions=16, initializer_range=0.2, seed=3)
MODEL = gl.GPT2(16, 2, 2, 32, vocab_size=130, n_positions=16, initializer_range=0.3, seed=3)
ANDROID = gl.GPT2(8, 1, 2, vocab_size=20, n_positions=16, initializer_range=0.3, seed=3)


def test_a_study_of_version_1(tmp_path):
    path = TESTS / "study/version_1.json"
    study = gl.Study.load(gl.Study.load(path).save(tmp_path / "again.json"))
    for old, run in zip(json.loads(path.read_text())["runs"], study.runs, strict=True):
        assert old.pop("checkpoint") is None
        assert old.pop("settings").items() <= run.settings.items()
        new = {name: getattr(run, name) for name in old}
        assert is_kept(old, json.loads(msgspec.json.encode(new)))
    assert [run.settings.get("graph") for run in study.runs] == ["traced"] * 2 + [None] * 3
    assert study.runs[1].request.shape == gl.Range(1, 512)
    assert study.plot("logits").data and study.plot("split").data
    assert len(list(study.device_kit(tmp_path / "kit").rglob("*.mlpackage"))) == 2


def test_a_run_of_version_1_keeps_its_checkpoint(tmp_path):
    saved = json.loads((TESTS / "study/version_1.json").read_text())
    saved["runs"][0] |= {"model": "mine", "checkpoint": str(tmp_path / "mine")}
    (tmp_path / "study.json").write_text(json.dumps(saved))
    run = gl.Study.load(tmp_path / "study.json").runs[0]
    assert (run.model, run.request.model.checkpoint.folder) == ("mine", str(tmp_path / "mine"))


@pytest.mark.parametrize(
    ("name", "model", "shape", "settings"),
    [
        ("range.mlpackage", MODEL, "range 1-16", {"graph": "traced"}),
        ("cached.mlpackage", MODEL, "static 16", {"kv_cache": True}),
        ("buckets.mlpackage", MODEL, "buckets 4, 8", {"logits": "last", "weights": "int4"}),
        pytest.param("range.pte", ANDROID, "range 1-8", {"format": "executorch"}, marks=THOROUGH),
    ],
)
def test_a_package_of_version_1_still_matches_its_seed(name, model, shape, settings):
    (run,) = gl.measure(FIRST / name, model=model).runs
    assert (run.model, run.shape, run.error) == (str(model), shape, None)
    assert (model.settings | settings).items() <= run.settings.items()


def test_a_cache_of_version_1_still_generates():
    loaded, ids = portable(FIRST / "cached.mlpackage"), ids_for(MODEL, 12)
    assert loaded.generate(ids, 3) == portable(FIRST / "range.mlpackage").generate(ids, 3)
    assert error(loaded, MODEL, ids[:5]) < 0.03


def test_a_module_of_version_1():
    (run,) = gl.measure(FIRST / "module.mlpackage").runs
    assert (run.model, run.shape, run.settings["target"]) == ("Linear", "range 1-8", "iOS15")


def is_kept(old, new):
    """Whether `new` says all that `old` does. A later release may add fields."""
    if isinstance(old, dict):
        return all(key in new and is_kept(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_kept, old, new))
    return old == new


def with_plan_notes_apart(runs):
    """Releases up to the third kept a reading's "It has no plan" in its note."""
    readings = [run for run in runs if run["source"] == "reported"]
    for run in readings:
        start = run["note"].index("It has no plan")
        run["note"], run["plan_note"] = run["note"][:start].strip(), run["note"][start:]
    return runs


def test_a_study_of_version_2(tmp_path):
    study = gl.Study.load(SECOND / "study.json")
    old = json.loads((SECOND / "study.json").read_text())
    new = json.loads(study.save(tmp_path / "again.json").read_text())
    assert is_kept(with_plan_notes_apart(old["runs"]), new["runs"])
    assert not is_kept(old["runs"][0], new["runs"][1])
    families = [run.request.model.MODEL_TYPE for run in study.runs[:6]]
    assert families == ["llama", "gpt2", "qwen2", "qwen3", "gemma3_text", "gpt_neox"]
    assert study.runs[0].request.model == LLAMA and study.runs[-1].source == "reported"
    assert study.plot("logits").data and study.plot("split").data


@pytest.mark.parametrize(
    ("release", "shape"), [(SECOND, "range 1-8"), (THIRD, "static 8"), (FOURTH, "static 8")]
)
def test_an_explorers_file(release, shape, tmp_path):
    explorer = gl.Explorer(shutil.copy(release / "explorer.json", tmp_path))
    saved = json.loads((release / "explorer.json").read_text())["form"]
    form = explorer._form
    assert (form.request, form.budget.own_app_mb) == (explorer.study.runs[0].request, None)
    if release != FOURTH:
        del saved["values"]["preset"], saved["values"]["checkpoint"]  # the base says both
        del saved["values"]["app_mb"], saved["has_tokenizer"]
    assert is_kept(saved, json.loads(json.dumps(form.saved())))
    assert [(run.shape, run.settings["n_embd"]) for run in explorer.study.runs] == [(shape, 32)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("prefill.mlpackage", {"prefill": 4, "logits": "last", "graph": "own"}),
        ("mixed.mlpackage", {"weights": "mixed"}),
        pytest.param("cached.pte", {"prefill": 4, "weights": "int8"}, marks=THOROUGH),
    ],
)
def test_a_package_of_version_2_still_matches_its_seed(name, settings):
    (run,) = gl.measure(SECOND / name, model=LLAMA).runs
    assert (run.request.model, run.shape, run.error) == (LLAMA, "static 16", None)
    assert settings.items() <= run.settings.items() and run.max_logit_error is not None


@pytest.mark.parametrize("release", [THIRD, FOURTH])
def test_a_study_with_core_ai(release, tmp_path):
    study = gl.Study.load(release / "study.json")
    old = json.loads((release / "study.json").read_text())["runs"]
    new = json.loads(study.save(tmp_path / "again.json").read_text())["runs"]
    assert is_kept(with_plan_notes_apart(old) if release == THIRD else old, new)
    assert [run.runtime for run in study.runs[:2]] == ["portable", "coreai"]


@pytest.mark.parametrize(
    "pattern", ["exported/*.mlpackage", thorough("cached.pte"), thorough("cached.aimodel")]
)
@pytest.mark.parametrize("release", [THIRD, FOURTH])
def test_a_later_package_still_matches_its_seed(release, pattern):
    if pattern.endswith(".aimodel") and not find_spec("coreai"):
        need("the coreai extra is not installed")
    (path,) = release.glob(pattern)
    (run,) = gl.measure(path, model=LLAMA).runs
    assert (run.request.model, run.settings["prefill"], run.error) == (LLAMA, 4, None)
    assert run.max_logit_error is not None


@pytest.mark.parametrize("release", [THIRD, FOURTH])
def test_an_ios_folder_is_checked_and_replaced(release, tmp_path):
    """The fixture lacks its report, which has 5 MB of plotly."""
    folder = shutil.copytree(release / "exported", tmp_path / "app")
    found = gl.check(folder, 200, 15)
    assert (found.verdict, found.compute_units) == ("fits", "CPU_ONLY")
    recorded = json.loads((folder / "gptlab.json").read_text())["runs"]
    assert [run.runtime for run in found.subject.runs] == [run["runtime"] for run in recorded]
    package = gl.convert(LLAMA, gl.Static(8))
    package.export(folder, overwrite=True)
    assert [path.name for path in folder.glob("*.mlpackage")] == [package.path.name]


@THOROUGH
@pytest.mark.parametrize("release", [SECOND, THIRD, FOURTH])
def test_an_android_folder_is_checked_verified_run_and_replaced(release, tmp_path):
    """Its queries, keys and values were compressed as one tensor, and each is too small alone."""
    model = gl.GPT2(32, 1, 2, 64, vocab_size=70, n_positions=16, seed=3, initializer_range=0.2)
    folder = shutil.copytree(release / "android", tmp_path / "app")
    assert gl.check(folder, "android 4 GB").verdict == "fits"
    (path,) = folder.glob("*.pte")
    (run,) = gl.measure(path, model=model).runs
    assert run.error is None and 0 < run.kl_divergence < 0.01
    assert error(gl.load(path), model, ids_for(model, 16)) < 0.1
    if release != SECOND:  # the second's folders have no record
        package = gl.convert(model, gl.Static(8), format="executorch")
        package.export(folder, overwrite=True)
        assert [each.name for each in folder.glob("*.pte")] == [package.path.name]


def test_a_package_from_a_later_release_asks_for_an_upgrade(tmp_path):
    def restamp(message):
        message.description.metadata.userDefined["gptlab"] = '{"version": 99}'

    with refused("newer gptlab"):
        gl.plan(edited(FIRST / "range.mlpackage", tmp_path, restamp))
