"""Pictures of one package: its plan, and what it predicts for a prompt."""

from contextlib import suppress
from typing import Any

import numpy as np

from gptlab.errors import GptlabError, require_choice
from gptlab.files import MB, megabytes
from gptlab.graph import Plan
from gptlab.measurement.run import LogitsView
from gptlab.ui import display
from gptlab.ui.plots.figures import STYLES, Figure, by_row, figure, panels, plain

NAMED = 4
LAYERS = 20
LENGTHS = 9
TITLES = ("Likeliest next", "Probability at each position", "Logit error")


def live(plan: Plan) -> Figure:
    made = figure("live", title=f"Live activations{plan.where} (planned)")
    sizes = [step.live_bytes / MB for step in plan.steps]
    ops = [plain(f"{step.name} ({step.op}) {list(step.shape)}") for step in plan.steps]
    made.draw("live", y=sizes, hovertext=ops)
    if sizes:
        worst = int(np.argmax(sizes))
        named = [t for t in plan.peak_tensors[:NAMED] if t.bytes >= 0.01 * plan.peak_bytes]
        lines = [plain(f"{t.name} {list(t.shape)}: {megabytes(t.bytes)}") for t in named]
        text = "<br>".join([f"<b>Peak: {megabytes(plan.peak_bytes)}</b>", *lines])
        style = STYLES["peak_labels"]["late" if worst > len(sizes) / 2 else "early"]
        made.add_annotation(text=text, x=worst, y=sizes[worst], **style)
    return made


def weights(plan: Plan) -> Figure:
    largest = set(sorted(plan.weights, key=plan.weights.__getitem__)[-LAYERS:])
    least = plan.weight_bytes / 1000
    shown = {name: size for name, size in plan.weights.items() if name in largest and size > least}
    if rest := len(plan.weights) - len(shown):
        shown[f"{rest} smaller constants"] = plan.weight_bytes - sum(shown.values())
    made = by_row("weights", list(map(plain, shown)), 24)
    sizes = shown.values()
    return made.draw("weights", x=[size / MB for size in sizes], text=list(map(megabytes, sizes)))


def lengths(plan: Plan) -> Figure:
    shape = plan.package.layout.shape
    allowed = shape.lengths if shape else range(1, plan.length + 1)
    picked = np.unique(np.linspace(0, len(allowed) - 1, LENGTHS).round().astype(int))
    plans = []
    for index in picked:
        with suppress(GptlabError):  # a convolution cannot take less than its kernel
            plans.append(plan.package.plan(allowed[index]))
    made = figure("lengths")
    x = [item.length for item in plans]
    if len(x) == 1:
        made.update_xaxes(tickvals=x, ticktext=["its only shape"])
    made.add_scatter(x=x, y=[item.peak_bytes / MB for item in plans], name="activations")
    made.add_scatter(x=x, y=[p.weight_bytes / MB for p in plans], name="weights", line_dash="dash")
    return made


def plot(plan: Plan, kind: str) -> Figure:
    kinds = {"live": live, "weights": weights, "lengths": lengths}
    require_choice("kind", kind, kinds)
    return kinds[kind](plan)


def logits(view: LogitsView, name: str) -> Figure:
    """The slider is plotly's own, so that it still works in an exported report."""
    tokens = [plain(item.token) for item in view.predictions]
    columns = list(map(plain, view.columns))
    heat = np.array([item.heat for item in view.predictions], np.float32)
    steps = []
    for token, item in zip(tokens, view.predictions, strict=True):
        probabilities = [probability for _, probability in item.top]
        labels = [f"{plain(word)} · {probability:.2g}" for word, probability in item.top]
        change = {"x": [probabilities], "y": [labels]}
        steps.append({"label": token, "method": "restyle", "args": [change, [0]]})
    made = panels("logits", TITLES, column_widths=[2, 5, 2], horizontal_spacing=0.14)
    made.update_yaxes(showgrid=False, zeroline=False, autorange="reversed")
    made.draw("likeliest", x=probabilities, y=labels)  # The slider starts at the last token.
    made.draw("probabilities", z=heat, y=tokens, text=[columns] * len(tokens))
    made.draw("logit_error", x=[item.error for item in view.predictions], y=tokens)
    made.layout.sliders[0].update(steps=steps, active=len(steps) - 1)
    made.layout.xaxis2.update(tickvals=list(range(len(columns))), ticktext=columns)
    return made.update_layout(title=f"Logits of {plain(name)}")


def trace_html(trace: Any) -> str:
    first = ["op", "name", "overflow", "min", "max"]  # A narrow window still shows these.
    rows = display.table(trace[[*first, *trace.columns.drop(first)]])
    return display.render("common.trace", trace.first_overflow, len(trace), rows)
