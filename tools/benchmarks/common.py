"""The models that are measured, a clock, and a gauge of memory."""

import statistics
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

import gptlab as gl

Figures = dict[str, float]

MB = 2**20
CHECKPOINTS = {
    "distilgpt2": "distilbert/distilgpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Pythia-31M": "EleutherAI/pythia-31m",
}


def model_named(name: str) -> Any:
    return gl.from_pretrained(CHECKPOINTS[name]) if name in CHECKPOINTS else gl.GPT2()


def warm_up() -> None:
    """Start the workers, as a notebook does. The imports of neither side are timed."""
    tiny = gl.GPT2(8, 1, 1, vocab_size=8, n_positions=8)
    gl.compare(tiny, [gl.Static(4), gl.Range(1, 4)], runtime="portable")


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def side_by_side(
    rivals: dict[str, tuple[Callable[[], object], ...]], repeats: int
) -> list[Figures]:
    """Both sides in one process, call and call about, as a machine's speed drifts."""
    times = {
        key: [list(map(seconds, pair)) for _ in range(repeats)] for key, pair in rivals.items()
    }
    return [{key: statistics.median(t[i] for t in times[key]) for key in times} for i in (0, 1)]


class MemoryWatch:
    """Keeps the largest resident MB of this process, or of any one that it starts."""

    def __init__(self) -> None:
        self.peak = 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        me = psutil.Process()
        while True:
            family = [me, *me.children(recursive=True)]
            for _ in range(10):
                for process in family:
                    with suppress(psutil.Error):
                        self.peak = max(self.peak, process.memory_info().rss / MB)
                time.sleep(0.05)
