"""A study's memory: curves aligned by phase, and peaks as bars."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gptlab.errors import GptlabError
from gptlab.files import MB
from gptlab.fit.budget import Budget
from gptlab.fit.judge import judge
from gptlab.fit.subject import Subject
from gptlab.fit.words import phrase
from gptlab.measurement.probe import PHASES
from gptlab.measurement.run import Run
from gptlab.ui.names import named
from gptlab.ui.plots.figures import COLOURS, GREY, STYLES, Figure, by_row, figure, plain

DASHES = ("solid", "dash", "dot", "dashdot")


def line_style(number: int) -> dict[str, str]:
    laps, place = divmod(number, len(COLOURS))
    return {"color": COLOURS[place], "dash": DASHES[laps % len(DASHES)]}


def curves(runs: Sequence[Run], limit_mb: float | None = None) -> Figure:
    """Each phase gets the same width, so that runs of different speeds line up."""
    present = dict.fromkeys(phase.name for run in runs for phase in run.curve)
    order = [name for name in dict.fromkeys([*PHASES, *present]) if name in present]
    shown = {plain(name): run for name, run in named(runs).items() if run.curve}
    peaks = [max(phase.peak for phase in run.curve) / MB for run in shown.values()]
    made = figure("curves", height=360 + 20 * len(shown))
    middles = [index + 0.5 for index in range(len(order))]
    made.update_xaxes(tickvals=middles, ticktext=list(map(plain, order)), range=[0, len(order)])
    numbers = {run.number for run in shown.values()} - {None}
    for place, (name, run) in enumerate(shown.items()):
        x, y, ms = _samples(run, order)
        peak = peaks[place]
        text = _label(peak, run.coarse)
        legend = {"name": f"{name}: peak {text} MB", "legendgroup": name}
        line = line_style((run.number or 0) if len(numbers) == len(shown) else place)
        colour = line["color"]
        made.draw("curve", x=x, y=y, customdata=ms, line=line, **legend)
        marker = {"color": colour, "symbol": "x" if run.error else "diamond"}
        made.draw("curve_peak", x=[float(x[y.argmax()])], y=[peak], marker=marker, **legend)
        is_crowded = any(abs(peak - other) < 0.05 * max(peaks) for other in peaks[:place])
        made.data[-1].update(text=["" if is_crowded else text], textfont_color=colour)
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
    for run, curve in zip(runs, made.data[::2], strict=True):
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
    fields = [key for key in STYLES["bars"] if any(getattr(run, key) is not None for run in runs)]
    made = by_row("bars", list(map(plain, named(runs))), 8 + 13 * len(fields))
    for field in fields:
        sizes = [getattr(run, field) for run in runs]
        x = [None if size is None else size / MB for size in sizes]
        text = [_label(mb, run.coarse and "peak" in field) for mb, run in zip(x, runs, strict=True)]
        made.draw("bar", x=x, text=text, **STYLES["bars"][field])
    return _with_needs(made, runs, runs, limit_mb) if limit_mb else made


def split(runs: Sequence[Run], limit_mb: float | None = None) -> Figure:
    """Draw each peak against what its graph needs. Mapped weights come last, outside the peak."""
    shown = {plain(name): run for name, run in named(runs).items() if run.unexplained is not None}
    if not shown:
        raise GptlabError("No run has a plan: add the measured runs that these readings are of.")
    made = by_row("split", list(shown), 32)
    rows = list(shown.values())
    parts = {
        "weights": [0 if run.maps_weights else run.planned_weights for run in rows],
        "activations": [run.planned_activations for run in rows],
        "unexplained": [run.unexplained for run in rows],
        "mapped": [run.planned_weights if run.maps_weights else 0 for run in rows],
    }
    for part, sizes in parts.items():
        if any(sizes):
            x = [(size or 0) / MB for size in sizes]
            text = [f"{mb:.0f}" if mb >= 1 else "" for mb in x]
            made.draw("part", x=x, text=text, **STYLES["parts"][part])
    made.draw("highest", x=[(run.peak or 0) / MB for run in rows], y=list(range(len(rows))))
    return _with_needs(made, rows, runs, limit_mb) if limit_mb else made


def waterfall(runs: Sequence[Run], limit_mb: float | None = None) -> Figure:
    """Draw what changed from each run to the next, and what that saves of the planned total."""
    if not runs or any(run.planned_expanded is None for run in runs):
        raise GptlabError("Every run needs a plan: leave out readings and failures.")
    totals = [((run.planned_expanded or 0) + (run.planned_activations or 0)) / MB for run in runs]
    titles = [f"{runs[0].shape}"]
    for before, after in pairwise({"shape": run.shape} | run.settings for run in runs):
        changed = {key: value for key, value in after.items() if before.get(key) != value}
        titles.append(", ".join(phrase(*each) or f"no {each[0]}" for each in changed.items()))
    steps = np.diff(totals)
    sizes = [totals[0], *steps, totals[-1]]
    colours = ["blue", *("orange" if step > 0 else "green" for step in steps), "blue"]
    made = by_row("waterfall", [*map(plain, titles), "what is left"], 36)
    made.draw("bar", x=sizes, base=[0, *totals[:-1], 0], text=list(map(_label, sizes)))
    made.update_traces(marker_color=[STYLES["colours"][name] for name in colours])
    return made.add_vline(limit_mb, **_limit_style(limit_mb)) if limit_mb else made


def _with_needs(made: Figure, rows: Sequence[Run], runs: Sequence[Run], limit_mb: float) -> Figure:
    """Add the limit, and what a verdict holds against it, which is more than any one bar."""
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
        made.draw("need", x=x, y=y)
    return made.add_vline(limit_mb, **_limit_style(limit_mb))


def _limit_style(limit_mb: float) -> dict[str, object]:
    return STYLES["limit"] | {"annotation_text": f" limit: {limit_mb:g} MB "}


def _label(mb: float | None, is_lower_bound: bool = False) -> str:
    return "" if mb is None else f"{'≥ ' if is_lower_bound else ''}{mb:.1f}"
