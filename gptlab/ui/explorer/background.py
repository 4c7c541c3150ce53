"""The explorer's slow work, which runs in a thread, shows its progress and can be cancelled."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import ipywidgets as widgets

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.ui.display import render
from gptlab.ui.explorer.controls import Action, box, button, reveal


class Background:
    def __init__(self, changed: Callable[[], None]) -> None:
        """`changed` is called when a job starts and when it ends."""
        self.changed = changed
        self.job: workers.Job | None = None
        self.progress = widgets.IntProgress(layout={"width": "120px", "flex": "none"})
        self.status = widgets.HTML(layout={"flex": "1 1 auto"})
        cancel = button("Cancel", "Stop what is running", self.cancel)
        self._busy = box("status-line", [cancel, self.progress])
        self._busy.layout.flex = "none"
        self.box = box("status-line", [self._busy, self.status])
        reveal(self._busy, False)

    def start(self, work: Callable[[], str], stages: int) -> Future[bool]:
        """`work` returns what to say when it is done."""
        if self.job:
            raise GptlabError("The explorer is busy: wait for its run, or cancel it.")
        future: Future[bool] = Future()
        future.set_running_or_notify_cancel()
        self.job = workers.Job(self._report)
        self.progress.value = 0
        self.progress.max = stages + 1
        reveal(self._busy, True)
        self.say("Starting…")
        self.changed()
        threading.Thread(target=self._run, args=[self.job, work, future], daemon=True).start()
        return future

    def cancel(self) -> None:
        if self.job:
            self.job.stop.set()

    def say(self, text: object, is_error: bool = False) -> None:
        self.status.value = render("common.status", text, is_error) if text else ""

    def perform(self, action: Action) -> None:
        """Run a button's action, and show a refusal in the status line."""
        try:
            action()
        except GptlabError as error:
            self.say(error, is_error=True)

    def _report(self, stage: str, is_new: bool) -> None:
        if is_new:
            self.progress.value += 1
        self.say(f"{stage}…")

    def _run(self, job: workers.Job, work: Callable[[], str], future: Future[bool]) -> None:
        is_done = is_error = False
        try:
            outcome = job.run(work)
            is_done = True
        except workers.Cancelled:
            outcome = "Cancelled."
        except Exception as error:  # A thread has nowhere else to show it.
            outcome = f"Failed: {error}"
            is_error = True
        reveal(self._busy, False)
        self.job = None
        try:
            self.changed()
        finally:
            self.say(outcome, is_error)
            future.set_result(is_done)
