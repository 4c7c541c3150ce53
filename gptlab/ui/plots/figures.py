"""What every plot shares: its colours, its theme, and its way into a notebook."""

import html
import json
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from gptlab.ui.display import Bundle, show
from gptlab.ui.still import CONFIG, PLOTLY

# This is Okabe and Ito's palette, without the black and yellow that one of the themes would hide.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
PINK = "#CC79A7"
SKY = "#56B4E9"
RED = "#D55E00"
COLOURS = [BLUE, ORANGE, GREEN, PINK, SKY, RED]
GREY = "#808080"
FAINT = "rgba(128,128,128,0.2)"
CLEAR = "rgba(0,0,0,0)"

AXIS = {
    "gridcolor": FAINT,
    "zerolinecolor": FAINT,
    "automargin": True,
    "ticklabelstandoff": 4,
    "title": {"standoff": 10, "font_size": 13},
}
THEME = {
    "paper_bgcolor": CLEAR,
    "plot_bgcolor": CLEAR,
    "colorway": COLOURS,
    "font": {"color": GREY, "size": 13, "family": "system-ui, sans-serif"},
    "title": {"x": 0.01, "font_size": 16},
    "margin": {"l": 10, "r": 10, "t": 70, "b": 10},
    "modebar": {"bgcolor": CLEAR, "color": GREY, "activecolor": BLUE},
    "hoverlabel": {"namelength": -1},
    "xaxis": AXIS,
    "yaxis": AXIS,
}
LEGEND_ON_TOP = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"}
MB_FROM_ZERO = {"title": "MB", "rangemode": "tozero"}


class Figure(go.Figure):
    """A plotly figure that is legible in light and dark themes, and has no upload button."""

    def add_row_bars(self, **trace: Any) -> "Figure":
        """Add a horizontal bar of MB to each row, with its text after its end."""
        return self.add_bar(
            orientation="h",
            textposition="outside",
            textfont_size=11,
            constraintext="none",
            cliponaxis=False,
            hovertemplate="%{x:.1f} MB",
            **trace,
        )

    def _ipython_display_(self) -> None:
        show([drawn(self)])


def figure(title: str, **layout: Any) -> Figure:
    made = Figure()
    made.layout.template = {"layout": THEME}
    return made.update_layout(title=title, **layout)


def add_panels(made: Figure, titles: Sequence[str], **grid: Any) -> None:
    """Divide an empty figure into a row of plots, one for each title."""
    made.set_subplots(1, len(titles), subplot_titles=titles, **grid)
    made.update_annotations(font_size=13)


def by_row(title: str, names: Sequence[str], row_height: int, **layout: Any) -> Figure:
    """Return an empty chart of MB, with a row for each name."""
    count = len(names)
    made = figure(
        title, height=155 + row_height * count, legend=LEGEND_ON_TOP, margin={"r": 50, "t": 95}
    )
    made.update_yaxes(
        tickvals=list(range(count)),
        ticktext=names,
        range=[count - 0.5, -0.5],
        showgrid=False,
        zeroline=False,
    )
    return made.update_layout(
        layout, xaxis_title="MB", title_y=0.99
    )  # the title is above the legend


def plain(text: object) -> str:
    """Escape the tags, entities, `$` maths and `%{}` fields that plotly reads in a label."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def drawn(made: go.Figure) -> Bundle:
    """The figure as a notebook's output."""
    spec = json.loads(made.to_json()) | {"config": CONFIG}
    return {PLOTLY: spec, "text/plain": f"<Figure: {made.layout.title.text}>"}
