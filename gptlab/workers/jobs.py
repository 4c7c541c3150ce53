"""Long work as its caller sees it: its progress, and cancelling it."""

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

R = TypeVar("R")

DELAY = 1.0  # seconds: quicker work shows no progress


class Cancelled(Exception):
    """The job was cancelled. This is no `GptlabError`, so no study records it as a failed run."""


class Job:
    """Work that reports its stages and can be cancelled from another thread."""

    def __init__(self, report: Callable[[str, bool], None] | None = None) -> None:
        self.outer = _jobs.get()
        self.report = report
        self.stop = threading.Event()

    def run(self, function: Callable[..., R], *arguments: Any) -> R:
        with self.current():
            return function(*arguments)

    @contextmanager
    def current(self) -> Iterator[None]:
        token = _jobs.set((self, *self.outer))
        try:
            yield
        finally:
            _jobs.reset(token)


_jobs: ContextVar[tuple[Job, ...]] = ContextVar("jobs", default=())  # the innermost first


def stage(text: str, is_new: bool = True) -> None:
    """Report a new stage, or the progress of the current one."""
    for job in _jobs.get():
        if job.report:
            job.report(text, is_new)


@contextmanager
def progress(first_stage: str, count: Callable[[], str] = str) -> Iterator[None]:
    """Show a line with the current stage and the time so far, unless a caller shows one already.

    The line starts with `count()`, which is "" by default. This is also a decorator.

    tqdm is not used: it would redraw only when a stage changes, so its clock would stop during a
    long one. In a notebook it also leaves a widget behind, which breaks after a restart.
    """
    if any(job.report for job in _jobs.get()):
        yield
        return
    latest = first_stage
    done = threading.Event()

    def report(text: str, is_new: bool) -> None:
        nonlocal latest
        latest = text

    def tick() -> None:
        if done.wait(DELAY):
            return
        show = _line()
        for seconds in itertools.count(DELAY, 0.5):
            show(f"{count()}{latest}… {seconds:.0f} s")
            if done.wait(0.5):
                break
        show("")

    # A notebook sends a thread's output to the cell whose context the thread has.
    ticker = threading.Thread(target=copy_context().run, args=[tick], daemon=True)
    ticker.start()
    try:
        with Job(report).current():
            yield
    finally:
        done.set()
        ticker.join()


def _line() -> Callable[[str], object]:
    """Return a function that rewrites one line of output. A log file gets no such line."""
    if "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython():
        handle = sys.modules["IPython.display"].DisplayHandle()
        handle.display({"text/plain": ""}, raw=True)
        return lambda text: handle.update({"text/plain": text}, raw=True)
    if sys.stderr.isatty():
        return lambda text: print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
    return lambda text: None


def pause(seconds: float) -> None:
    """Sleep, then raise `Cancelled` if the job was cancelled. `pause(0)` only checks."""
    if seconds:
        time.sleep(seconds)
    if any(job.stop.is_set() for job in _jobs.get()):
        raise Cancelled
