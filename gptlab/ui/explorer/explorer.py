"""The explorer: its controls, one verdict, the memory curves and the logits."""

import asyncio
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.fit import Budget
from gptlab.formats import RUNTIMES
from gptlab.measurement import trials
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study
from gptlab.models import Model
from gptlab.spec import Shape
from gptlab.ui.display import NOTHING, Bundle, block, render
from gptlab.ui.explorer import exporting
from gptlab.ui.explorer.actions import Actions
from gptlab.ui.explorer.background import Background
from gptlab.ui.explorer.controls import Action, Clickable, box, button
from gptlab.ui.explorer.form import Form
from gptlab.ui.explorer.grid import what_fits
from gptlab.ui.explorer.kept import Kept
from gptlab.ui.explorer.panels import Panels, export_panel, own_panel
from gptlab.ui.live import Live, Slot, fill
from gptlab.ui.pages import studies
from gptlab.ui.pages.needs import Meter, Row
from gptlab.ui.pages.next_token import NextToken
from gptlab.ui.plots import memory
from gptlab.ui.plots.figures import drawn

SETTLING = 0.15  # seconds: while a slider moves, only the verdict follows it
GRID = "What fits"

_by_path: dict[Path, "Explorer"] = {}


class Explorer(Live):
    """Move a control and see what a model needs. Run it, and compare it with earlier runs.

    With a `path`, the controls and the runs are kept in that study file.
    """

    def __new__(cls, path: files.AnyPath | None = None) -> "Explorer":
        """Each file has one explorer, so running its cell again does not lose a running job."""
        if path and (file := files.absolute(path)).exists() and file in _by_path:
            return _by_path[file]
        return super().__new__(cls)

    def __init__(self, path: files.AnyPath | None = None) -> None:
        if not hasattr(self, "_kept"):
            super().__init__()
            self._kept = Kept(None if path is None else files.absolute(path), self._lock)
            self._build()
        if self._kept.path:
            _by_path[self._kept.path] = self
        with self._lock:
            self._kept.read()
            self._redraw()
        trials.warm_up(self._form["runtime"])

    @property
    def study(self) -> Study:
        """The runs on screen, with gptlab's bundled iPhone readings of the same packages."""
        return Study(self._actions.evidence())

    async def run(
        self,
        shapes: Iterable[Shape] | files.AnyPath | None = None,
        model: Model | files.AnyPath | None = None,
    ) -> None:
        """Do what Run does, for `shapes` or else the form's shape. The controls stay usable.

        A `Model` is run with no options, whatever the form says. Either argument may be a path,
        which is added as in *Add your own*. A `model` path then runs with the form's options.
        """
        if isinstance(shapes, str | os.PathLike):
            if model:
                raise GptlabError("run takes a path or a model: to use both, call gl.measure.")
            await self._wait_for(self._actions.add(shapes))
        elif isinstance(model, str | os.PathLike):
            is_added = await self._wait_for(self._actions.add(model))
            if is_added and not self._form.package:
                await self._wait_for(self._actions.run(shapes))
        else:
            await self._wait_for(self._actions.run(shapes, model))

    async def _wait_for(self, job: Future[bool]) -> bool:
        """Return whether the job was done, and neither failed nor was cancelled."""
        try:
            is_done = await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            self.cancel()
            raise
        self._redraw()  # `gptlab report` records only what the running cell draws.
        return is_done

    def cancel(self) -> None:
        self._background.cancel()

    def to_html(self, path: files.AnyPath, *, overwrite: bool = False) -> Path:
        """Save the verdict and the runs on screen as one self-contained report."""
        from gptlab.ui.pages import report  # nbconvert is slow to import

        with self._lock:
            self._redraw()
            page = self._page()
        return report.write("gptlab explorer", page, path, overwrite)

    def _build(self) -> None:
        self._form = form = Form(self._on_change, self._lock)
        form.restore(self._kept.form)
        self._saved = form.saved()
        self._background = background = Background(self._redraw)
        self._actions = actions = Actions(form, self._kept, background)
        self._timer = threading.Timer(SETTLING, self._settle)
        self._meter: Meter | None = None
        self._budget = Budget(None)
        self._matching: list[Run] = []  # the runs of the package that the controls describe
        self._rows: list[Row] = []
        self._overview: list[Bundle] = []
        self._detail: list[Bundle] = []
        self._drawn: object = None  # the runs and the choice that the plots are of

        self._verdict, self._logits = Clickable(self._click), Clickable(self._click)
        self._runs, self._grid = Clickable(self._click), Clickable(self._click)
        self._heading, self._curves = widgets.HTML(), Slot()
        self._details = widgets.Accordion([widgets.VBox()], titles=["Details"])
        self._details.observe(lambda _: self._show_details(), "selected_index")
        help = "Convert this package, measure it, and check it against PyTorch"
        self._run = button("Run", help, partial(background.perform, actions.run))
        self._run.button_style = "primary"
        help = "Try several packages, and choose the best one that fits"
        self._suggest = button("Suggest", help, partial(background.perform, actions.suggest))
        self._panels = panels = Panels(self._settle)
        panels.add("More", form.layout.more)
        panels.add(GRID, self._grid)
        panels.add("Add your own", own_panel(actions))
        panels.add("Export", export_panel(actions, self.to_html))

        buttons = box("buttons", [self._run, self._suggest, *panels.toggles])
        results = widgets.VBox([self._heading, self._curves, self._runs])
        controls = [form.layout.main, buttons, panels.box, background.box]
        left = box("left", [*controls, results], widgets.VBox)
        right = box("right", [self._verdict, self._logits], widgets.VBox)
        self._box.children = [box("columns", [left, right]), self._details]
        self._box.add_class("gptlab-explorer")

    def _click(self, action: Action) -> None:
        self._form.edits += 1
        before = self._form.labels
        self._say("")
        self._background.perform(action)
        if news := self._form.news_since(before):
            self._say(news)
        self._redraw()

    def _on_change(self, news: str) -> None:
        self._say(news)
        self._show_verdict()
        self._timer.cancel()
        self._timer = threading.Timer(SETTLING, self._settle)
        self._timer.start()

    def _say(self, news: str) -> None:
        if news or not self._background.job:
            self._background.say(news)

    def _redraw(self) -> None:
        with self._lock:
            self._show_verdict()
            self._settle()

    def _show_verdict(self) -> None:
        form = self._form
        meter = problem = None
        self._matching = []
        try:
            self._budget = form.budget
            self._matching = self._actions.matching()
            meter = Meter(self._actions.verdict(self._matching))
            _ = form.prompt  # which raises if the ids cannot be read
        except GptlabError as error:
            problem = error
        self._meter = meter
        actions: dict[str, Action] = {"back": partial(form.start_from, form.base)}
        if meter:
            for change in meter.found.changes:
                actions[change.label] = partial(self._actions.apply, change, meter.found)
        request = meter and meter.found.subject.language_request
        self._verdict.show(render("explorer.answer", meter, request, form, problem), actions)
        self._run.disabled = bool(problem and not form.package)
        can_advise = self._budget.asked and form.format.is_advised and not form.package
        self._suggest.disabled = self._run.disabled or not can_advise

    def _settle(self) -> None:
        """Bring all but the verdict up to date."""
        with self._lock:
            self._background.perform(self._save_form)
            matching = self._matching
            runs = matching or [run for run in self._kept.runs if run.source == "measured"]
            chosen = [run for run in runs if run.number == self._actions.chosen]
            focus = next(reversed(chosen or runs), None)
            self._show_grid()
            self._show_runs(focus if matching else None)
            markup = render("explorer.logits", focus, NextToken.of(focus), bool(matching))
            self._logits.show(markup, {"trained": self._actions.run_trained})
            if self._drawn != (self._kept.runs, focus):
                self._drawn = list(self._kept.runs), focus
                self._show_plots(focus)
            self._update_copy()

    def _save_form(self) -> None:
        """Save during a job too, since `__new__` reuses an explorer only if its file exists."""
        if (saved := self._form.saved()) != self._saved or self._background.job:
            with self._kept.changing():
                self._kept.form = self._saved = saved

    def _show_grid(self) -> None:
        if self._panels.open != GRID:
            return
        if not self._meter or self._form.package:
            self._grid.show(render("common.status", "Choose a model to see what fits."), {})
            return
        subject, form = self._meter.found.subject, self._form
        grid = what_fits(subject, self._actions.evidence(), self._budget, form.model_at)
        cells = grid.cells.values()
        actions: Any = {cell.name: partial(form.adopt, cell.request) for cell in cells}
        self._grid.show(render("explorer.grid", grid), actions)

    def _show_runs(self, chosen: Run | None) -> None:
        kept = self._kept
        self._rows = studies.rows(kept.runs, self._actions.evidence(), self._budget)
        actions: dict[str, Action] = {"clear": partial(kept.remove, kept.runs), "undo": kept.undo}
        for run in kept.runs:
            actions[f"show {run.number}"] = partial(self._actions.show, run)
            actions[f"remove {run.number}"] = partial(kept.remove, [run])
        rows = [
            replace(row, line=memory.line_style(run.number or 0), is_chosen=run == chosen)
            for row, run in zip(self._rows, kept.runs, strict=True)
        ]
        titles = {run.title for run in kept.runs if run.title}
        only_model = titles.pop() if len(titles) == 1 else ""  # or else each row names its own
        self._runs.show(render("explorer.runs", rows, only_model, kept.removed), actions)

    def _show_plots(self, focus: Run | None) -> None:
        runs = [run for run in self._kept.runs if run.curve][-studies.MOST_DRAWN :]
        runtimes = {RUNTIMES[str(run.runtime)].description for run in runs if run.need}
        self._heading.value = render("explorer.curves", sorted(runtimes))
        self._curves.show(drawn(memory.small_curves(runs, focus)) if runs else NOTHING)
        study = self.study
        self._overview = studies.overview(study, focus)
        self._detail = [*studies.detail(study, focus), exporting.reproduction(focus)]
        self._show_details()

    def _show_details(self) -> None:
        """A plot that is drawn while it is folded away gets the wrong width."""
        is_open = self._details.selected_index is not None
        fill(self._details.children[0], [each if is_open else NOTHING for each in self._detail])

    def _page(self) -> list[Bundle]:
        return [block("studies.answer", self._meter, self._rows), *self._overview, *self._detail]
