"""Record a worker's memory curve from outside, so that a call that holds the GIL hides no peak."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gptlab import files, workers
from gptlab.errors import GptlabError
from gptlab.formats import Loader, Runtime
from gptlab.measurement import host
from gptlab.predict.session import largest_call
from gptlab.spec import Arrays

PHASES = (
    "compile",  # which only the device kit records
    "baseline",
    "load",
    "settle",
    "first predict",
    "later predicts",
    "unload",
    "warm load",
)
MAPPING = ("load", "later predicts")  # mapped pages are slow to count, and peak after one of these
LATER_PREDICTS = 2
SLOW = 0.03  # after a predict that takes this many seconds, no more are made
POINTS = 200  # kept of each phase


@dataclass(frozen=True)
class Phase:
    """A stretch of a memory curve. Bytes are footprint over the baseline."""

    name: str
    ms: list[float]  # since the phase began
    footprint: list[int]
    peak: int
    mapped: int | None = None  # resident bytes of the model's own files, if they were counted
    neural: int | None = None  # the Neural Engine's peak, which footprint leaves out
    output: str = ""

    def __post_init__(self) -> None:
        if not len(self.ms) == len(self.footprint) > 0:
            raise ValueError("a phase needs one time for each of its samples")


def _go_through_phases(
    load: Callable[[], Runtime], function: str, inputs: Arrays, specialises: bool = False
) -> None:
    """Announce each phase, then carry it out.

    A runtime that `specialises` frees memory some time after loading and caches its work, so it
    gets longer to settle and a second, warm load.
    """

    def rest(seconds: float) -> None:
        gc.collect()
        host.release()
        time.sleep(seconds)

    rest(0)
    workers.notify("baseline")
    time.sleep(0.005)
    workers.notify("load")
    model = load()
    workers.notify("settle")
    rest(2 if specialises else 0.02)
    workers.notify("first predict")
    model.predict(function, inputs)
    workers.notify("later predicts")
    for _ in range(LATER_PREDICTS):
        start = time.perf_counter()
        model.predict(function, inputs)
        if time.perf_counter() - start > SLOW:
            break
    workers.notify("unload")
    del model
    rest(2 if specialises else 0.005)
    if specialises:
        workers.notify("warm load")
        model = load()  # noqa: F841 (held until the phase has been read)
    workers.notify(None)


def probing(worker: workers.Profile) -> workers.Profile:
    return replace(worker, environment=() if host.IS_MAC else host.ENVIRONMENT)


def record(
    ready: Loader, length: int, limit_mb: float | None
) -> tuple[list[Phase], dict[str, Any]]:
    """Return a prepared package's curve, and a run's `error` and `failure` if it ended early."""
    sampler = Sampler(files.files_in(ready.package.path), limit_mb)
    function, inputs = largest_call(ready.layout, length)
    profile = probing(ready.kind.worker)
    curve, error = sampler.follow(profile, ready.load, function, inputs, bool(ready.compiled))
    return curve, {"error": error, "failure": sampler.failure} if error else {}


class Sampler(workers.Watcher):
    interval = 0.001

    def __init__(self, model_files: list[Path], limit_mb: float | None) -> None:
        self.model_files = model_files
        self.limit_mb = limit_mb
        self.curve: list[Phase] = []
        self.phase: str | None = None
        self.samples: list[tuple[float, int]] = []
        self.baseline: int | None = None
        self.failure = "The runtime failed."

    def follow(self, profile: workers.Profile, *arguments: Any) -> tuple[list[Phase], str | None]:
        """Sample a fresh worker while it runs `_go_through_phases(*arguments)`."""
        try:
            workers.call(profile, _go_through_phases, *arguments, fresh=True, watcher=self)
        except workers.WorkerError as error:
            where = f"During {self.phase}: " if self.phase else ""
            self.close_phase(error.output, alive=False)
            self.failure = where + self.failure
            return self.curve, f"{where}{error}"
        return self.curve, None

    def tick(self) -> None:
        if not self.phase or (footprint := self.gauge.footprint()) is None:
            return
        if self.baseline is None:
            self.baseline = footprint
        self.samples.append((time.perf_counter(), footprint - self.baseline))
        self.enforce_limit(footprint - self.baseline)

    def enforce_limit(self, footprint: int, neural: int = 0) -> None:
        if self.limit_mb is not None and footprint + neural > self.limit_mb * files.MB:
            what = "The footprint, with the Neural Engine's memory," if neural else "The footprint"
            self.failure = f"{what} passed the limit of {self.limit_mb:g} MB."
            raise GptlabError(self.failure)

    def event(self, event: str | None, pid: int, output: str) -> None:
        if self.phase:
            self.tick()
            self.close_phase(output, alive=True)
        else:
            self.gauge = host.Gauge(pid)
        self.phase = event
        self.samples = []
        self.tick()

    def close_phase(self, output: str, alive: bool) -> None:
        if not self.phase or not self.samples or self.baseline is None:
            return
        times, values = map(np.array, zip(*self.samples, strict=True))
        exact, neural = self.gauge.take_peaks() if alive else (None, None)
        kept = thin(values)
        ms = (1000 * (times[kept] - times[0])).round(2).tolist()
        peak = max(int(values.max()), exact - self.baseline if exact else 0)
        mapped = self.gauge.mapped(self.model_files) if alive and self.phase in MAPPING else None
        phase = Phase(self.phase, ms, values[kept].tolist(), peak, mapped, neural, output)
        self.curve.append(phase)
        self.samples = []
        if alive:  # the kernel may have seen a spike that fell between samples
            self.enforce_limit(peak, neural or 0)


def thin(values: np.ndarray) -> list[int]:
    """The indices of about `POINTS` samples: the ends, and each stretch's lowest and highest."""
    kept = {0, len(values) - 1}
    for chunk in np.array_split(np.arange(len(values)), min(len(values), POINTS // 2)):
        kept.update((int(chunk[values[chunk].argmin()]), int(chunk[values[chunk].argmax()])))
    return sorted(kept)
