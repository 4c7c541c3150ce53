"""The pictures of a plan and of quality hold the figures that they are drawn from."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch
from support import MARKUP, TINY, refused

import gptlab as gl
from gptlab.files import MB, megabytes
from gptlab.measurement.identity import Label
from gptlab.ui import display
from gptlab.ui.plots.figures import drawn
from gptlab.ui.still import SVG, with_still


def test_a_plans_pictures():
    plan = gl.plan(gl.convert(TINY, gl.Range(1, 16)))
    assert max(plan.plot("live").data[0].y) == plan.peak_bytes / MB
    assert sum(plan.plot("weights").data[0].x) == pytest.approx(plan.weight_bytes / MB)
    activations = plan.plot("lengths").data[0]
    assert (activations.x[0], activations.x[-1]) == (1, 16)
    assert activations.y[0] < activations.y[-1] == plan.peak_bytes / MB
    with refused("kind"):
        plan.plot("pie")


def test_quality_plots_each_package_by_size_and_agreement(monkeypatch):
    shown = []
    monkeypatch.setattr("gptlab.ui.pages.quality.show", shown.extend)
    packages = [gl.convert(TINY, gl.Static(16), weights=weights) for weights in (None, "int8")]
    qualities = gl.quality(TINY, packages)
    qualities._ipython_display_()
    plot, table, _ = shown
    points = plot["application/vnd.plotly.v1+json"]["data"]
    assert [(*point["x"], *point["y"]) for point in points] == [
        (each.package_mb, each.top1_agreement) for each in qualities
    ]
    assert "int8" in table["text/html"]


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0.0 MB"), (4, "4 bytes"), (12_595, "12.3 KB"), (2**19, "0.5 MB"), (2**31, "2,048.0 MB")],
)
def test_a_small_size_keeps_its_digits(size, text):
    assert megabytes(size) == text


def test_a_package_of_fixed_shapes_has_no_length():
    plan = gl.plan(gl.convert(torch.nn.Linear(4, 2), inputs=[gl.InputSpec("x", (1, 4))]))
    assert "length" not in repr(plan) and "e-0" not in repr(plan)
    assert plan.plot("lengths").layout.xaxis.ticktext == ("its only shape",)
    assert "16 bytes" in plan.plot("weights").data[0].text


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (gl.GPT2(), "GPT-2, 192 wide, 1 layer"),
        (gl.Llama(64, 2, 4, seed=3), "Llama, 64 wide, 2 layers"),
    ],
)
def test_a_model_has_a_name_for_people(model, name):
    assert model.title == name


def still_of(figure):
    picture = ElementTree.fromstring(with_still(drawn(figure))[SVG])
    return [each.text for each in picture.iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.parametrize("kind", ["curves", "bars", "split", "waterfall", "logits"])
def test_a_still_picture_has_its_plots_title_and_figures(study, kind):
    figure = study.plot(kind, limit_mb=30)
    texts = still_of(figure)
    assert figure.layout.title.text in texts and (kind == "logits" or "limit: 30 MB" in texts)
    for trace in figure.data:
        if trace.type != "heatmap":
            assert set(filter(None, trace.text or ())) <= set(texts)


def test_a_still_picture_keeps_markup_as_text(study):
    run = replace(study.runs[0], request=None, label=Label(shape=f"{MARKUP}\x00 日本語"))
    assert any(MARKUP in text and "日本語" in text for text in still_of(gl.Study([run]).plot()))


def test_every_exporter_finds_a_picture_in_a_plots_output(study, monkeypatch):
    shown = []
    monkeypatch.setattr(display, "display", lambda *bundles, raw: shown.extend(bundles))
    study.plot()._ipython_display_()
    assert "<svg" in shown[0][SVG]


def test_a_sweeps_plot_keeps_the_runs_with_a_setting_unset():
    study = gl.sweep(TINY, shape=gl.Static(8), weights=[None, "int8"])
    assert set(study.plot(x="weights").data[0].x) == {"unset", "int8"}
    assert study.plot(x="weights", y="weights").data
