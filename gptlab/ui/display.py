"""How anything reaches a notebook: as a raw bundle, which can be updated in place and exported.

Python makes plain records, and the macros in `templates/` turn them into escaped HTML.
"""

import re
import threading
from collections.abc import Iterable
from typing import Any

import ipywidgets as widgets
import jinja2
import pandas as pd
from IPython.display import display

from gptlab.files import megabytes, read_table
from gptlab.models import readable

Bundle = dict[str, Any]

PAGE = "application/vnd.gptlab.page+json"  # This type holds a widget's results, for an export.
SHARED = "application/vnd.gptlab.shared+json"  # This one holds what a report shows instead.
NOTHING: Bundle = {"text/html": "", "text/plain": ""}
MOST_ROWS = 1000
TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("gptlab.ui"), autoescape=True)
TEMPLATES.filters |= {"megabytes": megabytes, "readable": readable}
WIDGETS = read_table("ui/widgets.toml")


def render(macro: str, *records: Any, **named: Any) -> str:
    """Call a macro such as "studies.answer", which is `answer` in `studies.html.j2`."""
    file, name = macro.split(".")
    markup = getattr(TEMPLATES.get_template(f"{file}.html.j2").module, name)(*records, **named)
    return TEMPLATES.get_template("block.html.j2").render(markup=markup)


def block(macro: str, *records: Any, **named: Any) -> Bundle:
    return {"text/html": render(macro, *records, **named), "text/plain": ""}


def private(bundle: Bundle, instead: Bundle) -> Bundle:
    """The notebook shows `bundle`, which may name the user's files. A report shows `instead`."""
    return bundle if bundle == instead else bundle | {SHARED: instead}


def table(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the record for the `table` macro, with no empty columns and no needless digits."""
    known = frame.dropna(axis=1, how="all")
    shown = known.head(MOST_ROWS).astype(object).map(_cell, na_action="ignore").fillna("")
    return {
        "headings": list(known.columns),
        "rows": shown.to_numpy().tolist(),
        "is_number": list(map(pd.api.types.is_numeric_dtype, known.dtypes)),
        "left_out": len(known) - len(shown),
    }


def _cell(value: Any) -> str:
    if isinstance(value, float) and 0.9 < value < 1:  # An agreement must not round up to 1.
        return f"{min(value, 0.999):.3f}"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 1 or not value else f"{value:.2g}"
    return re.sub(r"\n\s*", " ↵ ", str(value)).strip()


def show(bundles: Iterable[Bundle]) -> None:
    display(*(bundle for bundle in bundles if bundle != NOTHING), raw=True)


def make_widgets(group: str) -> dict[str, Any]:
    """Make the widgets that one group of `widgets.toml` describes, and return them by name."""
    made = {}
    for name, entry in WIDGETS[group].items():
        arguments = {key: value for key, value in entry.items() if key not in ("widget", "help")}
        made[name] = getattr(widgets, entry["widget"])(**arguments)
    return made


class Live:
    """Controls above a page of results, which any thread can refill in place.

    The results are widgets too, since only widgets find their kernel again after a reload. An
    export cannot show widgets, so a copy of the page goes in a second output, which Lab hides.
    """

    def __init__(self) -> None:
        self._controls_box = widgets.VBox()
        self._results = widgets.VBox()
        self._hidden = widgets.Box(layout={"display": "none"})
        self._handle: Any = None
        self._shown: list[Bundle] = []
        self._drawing = threading.RLock()

    def _page(self) -> list[Bundle]:
        """Return the same number of bundles each time. Some of them may be empty."""
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        with self._drawing:
            self._handle = None
            # The widgets hide this note for as long as their kernel lives.
            name = f"gptlab-{self._results.model_id}"
            display(block("common.asleep", name) | {PAGE: {"bundles": []}}, raw=True)
            awake = widgets.HTML(render("common.awake", name), layout={"display": "none"})
            display(widgets.VBox([awake, self._controls_box, self._results]))
            self._draw()
            self._handle = display(self._copy(), raw=True, display_id=True)

    def _draw(self) -> None:
        with self._drawing:
            page = self._page()
            if not self._shown:
                self._results.children = [widgets.Output() for _ in page]
                self._shown = [{} for _ in page]
            for slot, old, new in zip(self._results.children, self._shown, page, strict=True):
                if new != old:
                    output = {"output_type": "display_data", "data": new, "metadata": {}}
                    slot.outputs = () if new == NOTHING else (output,)
            self._shown = page
            if self._handle:
                self._handle.update(self._copy(), raw=True)

    def _copy(self) -> Bundle:
        """Any exporter can show the copy's text. gptlab's own exporter draws the plots too."""
        shared = [bundle.get(SHARED, bundle) for bundle in self._shown]
        text = "".join(bundle.get("text/html", "") for bundle in shared)
        copy = {"text/html": text, "text/plain": "", PAGE: {"bundles": shared}}
        return dict(self._hidden._repr_mimebundle_()) | copy
