"""The pictures of a plan and of quality hold the figures that they are drawn from."""

import pytest
import torch
from support import TINY, refused

import gptlab as gl
from gptlab.files import MB, megabytes
from gptlab.models import readable
from gptlab.ui import display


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
    monkeypatch.setattr(display, "show", shown.extend)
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
        (gl.Llama(64, 2, 4, seed=3), "Llama, 64 wide, 2 layers, seed=3"),
        ("owner/gpt2 12w", "owner/gpt2 12w"),
    ],
)
def test_a_model_has_a_name_for_people(model, name):
    assert readable(model) == name
