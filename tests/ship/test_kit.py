import json
import re

import pytest
from support import TINY, parses_as_swift, refused

import gptlab as gl
from gptlab.files import MB
from gptlab.measurement.probe import PHASES
from gptlab.ship.swift import HERE


@pytest.fixture(scope="module")
def kit(study, tmp_path_factory):
    saved = gl.Study.load(study.save(tmp_path_factory.mktemp("saved") / "study.json"))
    return saved.device_kit(tmp_path_factory.mktemp("kit"), defaults=[1, 99])


@pytest.fixture(scope="module")
def trials(kit):
    return json.loads(next(kit.rglob("trials.json")).read_text())


def source(name):
    return next(HERE.rglob(f"{name}.swift")).read_text()


def test_the_swift_parses(kit):
    files = list(kit.rglob("*.swift"))
    assert len(files) == 5
    assert [file.name for file in files if not parses_as_swift(file.read_text())] == []


def test_each_package_is_tried_on_each_unit_and_with_another_default(kit, trials):
    packages = sorted(kit.rglob("*.mlpackage"))
    shapes = [str(gl.load(package, "portable")._layout.shape) for package in packages]
    assert shapes == ["static 8", "range 1-16", "range 1-16 default 1"]
    assert [(t["file"], t["computeUnits"]) for t in trials] == [
        (p.name, n) for p in packages for n in range(4)
    ]


def test_the_trials_have_the_fields_that_swift_decodes(trials):
    def fields(file, name):
        return re.findall(
            r"let (\w+):", re.search(rf"struct {name}\b.*?\n}}", source(file), re.S)[0]
        )

    assert fields("MemoryKit", "Trial") == list(trials[0])
    assert fields("Predictor", "PackageLayout") == list(trials[0]["layout"])


def test_the_csv_that_swift_writes_is_the_one_that_is_read(study, trials, tmp_path):
    """The header, the two row templates and the phases all come from the Swift source."""
    columns = re.search(r'columns =\s*"(.*)"', source("Predictor"))[1]
    header = re.search(r'header = "(.*)"', source("Recorder"))[1]
    header = header.replace(r"\(Footprint.columns)", columns)
    prefix = re.search(r'prefix = "(.*)"', source("Recorder"))[1]
    row = re.search(r'row = "(.*)\\n"', source("Recorder"))[1].replace(r"\(prefix)", prefix)
    phases = ["compile", *dict.fromkeys(re.findall(r'enter\("([a-z ]+)"\)', source("MemoryKit")))]
    phases.append(phases.pop(phases.index("done")))
    assert phases == [*PHASES, "done"]

    lines = [header]
    for launch, (trial, reached) in enumerate([(trials[0], phases), (trials[4], phases[:3])]):
        for ms, phase in enumerate(reached):
            values = {
                "label": trial["label"],
                "Footprint.quoted(Footprint.device)": '"iPhone1,1"',
                "phase": phase,
            }
            values |= {
                "UUID().uuidString.prefix(8)": launch,
                "ms": 2.0 * ms,
                "Footprint.quoted(error)": '""',
            }
            values |= {"bytes": MB * {"compile": 500, "baseline": 10, "load": 210}.get(phase, 30)}
            lines.append(row)
            for name, value in values.items():
                lines[-1] = lines[-1].replace(rf"\({name})", str(value))
    (tmp_path / "readings.csv").write_text("\n".join(lines))

    whole, killed = (study + gl.read_readings(tmp_path / "readings.csv")).runs[2:]
    assert (whole.load_peak, whole.settled, whole.error) == (200 * MB, 20 * MB, None)
    assert (whole.host, whole.settings["compute_units"], whole.coarse) == (
        "iPhone1,1",
        "CPU_ONLY",
        False,
    )
    assert whole.unexplained > 199 * MB
    assert (killed.shape, killed.load_peak) == (
        "range 1-16",
        200 * MB,
    ) and "during load" in killed.error


def test_a_kit_spares_an_earlier_one_and_needs_a_package(study, kit, tmp_path):
    with refused("exists already"):
        study.device_kit(kit)
    with refused("no Core ML language model"):
        gl.read_readings("post_readings.csv").device_kit(tmp_path)


def test_the_experiment_changes_one_thing_at_a_time(tmp_path):
    study = gl.compare(TINY, [gl.Static(8), gl.Range(1, 64)], graph="traced")
    kit = study.device_kit(tmp_path, one_at_a_time=True)
    trials = json.loads(next(kit.rglob("trials.json")).read_text())
    *launches, recipe = (trial["label"].split(",") for trial in trials)
    start, all_four = launches[0], launches[5]

    def distance(one, other):
        return sum(a != b for a, b in zip(one, other, strict=True))

    assert [distance(start, each) for each in launches] == [0, 1, 1, 1, 1, 4, 3, 3, 3, 3]
    assert [distance(all_four, each) for each in launches[6:]] == [1] * 4
    assert {"int8-block", "fp32", "CPU_ONLY", "range 1-64 default 16"} < set(recipe)
    assert len(list(kit.rglob("*.mlpackage"))) == 9
