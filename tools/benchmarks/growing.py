"""Time at a usual size and at ten times that size. In step with the input, the ratio is 1."""

import gc
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import gptlab as gl
from benchmarks.common import Figures, seconds
from gptlab.measurement.identity import Label

TINY = gl.GPT2(32, 2, 2, vocab_size=2000)

# A line that starts as a known format does, and then repeats itself, can make a pattern backtrack.
STARTS = [
    "",
    "03-14 09:41:02.104  4210  4233 E",
    "2026-03-14 09:41:02.104  4210-4233 Tag",
    "2026-03-14 09:41:02.104",
    "error\t09:41:02.104211",
    "E/Tag(",
    "1 Notes",
    "Exception Type: EXC_CRASH\nThread 0 Crashed:\n0x1 - 0x2 Notes",
    '{"eventMessage"',
    '{"rpages"',
    "FATAL EXCEPTION\n",
]
FILLERS = [" ", "\t", "1", "a", "a.", '"', "? ", "app<", "Kill '", "E5RT ", "Fatal error: "]

Work = Callable[[], object]


def _readings(folder: Path, rows: int) -> Work:
    lines = (f"static {row % 500 + 1},{row},phone {row}" for row in range(rows))
    (path := folder / f"{rows}.csv").write_text("\n".join(["shape,load peak,device", *lines]))
    study = gl.compare(TINY, [gl.Static(8)])
    return lambda: study + gl.read_readings(path)


def _check(folder: Path, buckets: int) -> Work:
    return partial(gl.check, gl.convert(TINY, gl.Buckets(range(1, buckets + 1))))


def _plan(folder: Path, layers: int) -> Work:
    return partial(gl.plan, gl.convert(TINY.replace(n_layer=layers), gl.Enumerated(range(1, 129))))


def _many_runs(count: int) -> gl.Study:
    (run,) = gl.compare(TINY, [gl.Static(8)]).runs
    return gl.Study(replace(run, label=Label(settings={"limit_mb": n})) for n in range(count))


def _plots(folder: Path, runs: int) -> Work:
    study = _many_runs(runs)
    return lambda: [study.plot(kind, limit_mb=48) for kind in ("bars", "split")]


def _report(folder: Path, runs: int) -> Work:
    return partial(_many_runs(runs).to_html, folder / "report.html", budget_mb=48)


def _log_lines(folder: Path, count: int) -> Work:
    line = "01-02 03:04:05.678  100  100 E Tag: something failed\n"
    return partial(gl.read_log, line * count)


def _kills(folder: Path, count: int) -> Work:
    line = "memorystatus: killing_top_process pid {0} [p{0}] (vm-pageshortage 1) 9KB\n"
    return partial(gl.read_log, "".join(map(line.format, range(count))))


def _long_lines(folder: Path, length: int) -> Work:
    ends = [filler * (length // len(filler)) for filler in FILLERS]
    logs = [f"{start}{end}x".encode() for start in STARTS for end in ends]
    return lambda: [gl.read_log(log) for log in logs]


WORK = {
    "300 to 3,000 readings": (_readings, 300),
    "check of 3 to 30 buckets": (_check, 3),
    "plan of 3 to 30 layers": (_plan, 3),
    "plots of 200 to 2,000 runs": (_plots, 200),
    "report of 200 to 2,000 runs": (_report, 200),
    "log of 10,000 to 100,000 lines": (_log_lines, 10_000),
    "log of 1,000 to 10,000 kills": (_kills, 1_000),
    "log lines of 8,000 to 80,000 characters": (_long_lines, 8_000),
}


def tenfold(_: str) -> list[Figures]:
    """Ten times the usual size's time, and the time of ten times the size."""
    usual, large = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (prepare, size) in WORK.items():
            small, big = (prepare(Path(folder), n) for n in (size, 10 * size))
            small()  # whatever it imports
            gc.freeze()  # or one full collection, of the libraries' objects, falls on the larger
            usual[f"{name}, s"], large[f"{name}, s"] = 10 * seconds(small, 3), seconds(big, 3)
    return [usual, large]
