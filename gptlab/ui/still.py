"""A still picture of each plot, for a page that may not run scripts.

plotly can draw only in a browser, so matplotlib draws the few kinds of trace that gptlab uses.
"""

import base64
import html
import io
import json
import re
import warnings
from typing import Any

import numpy as np
import plotly.graph_objects as go

PLOTLY = "application/vnd.plotly.v1+json"
SVG = "image/svg+xml"
# Plots are not "responsive": JupyterLab resizes them itself, which drops their height from the
# layout. A responsive plot then takes the height of its output area, which has none of its own.
CONFIG = {"displaylogo": False, "modeBarButtonsToRemove": ["sendChartToCloud"]}
LOOK: Any = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], "grey"),
    "axes.edgecolor": "#80808040",
    "axes.formatter.limits": (-2, 6),
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser sets the text, in any alphabet
    "text.parse_math": False,
}
DASHES = {"dash": "--", "dot": ":", "dashdot": "-."}


def with_still(bundle: dict[str, Any]) -> dict[str, Any]:
    """Add the picture, if this is one of gptlab's plots."""
    spec = bundle.get(PLOTLY, {})
    if spec.get("config") != CONFIG or SVG in bundle:
        return bundle
    import matplotlib.style  # only now, as it takes half a second

    plain = json.loads(json.dumps(spec), object_hook=_unpacked)
    picture = io.StringIO()
    with matplotlib.style.context(["default", LOOK]), warnings.catch_warnings(action="ignore"):
        drawing = _drawing(go.Figure(plain["data"], plain["layout"]))
        drawing.savefig(picture, format="svg", transparent=True, metadata={"Date": None})
    return bundle | {SVG: picture.getvalue()}


def _unpacked(value: dict[str, Any]) -> Any:
    """plotly keeps an array of numbers as its bytes."""
    if "bdata" not in value:
        return value
    numbers = np.frombuffer(base64.b64decode(value["bdata"]), value["dtype"])
    return numbers.reshape(json.loads(f"[{value.get('shape', -1)}]"))


def _text(markup: object) -> str:
    """Drop plotly's tags, and the control characters that an SVG cannot hold."""
    lines = str(markup or "").replace("<br>", "\n")
    return html.unescape(re.sub("<.*?>|[\0-\t\v-\x1f]", "", lines))


def _values(values: Any) -> list[Any]:
    return [_text(each) if isinstance(each, str) else each for each in values]


def _drawing(plot: go.Figure) -> Any:
    from matplotlib.figure import Figure

    layout = plot.layout
    drawing = Figure((10, (layout.height or 450) / 100), layout="constrained")
    drawing.suptitle(_text(layout.title.text), x=0.01, ha="left")
    suffixes = sorted({(trace.xaxis or "x")[1:] for trace in plot.data}) or [""]
    panels = drawing.subplots(1, len(suffixes), squeeze=False)[0]
    for suffix, axes in zip(suffixes, panels, strict=True):
        axes.set_prop_cycle(color=layout.template.layout.colorway)
        traces = [trace for trace in plot.data if (trace.xaxis or "x")[1:] == suffix]
        _bars(axes, [each for each in traces if each.type == "bar"], layout.barmode == "stack")
        for trace in traces:
            if trace.type == "scatter":
                _scatter(axes, trace)
            elif trace.type == "heatmap":
                _heat_map(axes, trace)
        _mark(axes, layout)
        _label(axes, "x", layout[f"xaxis{suffix}"])
        _label(axes, "y", layout[f"yaxis{suffix}"])
    if len(panels) > 1:
        for axes, title in zip(panels, layout.annotations, strict=False):
            axes.set_title(_text(title.text), size="medium")
    if panels[0].get_legend_handles_labels()[0]:
        drawing.legend(loc="outside lower left", ncols=2)
    return drawing


def _legend(trace: Any) -> str:
    return "" if trace.showlegend is False else _text(trace.name)


def _scatter(axes: Any, trace: go.Scatter) -> None:
    mode = trace.mode or "lines+markers"
    x, y = _values(trace.x), np.array(trace.y, float)
    style = {
        "color": trace.line.color or trace.marker.color,
        "linestyle": DASHES.get(trace.line.dash, "-") if "lines" in mode else "",
        "marker": "o" if "markers" in mode else "",
    }
    axes.plot(x, y, label=_legend(trace), **style)
    for text, *point in zip(trace.text or (), x, y, strict=False):
        axes.annotate(_text(text), point, (0, 5), textcoords="offset points", ha="center")


def _bars(axes: Any, traces: list[go.Bar], is_stacked: bool) -> None:
    """Horizontal bars that are not stacked lie side by side in their row."""
    thickness = 0.8 if is_stacked else 0.8 / max(1, len(traces))
    start: Any = 0
    for place, trace in enumerate(traces):
        is_horizontal = trace.orientation == "h"
        sizes = np.array(trace.x if is_horizontal else trace.y, float)
        style = {"color": trace.marker.color, "label": _legend(trace)}
        if is_horizontal:
            rows = np.arange(len(sizes))
            middles = rows if is_stacked else rows - 0.4 + (place + 0.5) * thickness
            hatch = "//" if trace.marker.pattern.shape else None
            drawn = axes.barh(middles, sizes, thickness, trace.base or start, hatch=hatch, **style)
            if trace.y is not None:
                axes.set_yticks(rows, _values(trace.y))
            if trace.text is not None:
                inside = (
                    {"label_type": "center", "color": "black"} if is_stacked else {"padding": 3}
                )
                axes.bar_label(drawn, _values(trace.text), **inside)
        else:  # there may be thousands, so they are one shape
            x = range(len(sizes)) if trace.x is None else trace.x
            axes.fill_between(x, start, start + sizes, step="mid", linewidth=0, **style)
        if is_stacked:
            start = start + np.nan_to_num(sizes)


def _heat_map(axes: Any, trace: go.Heatmap) -> None:
    cells = np.array(trace.z, float)
    axes.imshow(cells, "Blues", aspect="auto", origin="lower", interpolation="none")
    for axis, names in ((axes.xaxis, trace.x), (axes.yaxis, trace.y)):
        if names is not None:
            axis.set_ticks(range(len(names)), _values(names))
    if trace.texttemplate:
        for (row, column), value in np.ndenumerate(cells):
            axes.text(column, row, f"{value:.1f}", ha="center", backgroundcolor="white")


def _mark(axes: Any, layout: go.Layout) -> None:
    """Draw the limit, and the label of a peak."""
    for line in (shape for shape in layout.shapes if shape.type == "line"):
        is_horizontal = line.y0 == line.y1
        draw, mb = (axes.axhline, line.y0) if is_horizontal else (axes.axvline, line.x0)
        draw(mb, color=line.line.color, linestyle="--", label=f"limit: {mb:g} MB")
    for note in (note for note in layout.annotations if note.ax):
        place = {"textcoords": "offset points", "ha": note.xanchor, "va": "top"}
        axes.annotate(_text(note.text), (note.x, note.y), (note.ax / 4, 0), **place)


def _label(axes: Any, name: str, settings: Any) -> None:
    axis = getattr(axes, f"{name}axis")
    axis.set_label_text(_text(settings.title.text))
    if settings.tickvals is not None:
        rotation = 90 if settings.tickangle else 0
        axis.set_ticks(settings.tickvals, _values(settings.ticktext), rotation=rotation)
    if settings.tickformat:
        axis.set_major_formatter(f"{{x:{settings.tickformat}}}")
    if settings.range or settings.rangemode == "tozero":
        axes.set(**{f"{name}lim": settings.range or (0, None)})
    if settings.autorange == "reversed":
        axis.set_inverted(True)
