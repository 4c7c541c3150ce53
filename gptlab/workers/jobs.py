"""Long work as its caller sees it: progress, cancelling, and sharing the machine."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any, TypeVar

import psutil

from gptlab.errors import GptlabError
from gptlab.files import MB

T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Every worker on a host gets as many, so that figures compare whether or not runs overlapped.
THREADS = min(4, max(1, CORES // 2))
DELAY = 1.0  # seconds: quicker work shows no progress


class Cancelled(Exception):
    """The job was cancelled. This is not a refusal, so it never becomes a row."""


class Job:
    """Work that reports its stages and can be cancelled from another thread."""

    def __init__(self, report: Callable[[str, bool], None] | None = None) -> None:
        self.parent = _current.get()
        self.report = report
        self.stop = threading.Event()

    def run(self, function: Callable[..., R], *arguments: Any) -> R:
        with self.current():
            return function(*arguments)

    @contextmanager
    def current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Job | None] = ContextVar("job", default=None)


def _jobs() -> Iterator[Job]:
    job = _current.get()
    while job:
        yield job
        job = job.parent


def stage(text: str, is_new: bool = True) -> None:
    """Report a new stage, or the progress of the current one."""
    for job in _jobs():
        if job.report:
            job.report(text, is_new)


@contextmanager
def progress(first_stage: str, count: Callable[[], str] = str) -> Iterator[None]:
    """Show each stage that is reported inside, after `count()`, unless a caller shows it already.

    This is also a decorator.
    """
    if any(job.report for job in _jobs()):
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
    """Sleep, then give up if the job was cancelled."""
    if seconds:
        time.sleep(seconds)
    if any(job.stop.is_set() for job in _jobs()):
        raise Cancelled


def memory() -> int:
    """The bytes that this machine, or the container on it, has."""
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def require_room(needed: int, what: str) -> None:
    if needed > memory():
        sizes = f"needs about {needed / MB:,.0f} MB and this machine has {memory() / MB:,.0f} MB"
        raise GptlabError(f"{what} {sizes}: choose a smaller model or length, or a larger machine.")


def side_by_side(
    function: Callable[[T], R], items: Sequence[T], done: Callable[[int, R], None], bytes_each: int
) -> None:
    """Call `done(i, function(items[i]))` for each item, as many at once as cores and memory allow.

    When this returns or raises, Ctrl-C included, no call is still running.
    """
    room = min(memory(), psutil.virtual_memory().available) // max(bytes_each, 1)
    job = Job()
    with ThreadPoolExecutor(max(1, min(CORES // THREADS, room))) as pool:
        try:
            futures = {pool.submit(job.run, function, item): i for i, item in enumerate(items)}
            for future in as_completed(futures):
                done(futures[future], future.result())
        finally:
            job.stop.set()
            pool.shutdown(cancel_futures=True)
