"""One verdict, wherever it is asked for."""

import json
import re
from dataclasses import replace
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from support import POST, POST_SHAPES, TINY, edited, refused

import gptlab as gl
from gptlab import cli
from gptlab.files import MB
from gptlab.measurement.run import Run


@pytest.fixture(scope="module")
def packages():
    return [gl.convert(POST, shape) for shape in POST_SHAPES]


def readings(tmp_path, text):
    (tmp_path / "readings.csv").write_text(text)
    return gl.read_readings(tmp_path / "readings.csv")


def test_of_the_posts_packages_only_the_static_one_fits(packages):
    wanted = ["fits", "may fit", "does not fit", "may fit"]
    assert [gl.check(package, 60).verdict for package in packages] == wanted
    assert [gl.check(gl.estimate(POST, shape), 60).verdict for shape in POST_SHAPES] == wanted
    assert "flexible shape" in gl.check(packages[1], 60).reason


@pytest.mark.thorough
def test_with_the_posts_readings_the_flexible_ones_do_not_fit(packages, tmp_path):
    study = gl.compare(POST, POST_SHAPES) + gl.read_readings("post_readings.csv")
    found = [gl.check(package, 60, study=study) for package in packages]
    wanted = ["fits"] + ["does not fit"] * 3
    assert [each.verdict for each in found] == wanted
    assert [each.low_mb for each in found[1:]] == [227, 281, 328]
    report = study.to_html(tmp_path / "report.html", budget_mb=60).read_text()
    assert re.findall(r">(fits|may fit|does not fit)</b></td>", report.lower()) == wanted
    parts = found[3].parts
    assert sum(parts.values()) == pytest.approx(328) and parts["runtime"] > 290
    ends = study.plot("bars", limit_mb=48).data[-1].x
    assert ends[:2] == pytest.approx((found[0].low_mb, found[0].high_mb))


def test_the_ends_of_a_compressed_package_and_the_apps_share():
    estimate = gl.estimate(POST, gl.Static(64), logits="last", weights="int8")
    alone, beside = gl.check(estimate, 15), gl.check(estimate, 15, app_mb=6)
    assert alone.low_mb < 11 and 34 < alone.high_mb < 36
    assert (alone.verdict, beside.verdict) == ("may fit", "does not fit")
    assert beside.high_mb == pytest.approx(alone.high_mb + 6)


def compressed(target):
    return gl.estimate(POST, gl.Static(64), logits="last", weights="int8", target=target)


def on_a_mac(estimate, **figures):
    return gl.Study(
        [Run("measured", estimate.request, need=estimate.need, runtime="coreml", **figures)]
    )


@pytest.mark.parametrize("target", ["iOS16", "iOS17", "iOS18"])
def test_a_mac_never_proves_that_weights_stay_compressed(target):
    estimate = compressed(target)
    planned = gl.check(estimate, 15)
    found = gl.check(estimate, 15, study=on_a_mac(estimate, load_peak=11 * MB))
    assert "11.0 MB was measured on Core ML on a Mac" in found.reason
    assert (found.verdict, found.high_mb) == ("may fit", planned.high_mb)
    assert found.low_mb == (estimate.weight_bytes + estimate.peak_bytes) / MB


@pytest.mark.parametrize(
    ("host", "verdict"),
    [
        ("arm64 Version 15.1 (Build 24B83)", "may fit"),
        ("MacBook Air", "may fit"),
        ("MacBookPro18,3", "may fit"),
        ("iPhone 15 Simulator", "may fit"),
        ("Mackenzie's iPhone", "fits"),
        ("Mac's iPad", "fits"),
        ("iPhone15,2 Version 17.4 (Build 21E219)", "may fit"),
        ("iPhone 12, iOS 18", "may fit"),
        ("iPhone15,2 Version 16.7 (Build 20H19)", "fits"),
        ("iPhone 17", "fits"),
    ],
)
def test_a_reading_from_a_later_system_does_not_speak_for_ios_16(host, verdict, tmp_path):
    study = readings(tmp_path, f'shape,load peak,host\nstatic 64,12,"{host}"')
    found = gl.check(compressed("iOS16"), 15, study=study)
    assert found.verdict == verdict
    is_a_mac = any(word in host for word in ("arm64", "MacBook", "Simulator"))
    assert (gl.check(compressed("iOS17"), 15, study=study).verdict == "fits") != is_a_mac


def test_someone_elses_package_has_its_target_read_from_the_file(tmp_path):
    package = gl.convert(POST, gl.Static(64), logits="last", weights="int8")
    foreign = edited(package, tmp_path, lambda model: model.description.ClearField("metadata"))
    assert "a keyboard before iOS 18 is 62 MB" in gl.check(foreign).answer


def test_the_neural_engines_memory_must_fit_too():
    estimate = gl.estimate(TINY, gl.Static(8))
    found = gl.check(estimate, 48, study=on_a_mac(estimate, load_peak=9 * MB, neural_peak=40 * MB))
    assert (found.verdict, found.high_mb) == ("may fit", 49)
    assert "49.0 MB was measured on Core ML on a Mac" in found.next_step


def test_the_portable_runtime_and_a_short_run_change_nothing():
    package = gl.convert(TINY, gl.Static(64))
    (run,) = gl.measure(package, "portable").runs
    measured = gl.check(package, 48, study=gl.Study([replace(run, load_peak=900 * MB)]))
    assert (measured.reason, measured.source) == (gl.check(package, 48).reason, "planned")
    buckets = gl.convert(TINY, gl.Buckets([4, 128]))
    (short,) = gl.measure(buckets, length=4).runs
    assert short.need.working == gl.plan(buckets).peak_bytes > 10 * short.planned_activations


@pytest.mark.parametrize(
    ("table", "verdict"),
    [
        ("shape,load peak\nrange 1-64,30", "fits"),
        ("shape,load peak\nrange 1-64,60", "does not fit"),
        ("shape,settled\nrange 1-64,30", "may fit"),
        ("shape,load peak,sampled every\nrange 1-64,30,1 s", "may fit"),
        ("shape,load peak,length\nrange 1-64,30,8", "may fit"),
        ("shape,load peak,error\nrange 1-64,30,killed", "may fit"),
        ("shape,load peak,error\nrange 1-64,,killed", "may fit"),
        ("shape,load peak\nrange 1-64,2", "may fit"),
        ("shape,load peak,model\nrange 1-64,0,gpt2", "may fit"),
        ("shape,load peak,note\nrange 1-64,30,crashed on launch", "may fit"),
        ("shape,load peak,note\nrange 1-64,30,iOS 18.0 crashed", "may fit"),
        ("shape,load peak,Result\nrange 1-64,30,Jetsam", "may fit"),
        ("shape,load peak,Crashed?\nrange 1-64,30,yes", "may fit"),
        ("shape,load peak,Crashes\nrange 1-64,30,3", "may fit"),
        ("shape,load peak,Crashed?\nrange 1-64,30,no", "fits"),
        ("shape,load peak,Jetsam limit (MB)\nrange 1-64,30,77", "fits"),
        ("shape,load peak,note\nrange 1-64,30,no crash or kill", "fits"),
        ("shape,load peak,note\nrange 1-64,30,It didn't crash", "fits"),
        ("shape,load peak\nrange 1-64,killed", "may fit"),
        ("shape,load peak\nrange 1-64,>30", "may fit"),
        ("shape,load peak\nrange 1-64,30+", "may fit"),
        ("shape,load peak\nrange 1-64,≥ 50 MB", "does not fit"),
        ("shape,load peak,model\nrange 1-64,30,another", "may fit"),
        ("shape,load peak,weights\nrange 1-64,30,int8", "may fit"),
    ],
)
def test_a_reading_settles_only_what_it_saw(table, verdict, packages, tmp_path):
    assert gl.check(packages[1], 48, study=readings(tmp_path, table)).verdict == verdict


def test_a_reading_that_could_be_of_another_model_settles_nothing(packages, tmp_path):
    study = gl.compare(TINY, [gl.Range(1, 64)]) + readings(tmp_path, "shape,peak\nrange 1-64,1")
    assert gl.check(packages[1], 48, study=study).verdict == "may fit"


def test_a_high_reading_that_may_be_of_another_package_is_a_doubt(packages, tmp_path):
    study = gl.compare(TINY, [gl.Static(64)]) + readings(tmp_path, "shape,peak\nstatic 64,90")
    found = gl.check(packages[0], 60, study=study)
    assert found.verdict == "may fit" and "may be for another package" in found.next_step
    assert (found.high_mb, found.source) == (90, "planned, reported")


def test_a_reading_of_the_load_says_nothing_of_the_logits(packages, tmp_path):
    study = readings(tmp_path, "shape,load peak\nrange 1-512,22")
    assert gl.check(packages[2], 48, study=study).verdict == "may fit"


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        ("64,>55,", "may fit"),
        ("32,300,", "may fit"),
        ("128,300,", "fits"),
        ("64,30,did not load", "may fit"),
        ("64,30,no output because it crashed", "may fit"),
        ("64,30,EXC_RESOURCE", "may fit"),
        ("64,30,0 crashes", "fits"),
        ("64,30,crash-free", "fits"),
    ],
)
def test_a_row_can_cast_doubt_on_a_class(row, verdict, packages, tmp_path):
    study = readings(tmp_path, f"shape,peak,note\n{row}")
    assert gl.check(packages[0], 60, study=study).verdict == verdict


def test_a_ptl_is_sized_by_its_contents(tmp_path):
    package = gl.convert(TINY, gl.Static(8), format="torchscript")
    with (
        ZipFile(package) as archive,
        ZipFile(tmp_path / "again.ptl", "w", ZIP_DEFLATED) as again,
    ):
        for name in archive.namelist():
            again.writestr(name, archive.read(name))
    assert (tmp_path / "again.ptl").stat().st_size < package.path.stat().st_size
    assert gl.check(tmp_path / "again.ptl").low_mb == gl.check(package).low_mb


def test_a_bare_length_is_a_static_shape(packages, tmp_path):
    assert gl.check(packages[0], 60, study=readings(tmp_path, "shape,peak\n64,90")).low_mb == 90


def test_a_keyboards_limit_follows_the_target_and_brings_its_app():
    old, new = (gl.check(gl.estimate(TINY, gl.Static(8), target=t)) for t in ("iOS17", "iOS18"))
    assert [(each.limit.mb, each.parts["app"]) for each in (old, new)] == [(62, 40), (77, 40)]
    assert "Your own code is assumed to take 40 MB" in new.reason
    estimate = gl.estimate(TINY, gl.Static(8))
    assert [gl.check(estimate, *budget).parts["app"] for budget in ([77], ["keyboard", 0])] == [
        0,
        0,
    ]
    assert "takes the whole budget" in gl.check(estimate, 30, 30).next_step


def test_figures_show_which_side_of_the_budget_they_are_on(packages, tmp_path):
    found = gl.check(packages[1], 48, study=readings(tmp_path, "shape,peak\nrange 1-64,48.04"))
    assert found.answer.endswith("it needs 48.04 MB; the budget is 48 MB.")


def test_what_cannot_be_planned_never_fits():
    found = gl.check(gl.convert(TINY, gl.Static(8), format="torchscript"), 48)
    assert (found.verdict, found.high_mb) == ("may fit", None)


@pytest.mark.parametrize(
    ("which", "flags", "status"),
    [
        ([0], ["--budget-mb", "keyboard", "--app-mb", "0"], 0),
        ([0], ["--budget-mb", "keyboard"], 1),
        ([0], ["--budget-mb", "60", "--app-mb", "12"], 1),
        ([0, 1], ["--budget-mb", "60"], 1),
        ([0, 1, 2], [], 0),
        ([1], ["--fail-on", "unwritten-state", "--fail-on", "flexible-shape"], 1),
        ([0], ["--fail-on", "flexible-shape"], 0),
        ([0], ["--fail-on", "flexible"], 2),
        ([0], ["--app-mb", "-1"], 2),
    ],
)
def test_the_commands_status(which, flags, status, packages):
    assert cli.main(["check", *(str(packages[i].path) for i in which), *flags]) == status


def test_the_command_prints_only_json(packages, capsys):
    paths = [str(package.path) for package in packages]
    cli.main(["check", *paths, "--budget-mb", "48", "--json"])
    for path, row in zip(paths, json.loads(capsys.readouterr().out), strict=True):
        found = gl.check(path, 48)
        codes = [finding["code"] for finding in row.pop("findings")]
        assert codes == [finding.code for finding in found.findings]
        fields = ("verdict", "low_mb", "high_mb", "parts", "reason")
        assert row == {"package": path} | {name: getattr(found, name) for name in fields}


def test_a_study_must_be_one(packages):
    with refused("takes a Study"):
        gl.check(packages[0], 48, study="study.json")


def test_two_fine_tunes_with_one_name_and_size_share_no_runs_or_verdicts(tmp_path):
    models = []
    for seed, parent in enumerate("ab"):
        TINY.replace(seed=seed).reference().save_pretrained(tmp_path / parent / "final")
        models.append(gl.from_pretrained(tmp_path / parent / "final"))
    one, other = (gl.sweep(model, shape=gl.Static(8)) for model in models)
    assert one.runs[0].model == other.runs[0].model and one.runs != other.runs
    heavy = gl.Study([replace(one.runs[0], load_peak=90 * MB, runtime="coreml")])
    study = gl.Study.load((heavy + other).save(tmp_path / "study.json"))
    packages = [gl.convert(model, gl.Static(8)) for model in models]
    copies = [package.save(tmp_path / name) for package, name in zip(packages, "ab", strict=True)]
    for pair in (packages, copies):
        assert [gl.check(each, 48, study=study).verdict for each in pair] == ["may fit", "fits"]
