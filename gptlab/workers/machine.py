"""How much work this machine has the cores and the memory for."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from gptlab.errors import GptlabError
from gptlab.files import MB
from gptlab.workers.jobs import Job, R

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Every worker gets this many threads, so that figures compare whether or not runs overlapped.
THREADS = min(4, max(1, CORES // 2))


def memory() -> int:
    """The bytes that this machine, or the container on it, has."""
    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def require_room(needed: int, what: str) -> None:
    if needed > memory():
        raise GptlabError(
            f"{what} needs about {needed / MB:,.0f} MB and this machine has {memory() / MB:,.0f} "
            "MB: choose a smaller model or length, or a larger machine."
        )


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
