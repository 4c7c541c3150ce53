"""Shows a log as a page, or in a widget that filters it and takes uploads."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd

from gptlab.device.logs.log import LIMIT_MB, Log, read_log
from gptlab.device.logs.records import seconds
from gptlab.device.readings.runs import SHEET_SUFFIXES, read_readings
from gptlab.errors import GptlabError
from gptlab.files import megabytes
from gptlab.measurement.study import Study
from gptlab.ui.display import NOTHING, Bundle, block, render, show, table
from gptlab.ui.live import Live, fill
from gptlab.ui.plots import memory
from gptlab.ui.plots.figures import (
    BLUE,
    GREY,
    LEGEND_ON_TOP,
    ORANGE,
    PINK,
    RED,
    Figure,
    drawn,
    figure,
    plain,
)

ROWS = 200
BINS = 60
LEVEL_COLOURS = {"fault": RED, "error": ORANGE, "warning": PINK, "default": BLUE}


def show_log(log: Log) -> None:
    show(page(log))


def timeline(records: pd.DataFrame) -> Figure:
    """Records are counted in bins, so the plot is small however long the log is."""
    times = seconds(records.time)
    is_timed = times.notna().any()
    x = (times - times.min()).dropna() if is_timed else records.index.to_series()
    axis = f"seconds after {plain(records.time[times.idxmin()])}" if is_timed else "record"
    made = figure(
        "Timeline",
        height=280,
        barmode="stack",
        showlegend=True,
        legend=LEGEND_ON_TOP,
        xaxis_title=axis,
        yaxis_title="records",
    )
    edges = np.histogram_bin_edges(x, BINS)
    for level, group in x.groupby(records.level.fillna("message")):
        counts, _ = np.histogram(group, edges)
        colour = LEVEL_COLOURS.get(level, GREY)
        made.add_bar(x=edges[:-1], y=counts, name=plain(level), marker_color=colour)
    return made


def matching(log: Log, containing: str, level: str) -> pd.DataFrame:
    records = log.records
    if level:
        records = records[records.level == level]
    if containing:
        text = records.process.fillna("") + " " + records.category.fillna("")
        text += " " + records.message
        records = records[text.str.contains(containing, case=False, regex=False)]
    return records


def page(log: Log, records: pd.DataFrame | None = None, number: int = 1) -> list[Bundle]:
    """Return the findings, a timeline of `records` (by default all), and one page of them."""
    if records is None:
        records = log.records
    first = (number - 1) * ROWS
    shown = records.iloc[first : first + ROWS].copy()
    shown["message"] = shown.message.str[:2000]
    paging = ""
    if (pages := page_count(records)) > 1:
        paging = f"Page {number:,} of {pages:,}, for the {len(records):,} that match."
    return [
        block("logs.findings", repr(log), log),
        drawn(timeline(records)) if len(records) else NOTHING,
        block("logs.records", table(shown), len(log.records), paging),
    ]


def page_count(records: pd.DataFrame) -> int:
    return max(1, math.ceil(len(records) / ROWS))


class LogViewer(Live):
    def __init__(self, log: Log, study: Study | None) -> None:
        super().__init__()
        self.log = log
        self.study = study or Study()
        self._sheets: dict[str, Study] = {}  # by the name of the uploaded file
        self._upload = widgets.FileUpload(description="Upload a log or readings")
        self._upload.layout.width = "240px"
        self._paste = widgets.Textarea(placeholder="or paste a log here", layout={"flex": "1"})
        self._app = widgets.Dropdown(description="app")
        self._filter = widgets.Text(description="containing", continuous_update=False)
        self._level = widgets.Dropdown(description="level")
        self._number = widgets.BoundedIntText(1, min=1, description="page")
        self._status = widgets.HTML()
        self._shown: list[Bundle] = []
        self._list_choices()
        self._select()
        self._upload.observe(self._read, "value")
        self._paste.observe(self._read_pasted, "value")
        for control in (self._filter, self._level):
            control.observe(lambda _: self._refilter(), "value")
        self._app.observe(self._choose_app, "value")
        self._number.observe(lambda _: self._draw(), "value")
        rows = [
            [self._upload, self._paste],
            [widgets.HTML(render("logs.upload_limit", LIMIT_MB))],
            [self._app, self._filter, self._level, self._number],
            [self._status],
        ]
        boxes = [widgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in rows]
        self._results = widgets.VBox()
        self._box.children = [*boxes, self._results]
        self._draw()

    def _read_pasted(self, change: Any) -> None:
        if change.new:
            with self._reading("the pasted text"):
                self.log = read_log(change.new + "\n", known=self.log.known)  # not a file's name

    def _read(self, change: Any) -> None:
        if not change.new:
            return
        (file,) = change.new
        self._upload.value = ()  # or the same file, chosen again, would be no change
        with self._reading(f"{file.name} ({megabytes(len(file.content))})"):
            if file.name.lower().endswith(SHEET_SUFFIXES):
                self._add_sheet(Path(file.name).name, file.content)
            else:
                self.log = read_log(bytes(file.content), known=self.log.known)

    def _add_sheet(self, name: str, content: bytes) -> None:
        """A sheet replaces the readings of an earlier one of the same name."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            path.write_bytes(content)
            sheet = read_readings(path)
        replaced = set(map(id, self._sheets.get(name, Study()).runs))
        self.study = Study([run for run in self.study.runs if id(run) not in replaced]) + sheet
        self._sheets[name] = sheet

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        self._say(f"Reading {what}…")
        try:
            yield
        except GptlabError as error:
            self._say(str(error), is_error=True)
            return
        self._list_choices()
        self._refilter()
        self._say(f"Read {what}.")

    def _choose_app(self, change: Any) -> None:
        if change.new and change.new != self.log.app:
            self._say(f"Reading the log again, for {change.new}…")
            self.log = Log(self.log.text, self.log.known, change.new)
            self._refilter()
            self._say("")

    def _say(self, text: str, is_error: bool = False) -> None:
        self._status.value = render("common.status", text, is_error)

    def _select(self) -> None:
        level = "" if self._level.value == "all" else self._level.value
        self._matching = matching(self.log, self._filter.value, level)
        self._number.value = 1
        self._number.max = page_count(self._matching)

    def _refilter(self) -> None:
        self._select()
        self._draw()

    def _list_choices(self) -> None:
        """A dropdown jumps to its first option when its options change, so the app is first."""
        self._app.options = list(dict.fromkeys([self.log.app or "", *self.log.processes]))
        self._app.index = 0
        self._level.options = ["all", *sorted(self.log.records.level.dropna().unique())]
        self._level.value = "all"

    def _draw(self) -> None:
        bars = drawn(memory.bars(self.study.runs, self.log.limit_mb)) if self.study else NOTHING
        readings = [run for run in self.study.runs if run.source == "reported"]
        notes = block("logs.notes", [run for run in readings if run.error or run.remark])
        self._shown = [*page(self.log, self._matching, self._number.value), bars, notes]
        fill(self._results, self._shown)
        self._update_copy()

    def _page(self) -> list[Bundle]:
        return self._shown
