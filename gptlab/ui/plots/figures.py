"""What every plot shares: its look, which `styles.toml` holds, and its way into a notebook."""

import html
import json
from collections.abc import Sequence
from string import Template
from typing import Any

import plotly.graph_objects as go

from gptlab.files import read_table
from gptlab.ui.display import Bundle, show
from gptlab.ui.still import CONFIG, PLOTLY

_TABLE = read_table("ui/plots/styles.toml")
STYLES = json.loads(Template(json.dumps(_TABLE)).substitute(_TABLE["colours"]))
THEME = STYLES["theme"] | {"xaxis": STYLES["axis"], "yaxis": STYLES["axis"]}
COLOURS = THEME["colorway"]
GREY = STYLES["colours"]["grey"]


class Figure(go.Figure):
    """A plotly figure that reads in both themes, and has no button that uploads it."""

    def draw(self, style: str, **values: Any) -> "Figure":
        """Add a trace in one of the table's styles."""
        self.add_trace(dict(STYLES["traces"][style]))
        self.data[-1].update(values)
        return self

    def _ipython_display_(self) -> None:
        show([drawn(self)])


def figure(style: str, **layout: Any) -> Figure:
    """Return an empty figure in one of the table's layouts."""
    made = Figure()
    made.layout.template = {"layout": THEME}
    return made.update_layout(STYLES["layouts"][style]).update_layout(layout)


def panels(style: str, titles: Sequence[str], **grid: Any) -> Figure:
    """Return a row of empty plots, one for each of `titles`."""
    made = figure(style).set_subplots(1, len(titles), subplot_titles=titles, **grid)
    return made.update_annotations(font_size=13)


def by_row(style: str, names: Sequence[str], row_height: int) -> Figure:
    """Return an empty chart of MB, with a row for each name."""
    count = len(names)
    made = figure("rows", height=155 + row_height * count)
    made.update_yaxes(tickvals=list(range(count)), ticktext=names, range=[count - 0.5, -0.5])
    return made.update_layout(STYLES["layouts"][style])


def plain(text: object) -> str:
    """Escape the tags, entities, `$` maths and `%{}` fields that plotly reads in a label."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def drawn(made: go.Figure) -> Bundle:
    spec = json.loads(made.to_json()) | {"config": CONFIG}
    return {PLOTLY: spec, "text/plain": f"<Figure: {made.layout.title.text}>"}
