"""A sweep's figures against its settings."""

import re

import pandas as pd

from gptlab.errors import GptlabError, require_choice
from gptlab.measurement.study import Study, settings_in
from gptlab.ui.plots.figures import COLOURS, Figure, figure, panels, plain

TRENDS = ("planned_weights_mb", "predict_peak_mb", "predict_ms")


def trends(study: Study, x: str) -> Figure:
    """Draw weights, peak and latency against `x`, with a line for each mix of what else varies."""
    table = _table(study, x)
    titles = [_title(table, column).replace(" (", "<br>(") for column in TRENDS]
    made = panels("trends", titles).update_layout(title=f"As {plain(x)} grows")
    made.update_xaxes(title=plain(x)).update_yaxes(rangemode="tozero")
    if table[x].dtype == "Int64" and table[x].max() <= 10:
        made.update_xaxes(dtick=1)
    others = _varying(table, [x])
    lines = table.groupby(others, dropna=False) if others else [((), table)]
    for number, (key, rows) in enumerate(lines):
        name = plain(", ".join(f"{k}={value}" for k, value in zip(others, key, strict=True)))
        line = {"name": name, "legendgroup": name, "line_color": COLOURS[number % len(COLOURS)]}
        for panel, column in enumerate(TRENDS, 1):
            points = rows.groupby(x)[column].median()
            place = {"xaxis": f"x{panel}", "yaxis": f"y{panel}"}
            made.draw("trend", x=_axis(points.index), y=points.to_numpy(), **line, **place)
            made.data[-1].showlegend = panel == 1 and bool(name)
    return made


def heat_map(study: Study, x: str, y: str, z: str) -> Figure:
    table = _table(study, x, y)
    require_choice("z", z, table.select_dtypes("number").columns)
    cells = table.pivot_table(z, index=y, columns=x, aggfunc="max")
    title = _title(table, z) + (", the highest in each cell" if _varying(table, [x, y]) else "")
    made = figure("heat_map", title=title, height=170 + 50 * len(cells))
    made.update_layout(xaxis_title=plain(x), yaxis_title=plain(y))
    return made.draw(
        "heat_map", x=_axis(cells.columns), y=_axis(cells.index), z=cells.to_numpy(float)
    )


def _table(study: Study, *columns: str) -> pd.DataFrame:
    table = study.table().query("source == 'measured' and error.isna()")
    if table.empty:
        raise GptlabError("No run was measured without an error: see the table's error column.")
    for column in columns:
        require_choice("An axis", column, table.columns)
    return table


def _varying(table: pd.DataFrame, axes: list[str]) -> list[str]:
    """Return the settings that `axes` and each other do not determine."""
    found: list[str] = []
    for name in ("runtime", "host", *settings_in(table), "shape", "length"):
        if table.groupby(axes + found, dropna=False)[name].nunique(dropna=False).max() > 1:
            found.append(name)
    return found


def _title(table: pd.DataFrame, column: str) -> str:
    origin = "planned" if "planned" in column else ", ".join(["measured", *table.runtime.unique()])
    name = re.sub("_mb$", ", MB", re.sub("_ms$", ", ms", column.removeprefix("planned_")))
    return plain(f"{name.replace('_', ' ')} ({origin})")


def _axis(values: pd.Index) -> list[object]:
    return [plain(value) if isinstance(value, str) else value for value in values.tolist()]
