"""What an exported folder holds, and whose files it spares. `test_swift.py` runs its Swift."""

import html
import re
import shutil

import pytest
import torch
from support import TINY, parses_as_swift, refused, with_tokenizer

import gptlab as gl
from gptlab import cli


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return with_tokenizer(tmp_path_factory.mktemp("model"), starts=True)


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_a_folder_for_ios(model, tmp_path):
    from transformers import AutoTokenizer

    package = gl.convert(model, gl.Static(16), kv_cache=True, prefill=4)
    assert package.export(tmp_path) == tmp_path
    beside = {"Package.swift", "Predictor.swift", "README.md", "Sources", "report.html"}
    beside |= {"gptlab.json", "Standalone"}
    assert names_in(tmp_path) == {package.path.name, *beside}
    assert all(parses_as_swift(path.read_text()) for path in tmp_path.rglob("*.swift"))
    tokenizer = tmp_path / "Sources/TextPrediction/Tokenizer"
    exported = AutoTokenizer.from_pretrained(tokenizer)
    assert exported.encode("The rain") == model.tokenizer().encode("The rain")
    assert {"bpe.safetensors", "pieces.safetensors"} < names_in(tokenizer)
    assert "startTokens: [Int32] = [0]" in next(tmp_path.rglob("ExportedText.swift")).read_text()
    assert "nextWords(after:" in (tmp_path / "README.md").read_text()
    (run,) = gl.measure(tmp_path / package.path.name, model=model).runs
    assert run.error is None


def test_a_later_export_leaves_nothing_of_an_earlier_one(model, tmp_path):
    gl.convert(model, gl.Static(16), kv_cache=True, prefill=4).export(tmp_path)
    later = gl.convert(TINY, gl.Static(8))
    with refused("exists already"):
        later.export(tmp_path)
    later.export(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.glob("*.mlpackage")] == [later.path.name]
    assert not list(tmp_path.rglob("tokenizer.json"))
    readme = (tmp_path / "README.md").read_text()
    assert "weights are random" in readme and "nextWords" not in readme


def test_the_users_readme_and_manifest_stay_even_when_overwriting(tmp_path):
    for name in ("README.md", "Package.swift"):
        (tmp_path / name).write_text("mine")
    gl.convert(TINY, gl.Static(8)).export(tmp_path, overwrite=True)
    assert (tmp_path / "README.md").read_text() == "mine"
    assert (tmp_path / "Package.swift").read_text() == "mine"
    assert "Package.gptlab.swift" in (tmp_path / "README.gptlab.md").read_text()


def test_a_package_that_fails_its_check_is_not_exported(tmp_path):
    def overflow(built):
        built.model.norm.weight.fill_(60_000)  # which fp16 holds, though not what comes of it

    model = with_tokenizer(tmp_path / "model", change=overflow)
    (folder := tmp_path / "app").mkdir()
    with refused("failed its check"):
        gl.convert(model, gl.Static(8)).export(folder)
    assert not names_in(folder)
    assert names_in(gl.convert(model, gl.Static(8), precision="fp32").export(folder))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("format", "words"),
    [("coreml", "writes a Swift class"), ("torchscript", "fromBlob(x, longArrayOf(1, 4))")],
)
def test_a_folder_for_a_module_of_ones_own(format, words, tmp_path):
    inputs = [gl.InputSpec("x", (1, 4))]
    package = gl.convert(torch.nn.Linear(4, 2), inputs=inputs, format=format)
    assert names_in(package.export(tmp_path)) - {"gptlab.json"} == {
        package.path.name,
        "README.md",
        "report.html",
    }
    assert words in (tmp_path / "README.md").read_text()


@pytest.mark.thorough
def test_a_later_export_keeps_the_tokenizers_switch_and_drops_swift_that_it_lacks(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    package = gl.convert(TINY, gl.Static(8))
    manifest = package.export(tmp_path) / "Package.swift"
    manifest.write_text(manifest.read_text().replace("Transformers = false", "Transformers = true"))
    package.export(tmp_path, overwrite=True)
    assert "usesSwiftTransformers = true" in manifest.read_text()
    own = gl.convert(torch.nn.Linear(4, 2), inputs=[gl.InputSpec("x", (1, 4))])
    own.export(tmp_path, overwrite=True)
    assert not list(tmp_path.rglob("*.swift")) and not (tmp_path / package.path.name).exists()


@pytest.fixture(scope="module")
def judged(model, tmp_path_factory):
    """A folder for the CPU, with a reading that is over 48 MB."""
    sheet = tmp_path_factory.mktemp("sheet") / "readings.csv"
    sheet.write_text("shape,peak,host\nstatic 16,60,<b>my* phone")
    app = {"budget_mb": 100, "app_mb": 15, "compute_units": "CPU_ONLY"}
    package = gl.convert(model, gl.Static(16), logits="last")
    folder = package.export(tmp_path_factory.mktemp("app"), study=gl.read_readings(sheet), **app)
    return package, folder


def test_the_folder_opens_with_its_verdict_and_a_sample(judged, model):
    package, folder = judged
    found, readme = gl.check(folder, 100, 15), (folder / "README.md").read_text()
    assert (
        readme.splitlines()[2] == f"**{found.answer}** {found.next_step}"
        and "last token's logits" in readme
    )
    assert "on the CPU alone" in found.answer and "reported from a device" in readme
    sample = ", ".join(gl.next_words(model, package, "See you tom"))
    assert readme.index(f"it suggests: {sample}") < readme.index("## Add it")
    report = (folder / "report.html").read_text()
    assert report.index(">Fits<") < report.index("A sample") < report.index("Memory, MB")
    assert "return .cpuOnly" in (folder / "Predictor.swift").read_text()
    assert str(model.checkpoint.folder) not in (folder / "gptlab.json").read_text()


def test_a_build_can_gate_on_the_folder(judged, tmp_path, capsys):
    def status(*flags):
        return cli.main(["check", str(judged[1]), "--budget-mb", *flags])

    assert status("100") == 0 and capsys.readouterr().out.count("\n") == 1
    assert status("48") == 1  # the folder carries its reading
    (sheet := tmp_path / "readings.csv").write_text("shape,peak,host\nstatic 16,200,MacBook")
    assert status("100", "--readings", str(sheet)) == 1
    assert status("100", "--readings", str(sheet), "--accept", "may fit") == 0
    assert status("100", "--compute-units", "ALL", "--json") == 0
    assert '"tokenizer":' in capsys.readouterr().out
    assert cli.main(["check", str(tmp_path)]) == 2


def test_a_folder_remembers_its_budget_and_agrees_with_check(model, tmp_path):
    package = gl.convert(model, gl.Range(1, 32, default=16), precision="fp32", weights="int8-block")
    high_mb = gl.check(package, None).high_mb
    for name, budget, verdict in [
        ("named", {"budget_mb": "keyboard"}, "fits"),
        ("close", {"budget_mb": high_mb + 5.01, "app_mb": 5}, "fits"),
        ("crowded", {"budget_mb": "keyboard", "app_mb": 70}, "may fit"),
    ]:
        folder = package.export(tmp_path / name, **budget)
        found = gl.check(folder)
        assert found.verdict == verdict and found.answer == gl.check(package, **budget).answer
        assert found.answer in (folder / "README.md").read_text()
        assert cli.main(["check", str(folder)]) == (verdict != "fits")
    assert gl.check(folder, app_mb=0).verdict == gl.check(folder, 100).verdict == "fits"
    assert gl.check(tmp_path / "named", 100).parts["app"] == 0
    assert gl.check(package.export(folder, overwrite=True)).answer == found.answer
    assert gl.check(package.export(folder, overwrite=True, app_mb=0)).verdict == "fits"
    assert "return .cpuOnly" in (folder / "Predictor.swift").read_text()
    assert "## Measure it on an iPhone" in (folder / "README.md").read_text()
    standalone = (folder / "Standalone/Predictor.swift").read_text()
    assert "nonisolated public final class Predictor" in standalone
    assert not re.search(r"^ *(public |private |final )*(struct|class|enum) ", standalone, re.M)


def test_a_reading_of_either_of_two_packages_gets_one_answer(model, tmp_path):
    (tmp_path / "readings.csv").write_text("shape,peak\nstatic 16,60")
    study = gl.compare(TINY, [gl.Static(16)]) + gl.read_readings(tmp_path / "readings.csv")
    package = gl.convert(model, gl.Static(16))
    folder = package.export(tmp_path / "app", budget_mb=48, study=study)
    found = gl.check(folder)
    assert found.verdict == "may fit" and found.answer == gl.check(package, 48, study=study).answer
    assert found.answer.partition(" it needs")[2] in html.unescape(
        (folder / "report.html").read_text()
    )


def test_the_folder_counts_the_tokenizer_that_its_manifest_turns_on(judged, tmp_path):
    folder = shutil.copytree(judged[1], tmp_path / "app")
    assert "gptlab's own" in gl.check(folder).reason
    manifest = folder / "Package.swift"
    manifest.write_text(manifest.read_text().replace("Transformers = false", "Transformers = true"))
    assert "swift-transformers" in gl.check(folder).reason
    (folder / "gptlab.json").write_text("{")
    with refused("gptlab.json is damaged"):
        gl.check(folder)
