"""What the explorer keeps: its runs, those that were removed, and its form."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gptlab import files
from gptlab.measurement.run import Run
from gptlab.measurement.study import as_saved, read_file, write_file


class Kept:
    """Each run has a number of its own, which it keeps for as long as it is listed."""

    def __init__(self, path: Path | None, lock: threading.RLock) -> None:
        self.path = path
        self.runs: list[Run] = []
        self.removed: list[list[Run]] = []  # Undo brings back the last of these.
        self.form: dict[str, Any] = {}
        self._lock = lock
        self.read()

    def read(self) -> None:
        if self.path and not files.is_empty(self.path):
            saved = read_file(self.path)
            self.runs = _numbered(saved.runs, [])
            self.removed = saved.removed
            self.form = saved.form or {}
        elif self.path:  # deleting the file is how a user forgets removed runs
            self.removed = []

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self._lock:
            self.read()  # another kernel may have added to the file
            yield
            self.runs = _numbered(self.runs, self.removed[-1] if self.removed else [])
            if self.path:
                removed = [list(map(as_saved, runs)) for runs in self.removed]
                write_file(self.path, self.runs, {"form": self.form, "removed": removed})

    def add(self, run: Run) -> Run:
        """A run that repeats an earlier one takes its place."""
        with self.changing():
            twins = (place for place, each in enumerate(self.runs) if _repeats(run, each))
            place = next(twins, len(self.runs))
            if place < len(self.runs):
                self.runs[place] = replace(run, number=self.runs[place].number)
            else:
                self.runs.append(run)
        return self.runs[place]

    def add_all(self, runs: Sequence[Run]) -> None:
        with self.changing():
            self._extend(runs)

    def remove(self, unwanted: Sequence[Run]) -> None:
        with self.changing():
            numbers = {run.number for run in unwanted}  # a run with a NaN does not equal its copy
            if gone := [run for run in self.runs if run.number in numbers]:
                self.removed.append(gone)
                self.runs = [run for run in self.runs if run not in gone]

    def undo(self) -> None:
        with self.changing():
            if self.removed:
                self._extend(self.removed.pop())

    def _extend(self, runs: Sequence[Run]) -> None:
        self.runs += [run for run in runs if not any(_repeats(run, each) for each in self.runs)]


def _repeats(run: Run, earlier: Run) -> bool:
    """Whether `run` duplicates `earlier`. A reading from a device must match in every figure."""
    if run.source == "reported":
        return replace(run, number=earlier.number) == earlier
    fields = ("source", "runtime", "length", "prompt", "digest")
    is_alike = all(getattr(run, name) == getattr(earlier, name) for name in fields)
    return is_alike and not run.identity.differences(earlier.identity)


def _numbered(runs: list[Run], may_return: list[Run]) -> list[Run]:
    """Number each run that lacks a number of its own. Undo may yet bring back `may_return`."""
    taken = {run.number for run in [*runs, *may_return]}
    free = (number for number in itertools.count() if number not in taken)
    found: dict[int | None, Run] = {}
    for run in runs:
        if run.number is None or run.number in found:
            run = replace(run, number=next(free))
        found[run.number] = run
    return list(found.values())
