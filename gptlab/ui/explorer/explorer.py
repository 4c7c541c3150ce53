"""The explorer: a form, its estimate, and the runs so far."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from gptlab import files, views
from gptlab.device.readings.runs import read_readings
from gptlab.errors import GptlabError
from gptlab.fit.advice import Advice, advise
from gptlab.fit.budget import Budget
from gptlab.formats import estimate_request
from gptlab.measurement import trials
from gptlab.measurement.identity import Identity, Label
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study, read_file, write_file
from gptlab.models import Model
from gptlab.spec import Shape
from gptlab.ui.display import NOTHING, WIDGETS, Bundle, Live, block, make_widgets, private, render
from gptlab.ui.explorer.background import Background, fetch
from gptlab.ui.explorer.form import OWN_CHECKPOINT, PRESETS, SMALL_GPT2, Form
from gptlab.ui.names import named
from gptlab.ui.pages import needs, studies
from gptlab.ui.pages.advice import summary

STAGES = 3  # A run is converted, measured and verified.
CANDIDATES = 5  # Advice usually tries this many packages.
DEMO_IDS = WIDGETS["form"]["ids"]["value"]
WRAPPING = {"flex_flow": "row wrap"}

_by_path: dict[Path, "Explorer"] = {}


class Explorer(Live):
    """Move a control and see what a model needs. Run it, and compare it with earlier runs.

    With a `path`, the form and the runs are kept in that study file until they are cleared.
    """

    def __new__(cls, path: files.AnyPath | None = None) -> "Explorer":
        """A file has one explorer, so running its cell again keeps the advice and a run in view."""
        earlier = path and files.absolute(path).exists() and _by_path.get(files.absolute(path))
        return earlier or super().__new__(cls)

    def __init__(self, path: files.AnyPath | None = None) -> None:
        self._path = None if path is None else files.absolute(path)
        if not hasattr(self, "_form"):
            self._build()
        self._form.restore(self._read_file())
        if self._path:
            _by_path[self._path] = self
        self._list_runs()
        self._refresh()
        trials.warm_up(self._form["runtime"])

    def _build(self) -> None:
        super().__init__()
        self._runs: list[Run] = []
        self._removed: list[list[Run]] = []  # Undo brings back the last of these.
        self._asked_for = ""  # This is the last checkpoint that was read, or that failed.
        self._readings = read_readings(files.DATA / "post_readings.csv")
        self._advice: Advice | None = None
        self._answered: object = None
        self._budget = Budget(None)
        self._form = Form(self._on_change)
        self._form.fields["checkpoint"].on_msg(lambda *_: self._read_checkpoint(again=True))
        self._background = Background(self._refresh)
        controls = make_widgets("explorer")
        self._preview, self._focus = controls["preview"], controls["focus"]
        self._buttons = make_widgets("buttons")
        actions: dict[str, Callable[[], object]] = {
            "Run": self._start,
            "Suggest": self._suggest,
            "Cancel": self.cancel,
            "Reset sizes": self._form.reset_sizes,
            "Remove": self._remove,
            "Clear": lambda: self._discard(self._runs),
            "Undo": self._undo,
            "Export report": self._export,
        }
        for name, action in actions.items():
            self._buttons[name].on_click(partial(self._click, action))
        *form_buttons, remove, clear, undo, export = map(self._buttons.get, actions)
        progress = [self._background.progress, self._background.status]
        self._controls_box.children = [
            self._form.box,
            self._preview,
            widgets.HBox([*form_buttons, *progress], layout=WRAPPING),
            widgets.HBox([self._focus, remove, clear, undo, export], layout=WRAPPING),
        ]
        self._focus.observe(lambda _: self._refresh(), "value")

    @property
    def study(self) -> Study:
        """The runs on screen, with the bundled phone readings if those are of the same model."""
        runs = self._runs
        if runs:
            shows_readings = any(run.model == str(PRESETS[SMALL_GPT2]) for run in runs)
        else:
            shows_readings = self._form["preset"] == SMALL_GPT2 and not self._form.is_resized
        return Study([*runs, *self._readings.runs] if shows_readings else runs)

    async def run(self, shapes: Iterable[Shape] | None = None, model: Model | None = None) -> None:
        """Press Run, for `shapes` or else the form's. Awaiting keeps the buttons alive.

        A `model` is run with no options, whatever the form says.
        """
        try:
            await asyncio.wrap_future(self._start(shapes, model))
        except asyncio.CancelledError:
            self.cancel()
            raise
        self._draw()  # A headless run hears only the cell that is executing.

    def cancel(self) -> None:
        self._background.cancel()

    def to_html(self, path: files.AnyPath, *, overwrite: bool = False) -> Path:
        """Save the runs on screen, and their verdicts, as one self-contained report."""
        return views.report.write("gptlab explorer", self._page(), path, overwrite)

    # These methods are what the buttons do.

    def _click(self, action: Callable[[], object], button: widgets.Button) -> None:
        try:
            action()
        except GptlabError as error:
            self._background.say(error, is_error=True)

    def _start(
        self, shapes: Iterable[Shape] | None = None, model: Model | None = None
    ) -> Future[None]:
        form = self._form
        chosen = model or form.model
        listed = [form.shape] if shapes is None else list(shapes)
        options = {"prompt": DEMO_IDS} if model else form.run_options
        self._keep()

        def work() -> str:
            return self._run(self._reread(chosen), listed, options)

        return self._background.start(work, STAGES * len(listed))

    def _reread(self, model: Model) -> Model:
        """A preset only names its checkpoint, and another may have been saved over a folder."""
        if not model.checkpoint:
            return model
        now, has_tokenizer = fetch(model.checkpoint.source)
        if model.checkpoint.folder and now != model and self._form.base == model:
            self._advice = None
            self._form.start_from(now, has_tokenizer)
            self._keep()
        return now

    def _run(self, model: Model, shapes: list[Shape], options: dict[str, Any]) -> str:
        finished: dict[int, Run] = {}
        waiting = list(range(len(shapes)))

        def done(index: int, run: Run) -> None:
            finished[index] = run
            while waiting and waiting[0] in finished:  # Runs are added in the order asked for.
                self._add(replace(finished[waiting.pop(0)], prompt=options["prompt"]))

        trials.run_trials(trials.feasible_trials(model, shapes, options), done)
        if failure := next((run.error for run in finished.values() if run.error), None):
            raise GptlabError(failure)
        return "Done."

    def _suggest(self) -> Future[None]:
        """Advise for the form's budget, longest length and target, then run what is best."""
        form = self._form
        model, budget, length = form.model, form.budget, form.shape.longest
        target = form["target"] or None
        format = form.format.name
        chosen = form["target"], form.format

        def work() -> str:
            assert budget.asked
            ready = self._reread(model)
            is_in_folder = ready.checkpoint and ready.checkpoint.folder  # then the form has it too
            asked = (ready if is_in_folder else model, budget, length, *chosen)
            app: dict[str, Any] = {"app_mb": budget.app_mb, "compute_units": budget.compute_units}
            advice = advise(ready, budget.asked, length, target, format=format, **app)
            if asked != self._question():
                return "The form has changed since: press Suggest again."
            self._advice = advice
            self._answered = asked
            if not advice.choice:
                return "Nothing surely fits: see below."
            form.adopt(advice.choice.request)
            self._answered = self._question()
            self._refresh()
            return self._run(ready, [form.shape], form.run_options)

        return self._background.start(work, STAGES * CANDIDATES)

    def _question(self) -> tuple[object, ...] | None:
        """Return what the advice depends on. The advice is dropped when this changes."""
        form = self._form
        try:
            return form.model, form.budget, form.shape.longest, form["target"], form.format
        except GptlabError:
            return None

    def _read_checkpoint(self, again: bool = False) -> None:
        """Read the checkpoint that the form names. One that failed waits for Enter."""
        source = self._form["checkpoint"].strip()
        is_new = source and (again or source != self._asked_for)
        if self._form.base or self._background.job or not is_new:
            return
        self._asked_for = source

        def work() -> str:
            model, has_tokenizer = fetch(source)
            if (self._form["preset"], self._form["checkpoint"].strip()) == (OWN_CHECKPOINT, source):
                self._form.start_from(model, has_tokenizer)
                self._keep()
            return f"Read the config of {model}."

        self._background.start(work, stages=1)

    def _add(self, run: Run) -> None:
        """A package that is run again takes the place of its earlier run."""

        def is_other(each: Run) -> bool:
            fields = ("runtime", "length", "source")
            is_alike = all(getattr(each, name) == getattr(run, name) for name in fields)
            return not is_alike or bool(each.identity.differences(run.identity))

        self._keep(lambda runs: [*filter(is_other, runs), run])

    def _remove(self) -> None:
        """This leaves no run chosen, so a double click removes only one."""
        if self._focus.value is not None:
            self._discard([self._runs[self._focus.value]])
            self._focus.value = None

    def _discard(self, unwanted: list[Run]) -> None:
        if unwanted:
            self._removed.append(unwanted)
            self._keep(lambda runs: [run for run in runs if run not in unwanted])

    def _undo(self) -> None:
        if self._removed:
            restored = self._removed.pop()
            self._keep(lambda runs: [*restored, *runs])

    def _export(self) -> None:
        paths = (Path(f"explorer_report_{number}.html") for number in itertools.count(1))
        path = self.to_html(next(path for path in paths if not path.exists()))
        self._background.say(f"Saved {path.name} beside this notebook.")

    # These methods keep the page up to date.

    def _on_change(self, name: str) -> None:
        if self._advice and self._question() != self._answered:
            self._advice = None
            self._draw()
        if self._background.shows_error:
            self._background.say("")
        with self._drawing:
            self._refresh_preview()
        try:
            self._keep()
            self._read_checkpoint(again=name in ("preset", "checkpoint"))
        except GptlabError as error:
            self._background.say(error, is_error=True)

    def _keep(self, change: Callable[[list[Run]], list[Run]] = list) -> None:
        """Save the form, and the runs as `change` leaves them."""
        with self._drawing:
            before = self._runs
            self._read_file()  # Another kernel may have added to the file.
            self._runs = change(self._runs)
            if self._path:
                write_file(self._runs, self._path, {"form": self._form.saved()})
            if self._runs != before:
                self._list_runs()
                self._refresh()

    def _read_file(self) -> dict[str, Any]:
        """Take the runs from the study file, if there is one, and return its saved form."""
        if not (self._path and self._path.exists() and self._path.stat().st_size):
            return {}
        kept = read_file(self._path)
        self._runs = kept.runs
        return kept.form or {}

    def _list_runs(self) -> None:
        listed = named(self._runs)
        with self._focus.hold_trait_notifications():
            self._focus.options = [(name, index) for index, name in enumerate(listed)]
        self._focus.index = len(listed) - 1 if listed else None

    def _refresh(self) -> None:
        with self._drawing:  # Otherwise, a job's old preview could replace the user's new one.
            self._refresh_preview()
        self._draw()
        if self._asked_for:  # Another may have been named while the explorer was busy.
            self._read_checkpoint()

    def _refresh_preview(self) -> None:
        form = self._form
        budget = self._budget
        is_valid = False
        try:
            budget = form.budget
            advised = self._advice.study.runs if self._advice else ()
            package = Identity.of(form.request, Label(), None)
            own = [run for run in self._readings.runs if not run.identity.differences(package)]
            evidence = [*self._runs, *advised, *own]
            need = needs.preview(estimate_request(form.request), evidence, budget)
            prompt_error = form.prompt_error()
            is_valid = not prompt_error
            self._preview.value = render("explorer.preview", need, form, prompt_error)
        except GptlabError as error:
            self._preview.value = render("explorer.refusal", error)
        is_busy = self._background.job is not None
        has_runs = bool(self._runs)
        has_advice = form.format.is_advised
        enabled = {
            "Run": is_valid and not is_busy,
            "Suggest": is_valid and not is_busy and budget.asked is not None and has_advice,
            "Cancel": is_busy,
            "Reset sizes": form.is_resized,
            "Remove": self._focus.value is not None,
            "Undo": bool(self._removed),
        }
        for name, button in self._buttons.items():
            button.disabled = not enabled.get(name, has_runs)
        if budget != self._budget:
            self._budget = budget
            self._draw()

    def _page(self) -> list[Bundle]:
        runs = self._runs
        chosen = len(runs) if self._focus.value is None else self._focus.value
        focus = runs[min(chosen, len(runs) - 1)] if runs else None
        advice = summary(self._advice) if self._advice else NOTHING
        page = studies.page(self.study if runs else Study(), self._budget, focus)
        return [advice, *page, _reproduction(focus)]


def _reproduction(run: Run | None) -> Bundle:
    if not (run and run.request and run.request.is_language_model):
        return NOTHING
    arguments = run.request.arguments | {"runtime": run.runtime, "prompt": run.prompt}
    own, shared = (
        block("explorer.reproduction", request.language_model, request.shape, arguments)
        for request in (run.request, run.request.without_private_parts())
    )
    return private(own, shared)
