"""Pictures of one package: its plan, and its trace."""

from contextlib import suppress
from typing import Any

import numpy as np

from gptlab.errors import GptlabError, require_choice
from gptlab.files import MB, megabytes
from gptlab.graph import Plan
from gptlab.ui import display
from gptlab.ui.plots.figures import (
    BLUE,
    GREEN,
    GREY,
    LEGEND_ON_TOP,
    MB_FROM_ZERO,
    Figure,
    by_row,
    drawn,
    figure,
    plain,
)

NAMED_TENSORS = 4
SHOWN_WEIGHTS = 20
PLANNED_LENGTHS = 9


def plot(plan: Plan, kind: str) -> Figure:
    kinds = {"live": live, "weights": weights, "lengths": lengths}
    require_choice("kind", kind, kinds)
    return kinds[kind](plan)


def show_plan(plan: Plan) -> None:
    display.show([display.block("common.paragraph", repr(plan)), drawn(live(plan))])


def live(plan: Plan) -> Figure:
    """The memory that is in use at each op, with the largest tensors at the peak named."""
    title = f"Activations in memory{plan.where} (planned)"
    made = figure(title, height=380, xaxis_title="ops, in order", yaxis=MB_FROM_ZERO)
    sizes = [step.live_bytes / MB for step in plan.steps]
    made.add_bar(
        y=sizes,
        hovertext=[plain(f"{step.name} ({step.op}) {list(step.shape)}") for step in plan.steps],
        hovertemplate="%{hovertext}<br>%{y:.2f} MB in memory<extra></extra>",
        marker_color=BLUE,
    )
    if not sizes:
        return made
    lines = [f"<b>Peak: {megabytes(plan.peak_bytes)}</b>"]
    for tensor in plan.peak_tensors[:NAMED_TENSORS]:
        if tensor.bytes >= 0.01 * plan.peak_bytes:
            lines.append(plain(f"{tensor.name} {list(tensor.shape)}: {megabytes(tensor.bytes)}"))
    worst = int(np.argmax(sizes))
    has_room_before = worst > len(sizes) / 2
    return made.add_annotation(
        text="<br>".join(lines),
        x=worst,
        y=sizes[worst],
        ax=-40 if has_room_before else 40,
        ay=0,
        xanchor="right" if has_room_before else "left",
        align="left",
        arrowcolor=GREY,
    )


def weights(plan: Plan) -> Figure:
    largest = set(sorted(plan.weights, key=plan.weights.__getitem__)[-SHOWN_WEIGHTS:])
    least = plan.weight_bytes / 1000
    shown = {name: size for name, size in plan.weights.items() if name in largest and size > least}
    if rest := len(plan.weights) - len(shown):
        shown[f"{rest} smaller constants"] = plan.weight_bytes - sum(shown.values())
    title = "Weights by layer, in order of use (planned)"
    made = by_row(title, list(map(plain, shown)), 24, margin_t=50)
    sizes = shown.values()
    return made.add_row_bars(
        x=[size / MB for size in sizes], text=list(map(megabytes, sizes)), marker_color=GREEN
    )


def lengths(plan: Plan) -> Figure:
    shape = plan.package.layout.shape
    allowed = shape.lengths if shape else range(1, plan.length + 1)
    picked = np.unique(np.linspace(0, len(allowed) - 1, PLANNED_LENGTHS).round().astype(int))
    plans = []
    for index in picked:
        with suppress(GptlabError):  # a convolution cannot take less than its kernel
            plans.append(plan.package.plan(allowed[index]))
    made = figure(
        "Memory at each input length (planned)",
        height=380,
        xaxis_title="length",
        yaxis=MB_FROM_ZERO,
        legend=LEGEND_ON_TOP,
    )
    x = [item.length for item in plans]
    if len(x) == 1:
        made.update_xaxes(tickvals=x, ticktext=["its only shape"])
    made.add_scatter(x=x, y=[item.peak_bytes / MB for item in plans], name="activations")
    made.add_scatter(x=x, y=[p.weight_bytes / MB for p in plans], name="weights", line_dash="dash")
    return made


def trace_html(trace: Any) -> str:
    first = ["op", "name", "overflow", "min", "max"]  # A narrow window still shows these.
    rows = display.table(trace[[*first, *trace.columns.drop(first)]])
    return display.render("common.trace", trace.first_overflow, len(trace), rows)
