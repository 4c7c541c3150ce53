"""A study's memory: curves aligned by phase, and peaks as bars."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gptlab.errors import GptlabError
from gptlab.files import MB
from gptlab.fit import Budget, Subject, phrase
from gptlab.fit.judge import judge
from gptlab.measurement.probe import PHASES
from gptlab.measurement.run import Run
from gptlab.ui.names import named
from gptlab.ui.plots.figures import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    RED,
    SKY,
    Figure,
    by_row,
    figure,
    plain,
)

DASHES = ("solid", "dash", "dot", "dashdot")


def line_style(number: int) -> dict[str, str]:
    """Once the colours run out, they are used again with another kind of dash."""
    laps, place = divmod(number, len(COLOURS))
    return {"color": COLOURS[place], "dash": DASHES[laps % len(DASHES)]}


def curves(runs: Sequence[Run], limit_mb: float | None = None) -> Figure:
    """Each phase gets the same width, so that runs of different speeds line up."""
    present = dict.fromkeys(phase.name for run in runs for phase in run.curve)
    order = [name for name in dict.fromkeys([*PHASES, *present]) if name in present]
    shown = {plain(name): run for name, run in named(runs).items() if run.curve}
    peaks = [max(phase.peak for phase in run.curve) / MB for run in shown.values()]
    made = figure(
        "Memory footprint in each phase",
        height=360 + 20 * len(shown),
        yaxis={"title": "MB over the baseline", "rangemode": "tozero"},
        legend={"orientation": "h", "y": -0.1, "yanchor": "top"},
        margin_t=45,
    )
    made.update_xaxes(
        tickvals=[index + 0.5 for index in range(len(order))],
        ticktext=list(map(plain, order)),
        range=[0, len(order)],
        showgrid=False,
    )
    # The explorer numbers its runs, so that each keeps its colour.
    are_numbered = len({run.number for run in shown.values()} - {None}) == len(shown)
    for place, (name, run) in enumerate(shown.items()):
        x, y, ms = _samples(run, order)
        peak = peaks[place]
        text = _label(peak, run.coarse)
        legend = {"name": f"{name}: peak {text} MB", "legendgroup": name}
        line = line_style((run.number or 0) if are_numbered else place)
        hover = "%{y:.1f} MB, %{customdata:.0f} ms into the phase"
        made.add_scatter(
            x=x, y=y, mode="lines", line=line, customdata=ms, hovertemplate=hover, **legend
        )
        is_crowded = any(abs(peak - other) < 0.05 * max(peaks) for other in peaks[:place])
        made.add_scatter(
            x=[float(x[y.argmax()])],
            y=[peak],
            mode="markers+text",
            marker={"color": line["color"], "symbol": "x" if run.error else "diamond", "size": 9},
            text=["" if is_crowded else text],
            textposition="top left",
            textfont_color=line["color"],
            hovertemplate="peak: %{y:.1f} MB",
            cliponaxis=False,
            showlegend=False,
            **legend,
        )
    for index in range(1, len(order), 2):
        made.add_vrect(index, index + 1, fillcolor=GREY, opacity=0.08, line_width=0)
    if limit_mb:
        made.layout.title.text += ": mapped weights must fit too"
        made.add_hline(limit_mb, **_limit_style(limit_mb))
    return made


def small_curves(runs: Sequence[Run], focus: Run | None) -> Figure:
    """For the explorer, whose list of runs is the legend."""
    made = curves(runs).update_layout(title=None, showlegend=False, height=165, margin_t=18)
    made.update_layout(font_size=12, margin_b=0, yaxis_title="MB")
    made.update_traces(text=None)
    for run, curve in zip(runs, made.select_traces({"mode": "lines"}), strict=True):
        curve.line.width = 3 if run == focus else 1.5
    return made


def _samples(run: Run, order: list[str]) -> np.ndarray:
    """Return three rows: each sample's place on the axis, its MB, and its ms into the phase."""
    phases = []
    for phase in run.curve:
        ms = np.array(phase.ms)
        x = order.index(phase.name) + ms / (ms.max(initial=0) or 1)
        phases.append([x, np.array(phase.footprint) / MB, ms])
    return np.hstack(phases).astype(np.float32)


def bars(runs: Sequence[Run], limit_mb: float | None = None) -> Figure:
    series = {
        "peak at load": (ORANGE, [run.load_peak for run in runs]),
        "after loading": (SKY, [run.settled for run in runs]),
        "peak while predicting": (BLUE, [run.predict_peak for run in runs]),
    }
    outside_footprint = {
        "mapped weights (not in the footprint)": (GREY, [run.mapped for run in runs]),
        "Neural Engine (not in the footprint)": (PINK, [run.neural_peak for run in runs]),
    }
    names = list(map(plain, named(runs)))
    made = by_row("Memory at its peaks, and after loading", names, 0, bargap=0.15)
    for name, (colour, sizes) in (series | outside_footprint).items():
        if any(size is not None for size in sizes):
            x = [None if size is None else size / MB for size in sizes]
            text = [_label(mb, run.coarse) for mb, run in zip(x, runs, strict=True)]
            marker = {"color": colour, "pattern_shape": "/" if name in outside_footprint else ""}
            made.add_row_bars(name=name, x=x, text=text, marker=marker)
    made.layout.height += len(runs) * (8 + 13 * len(made.data))
    return _with_needs(made, runs, runs, limit_mb) if limit_mb else made


def split(runs: Sequence[Run], limit_mb: float | None = None) -> Figure:
    """Draw each peak against what its graph needs. Mapped weights come last, outside the peak."""
    shown = {plain(name): run for name, run in named(runs).items() if run.unexplained is not None}
    if not shown:
        raise GptlabError(
            "There is nothing to split: add a measured run of the same package as these readings."
        )
    rows = list(shown.values())
    made = by_row(
        "What each peak is made of",
        list(shown),
        32,
        barmode="stack",
        uniformtext={"minsize": 10, "mode": "hide"},
    )

    def add_part(name: str, colour: str, sizes: list[int | None]) -> None:
        if any(sizes):
            x = [(size or 0) / MB for size in sizes]
            made.add_row_bars(name=name, x=x, text=[f"{mb:.0f}" if mb >= 1 else "" for mb in x])
            made.data[-1].update(marker_color=colour, textposition="inside")

    copied = [0 if run.maps_weights else run.planned_weights for run in rows]
    mapped = [run.planned_weights if run.maps_weights else 0 for run in rows]
    add_part("weights (planned)", BLUE, copied)
    add_part("activations (planned)", ORANGE, [run.planned_activations for run in rows])
    add_part("unexplained", GREEN, [run.unexplained for run in rows])
    add_part("mapped weights (planned)", SKY, mapped)
    made.update_traces(insidetextanchor="middle", textangle=0, constraintext="both")
    made.add_scatter(
        name="highest reading",
        x=[(run.peak or 0) / MB for run in rows],
        y=list(range(len(rows))),
        mode="markers",
        marker={"color": GREY, "symbol": "diamond", "size": 9},
        hovertemplate="%{x:.1f} MB",
    )
    return _with_needs(made, rows, runs, limit_mb) if limit_mb else made


def waterfall(runs: Sequence[Run], limit_mb: float | None = None) -> Figure:
    """Draw what changed from each run to the next, and what that saves of the planned total."""
    if not runs or any(run.planned_expanded is None for run in runs):
        raise GptlabError(
            "A waterfall needs measured runs: leave out readings from devices, and failed runs."
        )
    totals = [((run.planned_expanded or 0) + (run.planned_activations or 0)) / MB for run in runs]
    titles = [str(runs[0].shape)]
    for before, after in pairwise({"shape": run.shape} | run.settings for run in runs):
        changed = {key: value for key, value in after.items() if before.get(key) != value}
        phrases = (phrase(key, value) or f"no {key}" for key, value in changed.items())
        titles.append(", ".join(phrases))
    steps = np.diff(totals)
    sizes = [totals[0], *steps, totals[-1]]
    title = "What each step saves: weights, cache and activations (planned)"
    made = by_row(title, [*map(plain, titles), "what is left"], 36, margin_t=60)
    made.add_row_bars(
        x=sizes,
        base=[0, *totals[:-1], 0],
        text=list(map(_label, sizes)),
        marker_color=[BLUE, *(ORANGE if step > 0 else GREEN for step in steps), BLUE],
    )
    return made.add_vline(limit_mb, **_limit_style(limit_mb)) if limit_mb else made


def _with_needs(made: Figure, rows: Sequence[Run], runs: Sequence[Run], limit_mb: float) -> Figure:
    """Add the limit, and the range that each run's verdict compares with that limit."""
    x: list[float | None] = []
    y: list[int | None] = []
    reported = [run for run in runs if run.source == "reported"]
    for row, run in enumerate(rows):
        if run.need:
            readings = [each for each in reported if each.shape == run.shape]
            fit = judge(Subject.of(run), [run, *readings], Budget(limit_mb))
            x += [fit.low_mb, fit.high_mb, None]
            y += [row, row, None]
    if x:
        made.add_scatter(
            name="memory needed (low to high)",
            x=x,
            y=y,
            mode="lines+markers",
            line_color=RED,
            marker={"symbol": "line-ns-open", "size": 14, "line_width": 2},
            hovertemplate="%{x:.1f} MB",
        )
    return made.add_vline(limit_mb, **_limit_style(limit_mb))


def _limit_style(limit_mb: float) -> dict[str, object]:
    return {
        "line": {"color": RED, "dash": "dash", "width": 1.5},
        "annotation_text": f" limit: {limit_mb:g} MB ",
        "annotation_bgcolor": RED,
        "annotation_font": {"color": "white", "size": 11},
    }


def _label(mb: float | None, is_lower_bound: bool = False) -> str:
    return "" if mb is None else f"{'≥ ' if is_lower_bound else ''}{mb:.1f}"
