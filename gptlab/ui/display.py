"""How anything reaches a notebook: as a raw bundle, which can be updated in place and exported."""

import html
import json
import re
import threading
from collections.abc import Iterable
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from IPython.display import display

Bundle = dict[str, Any]

ERROR = '<span style="color:var(--jp-error-color1)">{}</span>'
PLOTLY = "application/vnd.plotly.v1+json"
CONFIG = {"displaylogo": False, "modeBarButtonsToRemove": ["sendChartToCloud"], "responsive": True}
# Okabe and Ito's palette, without the black and the yellow that one theme or the other would hide.
BLUE, ORANGE, GREEN, PINK, SKY, RED = COLOURS = (
    *("#0072B2", "#E69F00", "#009E73"),
    *("#CC79A7", "#56B4E9", "#D55E00"),
)
GREY, FAINT, CLEAR = "#808080", "rgba(128,128,128,0.2)", "rgba(0,0,0,0)"
HEAT = [[x**2, f"rgba(0,114,178,{0.04 + 0.96 * x})"] for x in (0, 0.25, 0.5, 1)]  # lifts the faint

_AXIS = {
    "gridcolor": FAINT,
    "zerolinecolor": FAINT,
    "automargin": True,
    "ticklabelstandoff": 4,
    "title": {"standoff": 10, "font": {"size": 13}},
}
_TEMPLATE = {
    "layout": {
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "colorway": COLOURS,
        "font": {"color": GREY, "size": 13, "family": "system-ui, sans-serif"},
        "title": {"x": 0.01, "font": {"size": 16}},
        "margin": {"l": 10, "r": 10, "t": 70, "b": 10},
        "modebar": {"bgcolor": CLEAR, "color": GREY, "activecolor": BLUE},
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


class Figure(go.Figure):
    """A plotly figure that reads in both themes, and has no button that uploads it."""

    def _ipython_display_(self) -> None:
        show([drawn(self)])


def figure(title: str, height: int, base: go.Figure | None = None, **layout: Any) -> Figure:
    made = Figure(base)
    made.layout.template = _TEMPLATE
    made.update_layout(title=title, height=height, **layout)
    return made


def plain(text: object) -> str:
    """Plotly reads tags, entities, `$` maths and `%{}` fields in its labels: this stays text."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def escaped(text: object) -> str:
    return html.escape(str(text))


def drawn(made: go.Figure) -> Bundle:
    spec = json.loads(made.to_json()) | {"config": CONFIG}
    return {PLOTLY: spec, "text/plain": f"<Figure: {made.layout.title.text}>"}


def block(markup: str) -> Bundle:
    """`markup` is trusted: what users wrote must have been through `escaped`."""
    classes = "tex2jax_ignore mathjax_ignore"  # or JupyterLab would typeset text between dollars
    return {"text/html": f'<div class="{classes}">{markup}</div>', "text/plain": ""}


def paragraph(text: str, label: str = "") -> str:
    return f"<p><b>{escaped(label)}</b> {escaped(text)}</p>"


def code(text: str) -> str:
    style = "white-space:pre-wrap;margin:0.5em 1em;font-family:monospace"
    return f'<pre style="{style}">{escaped(text)}</pre>'


def table(frame: pd.DataFrame, rows: int = 60, align: str = "right") -> str:
    """Without its empty columns, and with no more digits than a reader wants."""

    def spell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.1f}" if abs(value) >= 1 or not value else f"{value:.2g}"
        return str(value)

    known = frame.dropna(axis=1, how="all").astype(object)
    cells = known.map(spell, na_action="ignore").fillna("")
    with pd.option_context("display.max_colwidth", None):
        markup = cells.to_html(index=False, border=0, max_rows=rows)
    markup = markup.replace("<table", '<table style="table-layout:auto;margin-left:0"', 1)
    markup = re.sub(
        "<td>(?=.{0,24}</td>)", f'<td style="text-align:{align};white-space:nowrap">', markup
    )
    markup = re.sub("<(t[dh])>", rf'<\1 style="text-align:{align}">', markup)
    return f'<div style="overflow-x:auto">{markup}</div>'


def show(bundles: Iterable[Bundle]) -> None:
    for bundle in bundles:
        display(bundle, raw=True)


class Live:
    """A widget above a page of results, which any thread can refill in place.

    JupyterLab shows the widget. An export shows the table of its settings that travels with it.
    """

    _widget: Any

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._shown: list[Bundle] = []
        self._drawing = threading.RLock()

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _page(self) -> list[Bundle]:
        """Always as many bundles, of which some may be empty."""
        raise NotImplementedError

    def _snapshot(self) -> list[Bundle]:
        return [block(table(pd.DataFrame([self._settings()]))), *self._page()]

    def _everything(self) -> list[Bundle]:
        settings, *page = self._snapshot()
        return [self._widget._repr_mimebundle_() | settings, *page]

    def _ipython_display_(self) -> None:
        with self._drawing:
            self._shown = self._everything()
            self._handles = [display(part, raw=True, display_id=True) for part in self._shown]

    def _draw(self, everything: bool = False) -> None:
        with self._drawing:
            if not self._handles:
                return
            before, self._shown = self._shown, self._everything()
            for handle, old, new in zip(self._handles, before, self._shown, strict=True):
                is_widget = handle is self._handles[0]  # redrawing it would take the cursor away
                if everything or (old != new and not is_widget):
                    handle.update(new, raw=True)
