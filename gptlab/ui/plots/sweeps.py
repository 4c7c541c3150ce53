"""A sweep's figures against its settings."""

import re

import pandas as pd

from gptlab.errors import GptlabError, require_choice
from gptlab.measurement.study import Study, settings_in
from gptlab.ui.plots.figures import COLOURS, Figure, add_panels, figure, plain

TRENDS = ("planned_weights_mb", "predict_peak_mb", "predict_ms")


def trends(study: Study, x: str) -> Figure:
    """Draw weights, peak and latency against `x`, with a line for each mix of what else varies."""
    table = _table(study, x)
    made = figure(f"As {plain(x)} grows", height=360, margin_t=90)
    add_panels(made, [f"{_name(column)}<br>({_origin(table, column)})" for column in TRENDS])
    made.update_xaxes(title=plain(x)).update_yaxes(rangemode="tozero")
    if table[x].dtype == "Int64" and table[x].max() <= 10:
        made.update_xaxes(dtick=1)
    others = _varying(table, [x])
    lines = table.groupby(others, dropna=False) if others else [((), table)]
    for number, (key, rows) in enumerate(lines):
        name = plain(", ".join(f"{k}={value}" for k, value in zip(others, key, strict=True)))
        for panel, column in enumerate(TRENDS, 1):
            points = rows.groupby(x)[column].median()
            made.add_scatter(
                x=_axis(points.index),
                y=points.to_numpy(),
                mode="lines+markers",
                line_color=COLOURS[number % len(COLOURS)],
                name=name,
                legendgroup=name,
                showlegend=panel == 1 and bool(name),
                row=1,
                col=panel,
            )
    return made


def heat_map(study: Study, x: str, y: str, z: str) -> Figure:
    table = _table(study, x, y)
    require_choice("z", z, table.select_dtypes("number").columns)
    cells = table.pivot_table(z, index=y, columns=x, aggfunc="max")
    title = f"{_name(z)} ({_origin(table, z)})"
    if _varying(table, [x, y]):
        title += ", the highest in each cell"
    made = figure(title, height=170 + 50 * len(cells))
    made.update_xaxes(title=plain(x), type="category")
    made.update_yaxes(title=plain(y), type="category")
    return made.add_heatmap(
        x=_axis(cells.columns),
        y=_axis(cells.index),
        z=cells.to_numpy(float),
        colorscale="Cividis",
        texttemplate="%{z:.1f}",
        hovertemplate="%{z:.1f}<extra></extra>",
    )


def _table(study: Study, *columns: str) -> pd.DataFrame:
    table = study.table().query("source == 'measured' and error.isna()")
    if table.empty:
        raise GptlabError("No run was measured without an error: see the table's error column.")
    for column in columns:
        require_choice("An axis", column, table.columns)
    for name in settings_in(table):
        if table[name].hasnans:  # or the runs with no compression, say, would not be drawn
            table[name] = table[name].astype(str).fillna("unset")
    return table


def _varying(table: pd.DataFrame, axes: list[str]) -> list[str]:
    """The settings that vary even where the `axes` are the same."""
    found: list[str] = []
    for name in ("runtime", "host", *settings_in(table), "shape", "length"):
        if table.groupby(axes + found, dropna=False)[name].nunique(dropna=False).max() > 1:
            found.append(name)
    return found


def _name(column: str) -> str:
    """A column as a title: "predict_peak_mb" is "predict peak, MB"."""
    name = re.sub("_mb$", ", MB", re.sub("_ms$", ", ms", column.removeprefix("planned_")))
    return plain(name.replace("_", " "))


def _origin(table: pd.DataFrame, column: str) -> str:
    if column.startswith("planned_"):
        return "planned"
    return plain(", ".join(["measured", *table.runtime.unique()]))


def _axis(values: pd.Index) -> list[object]:
    return [plain(value) if isinstance(value, str) else value for value in values.tolist()]
