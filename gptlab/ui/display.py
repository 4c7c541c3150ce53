"""How anything reaches a notebook: as a raw bundle, which can be updated in place and exported.

Python makes plain records, and the macros in `templates/` turn them into escaped HTML.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from IPython.display import display

from gptlab.ui.still import with_still

Bundle = dict[str, Any]

SHARED = "application/vnd.gptlab.shared+json"  # see `private`
NOTHING: Bundle = {"text/html": "", "text/plain": ""}
MOST_ROWS = 1000
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gptlab.ui"), autoescape=True, undefined=jinja2.StrictUndefined
)
TEMPLATES.filters["percent"] = lambda share: f"{100 * share:.3g}%"


def render(macro: str, *records: Any) -> str:
    """Call a macro such as "studies.answer", which is `answer` in `studies.html.j2`."""
    file, name = macro.split(".")
    markup = getattr(TEMPLATES.get_template(f"{file}.html.j2").module, name)(*records)
    return TEMPLATES.get_template("block.html.j2").render(markup=markup)


def block(macro: str, *records: Any) -> Bundle:
    return {"text/html": render(macro, *records), "text/plain": ""}


def private(bundle: Bundle, instead: Bundle) -> Bundle:
    """The notebook shows `bundle`, which may name the user's files. A report shows `instead`."""
    return bundle if bundle == instead else bundle | {SHARED: instead}


class Cell(NamedTuple):
    text: str
    align: str

    @property
    def is_long(self) -> bool:
        """A long text gets room to wrap, and a short one stays on one line."""
        return len(self.text) > 24


class Table(NamedTuple):
    headings: list[Cell]
    rows: list[list[Cell]]
    left_out: int  # rows


def table(frame: pd.DataFrame, verbatim: bool = False) -> Table:
    """Drop empty columns and needless digits. Headings lose their underscores unless `verbatim`."""
    known = frame.dropna(axis=1, how="all")
    shown = known.head(MOST_ROWS).astype(object).map(_cell, na_action="ignore").fillna("")
    aligns = ["right" if pd.api.types.is_numeric_dtype(kind) else "left" for kind in known.dtypes]
    headings = [name if verbatim else name.replace("_", " ") for name in known.columns]
    rows = [list(map(Cell, texts, aligns)) for texts in shown.to_numpy()]
    return Table(list(map(Cell, headings, aligns)), rows, len(known) - len(shown))


def _cell(value: Any) -> str:
    if isinstance(value, float) and 0.9 < value < 1:  # An agreement must not round up to 1.
        return f"{min(value, 0.999):.3f}"
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 1 or not value else f"{value:.2g}"
    return re.sub(r"\n\s*", " ↵ ", str(value)).strip()


def show(bundles: Iterable[Bundle]) -> None:
    display(*(with_still(bundle) for bundle in bundles if bundle != NOTHING), raw=True)
