"""A checkpoint, a package and a folder are known by their contents, wherever two of them meet."""

import asyncio
import json
import shutil

import pytest
from safetensors.torch import load_file, save_file
from support import ROOT, TINY, checkpoint, error, ids_for, portable, refused, with_tokenizer
from tokenizer_support import LINES, edit_json

import gptlab as gl
from gptlab import cache, cli
from gptlab.fit.exported import FOR_SWIFT


@pytest.fixture
def model(tmp_path):
    return with_tokenizer(tmp_path / "model")


def train(file, name="model.norm.weight"):
    tensors = load_file(file)
    tensors[name][0] += 1
    save_file(tensors, file, {"format": "pt"})


def test_a_package_is_used_only_with_the_model_that_it_was_made_from(model, tmp_path):
    first = gl.trim(model, LINES[:2], tmp_path / "small", 300)
    package = gl.convert(first, gl.Static(16))
    saved, loaded = package.save(tmp_path), gl.load(package)
    copy = gl.from_pretrained(shutil.copytree(tmp_path / "small", tmp_path / "copy"))
    assert gl.next_words(copy, saved, "The") == gl.next_words(first, loaded, "The")
    second = gl.trim(model, LINES[2:], tmp_path / "small", 300, overwrite=True)
    for call in (gl.next_words, gl.complete, gl.keystrokes, gl.quality):
        for each in (package, saved) if call is gl.quality else (package, saved, loaded):
            for now in (first, second):  # the first one's folder has changed under it
                with refused("differs in its tokenizer"):
                    call(now, each, "The rain")
    for call in (gl.measure, lambda package: package.export(tmp_path / "app")):
        with refused("differs in its tokenizer"):
            call(package)


def test_random_weights_are_not_a_checkpoints(model):
    with refused("differs in its weights"):
        gl.next_words(model, gl.convert(model.replace(checkpoint=None), gl.Static(8)), "The")


def test_a_tokenizer_may_be_added_after_converting(model, tmp_path):
    bare = checkpoint(tmp_path / "bare", "llama", vocab_size=model.vocab_size)
    package = gl.convert(bare, gl.Static(8))
    model.tokenizer().save_pretrained(tmp_path / "bare")
    assert (package.export(tmp_path / "app") / FOR_SWIFT).is_dir()


def test_a_config_that_was_edited_after_it_was_read_is_refused(model, tmp_path):
    edit_json(tmp_path / "model/config.json", rms_norm_eps=0.1)
    for call in (gl.convert, lambda model, shape: gl.compare(model, [shape])):
        with refused("config in .* has changed since it was read"):
            call(model, gl.Static(8))


def test_a_rewritten_shard_of_any_name_is_converted_afresh(tmp_path):
    checkpoint(tmp_path, "llama", shard="20KB")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-0", "part-0"))
    for shard in tmp_path.glob("model-0*"):
        shard.rename(tmp_path / shard.name.replace("model-0", "part-0"))
    model = gl.from_pretrained(tmp_path)
    gl.convert(model, gl.Static(8))
    train(tmp_path / json.loads(index.read_text())["weight_map"]["model.norm.weight"])
    assert error(portable(gl.convert(model, gl.Static(8))), model, ids_for(model, 8)) < 0.02


def test_one_changed_value_in_a_large_file_shows(tmp_path):
    model = checkpoint(tmp_path, "llama", vocab_size=20_000)
    train(tmp_path / "model.safetensors", "model.layers.0.input_layernorm.weight")
    assert model.current().checkpoint.differing_part(model.checkpoint) == "weights"


def test_a_kit_is_refused_once_its_checkpoint_or_its_package_has_changed(model, tmp_path):
    study = gl.Study.load(gl.compare(model, [gl.Static(8)]).save(tmp_path / "study.json"))
    own = gl.measure(gl.convert(model, gl.Static(8)).save(tmp_path))
    train(tmp_path / "model/model.safetensors")
    with refused("differs in its weights"):
        study.device_kit(tmp_path / "kit")
    gl.convert(model, gl.Static(8)).save(tmp_path, overwrite=True)
    with refused("has changed since it was measured"):
        own.device_kit(tmp_path / "kit")


@pytest.mark.thorough
def test_a_kit_takes_a_calibrated_package_from_the_cache_or_asks(tmp_path, empty_cache):
    model = checkpoint(tmp_path / "model", "llama", hidden_size=64, num_hidden_layers=1)
    options = {"weights": "int4", "calibration": [*range(90)] * 3}
    study = gl.Study.load(gl.compare(model, [gl.Static(8)], **options).save(tmp_path / "a.json"))
    assert study.runs[0].request.calibration_text is None
    study.device_kit(tmp_path / "kit")
    cache.clear()
    with refused("calibrated on a text of yours.*calibration="):
        study.device_kit(tmp_path / "again")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A package, and its folder with a phone's reading that is over 48 MB."""
    home = tmp_path_factory.mktemp("exported")
    (home / "sheet.csv").write_text("shape,peak,device\nstatic 8,60,iPhone 15")
    package = gl.convert(with_tokenizer(home / "model"), gl.Static(8))
    return package, package.export(home / "app", study=gl.read_readings(home / "sheet.csv"))


@pytest.mark.parametrize(
    ("pattern", "spoil", "message"),
    [
        ("**/weight.bin", lambda file: file.unlink(), "missing or have changed"),
        ("**/weight.bin", lambda file: file.write_bytes(file.read_bytes()[::-1]), "have changed"),
        ("**/bpe.safetensors", lambda file: file.unlink(), "bpe.safetensors"),
        ("**/tokenizer.json", lambda file: file.write_text("{}"), "tokenizer.json"),
        (FOR_SWIFT, lambda folder: (folder / "lexicon.safetensors").write_text("x"), "lexicon"),
        ("gptlab.json", lambda file: file.unlink(), "record gptlab.json is missing"),
        ("gptlab.json", lambda file: edit_json(file, lexicon_bytes=-(10**9)), "is damaged"),
        ("gptlab.json", lambda file: edit_json(file, package="../other.mlpackage"), "is damaged"),
    ],
)
def test_a_folder_that_has_changed_gets_no_verdict(pattern, spoil, message, exported, tmp_path):
    folder = shutil.copytree(exported[1], tmp_path / "app")
    (folder / "Predictor.swift").write_text("// the verdict does not rest on this")
    assert gl.check(folder, 100).verdict == "fits"
    spoil(next(folder.glob(pattern)))
    with refused(message):
        gl.check(folder, 100)
    assert cli.main(["check", str(folder), "--budget-mb", "100"]) == 2


def test_a_folder_from_before_the_record_opens_and_is_not_replaced(tmp_path):
    shutil.copytree(ROOT / "tests/released/version_2/prefill.mlpackage", tmp_path / "a.mlpackage")
    (tmp_path / "Predictor.swift").write_text("// Written by gptlab for a.mlpackage")
    assert gl.check(tmp_path, 200).verdict == "fits"
    with refused("Predictor.swift was not written by gptlab. Move them"):
        gl.convert(TINY, gl.Static(8)).export(tmp_path, overwrite=True)


def test_exporting_again_keeps_a_reading_of_this_package_alone(exported, tmp_path):
    package, folder = exported[0], shutil.copytree(exported[1], tmp_path / "app")
    for study in (None, gl.read_readings(exported[1].with_name("sheet.csv"))):
        with pytest.warns(UserWarning, match="Does not fit.*written anyway"):
            package.export(folder, overwrite=True, budget_mb=48, study=study)
        assert gl.check(folder, 48).verdict == "does not fit"
        assert "Does not fit" in (folder / "README.md").read_text()
        assert (folder / "gptlab.json").read_text().count('"reported"') == 1
    gl.convert(TINY, gl.Static(8)).export(folder, overwrite=True)
    assert gl.check(folder, 48).verdict == "fits"


@pytest.mark.thorough
def test_the_explorer_judges_only_what_a_folder_holds_now(tmp_path):
    checkpoint(tmp_path / "model", "gpt2")
    explorer = gl.Explorer()
    explorer._form.fill({"budget": "18"})
    explorer._actions.add(tmp_path / "model").result()
    explorer._actions.suggest().result()
    assert ">Fits<" in explorer.to_html(tmp_path / "report.html").read_text()
    checkpoint(tmp_path / "model", "gpt2", vocab_size=200_000)
    asyncio.run(explorer.run())
    explorer.to_html(tmp_path / "report.html")
    assert explorer._meter.found.verdict != "fits" and len(explorer.study) == 2
    assert [row.fit and row.fit.verdict for row in explorer._rows] == [None, "does not fit"]


def test_trimming_renumbers_or_drops_each_list_of_ids(model, tmp_path):
    from transformers import GenerationConfig

    tokenizer = model.tokenizer()
    (common,), last = tokenizer.encode(" the"), len(tokenizer) - 1
    ids = {"suppress_tokens": [common, last], "begin_suppress_tokens": [last]}
    ids |= {"bad_words_ids": [[last, common]], "sequence_bias": [[[last], -1.0]]}
    edit_json(tmp_path / "model/generation_config.json", **ids)
    small = gl.trim(model, "in the " * 20, tmp_path / "small", 270)
    config = GenerationConfig.from_pretrained(tmp_path / "small")
    assert config.suppress_tokens == small.tokenizer().encode(" the")
    assert not (config.begin_suppress_tokens or config.bad_words_ids or config.sequence_bias)


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_an_adapter_beside_its_base_weights_is_refused(name, model, tmp_path):
    (tmp_path / "model" / name).write_text("{}")
    for call in (
        lambda: gl.from_pretrained(tmp_path / "model"),
        lambda: gl.convert(model, gl.Static(8)),
    ):
        with refused("LoRA adapter: merge it"):
            call()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checkpoint_that_was_edited_on_windows(encoding, model, tmp_path):
    for file in (tmp_path / "model").glob("*.json"):
        file.write_bytes(file.read_text().encode(encoding))
    package = gl.convert(gl.from_pretrained(tmp_path / "model"), gl.Static(8))
    assert gl.check(package.export(tmp_path / "app")).verdict == "fits"
