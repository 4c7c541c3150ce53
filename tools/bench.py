"""gptlab against the raw tools, side by side. Usage: bench.py [ROUNDS [WORD IN A GROUP'S NAME]]

Each side of a group runs in a new process, turn about, and prints its figures as JSON.
"""

import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

from benchmarks import (
    android,
    android_4_bits,
    answering,
    compressing,
    converting,
    coreai,
    growing,
    keyboard,
    logs,
    running,
    tokenizing,
)
from benchmarks.common import Figures

Side = tuple[Callable[[str], Any], str]  # a function and its argument; one may give both sides

GROUPS: dict[str, list[Side]] = {
    "Four shapes of a small GPT-2": [
        (converting.four_raw, "small"),
        (converting.four_ours, "small"),
    ],
    "SmolLM2, both functions against one traced": [
        (converting.one_function_raw, "SmolLM2"),
        (converting.both_functions_ours, "SmolLM2"),
    ],
    "SmolLM2 to Core AI, against to Core ML": [
        (coreai.conversion, "coreml"),
        (coreai.conversion, "coreai"),
    ],
    "Convert a billion parameters": [(converting.a_billion, "")],
    "SmolLM2 reads 256 tokens, with prefill against without": [(running.prefill, "SmolLM2")],
    "Run a small GPT-2": [(running.predict, "small")],
    "Run distilgpt2": [(running.predict, "distilgpt2")],
    "Run SmolLM2": [(running.predict, "SmolLM2")],
    "Memory of distilgpt2": [
        (running.memory_raw, "distilgpt2"),
        (running.memory_ours, "distilgpt2"),
    ],
    "Compress distilgpt2": [(compressing.raw, "distilgpt2"), (compressing.ours, "distilgpt2")],
    "Compress SmolLM2": [(compressing.raw, "SmolLM2"), (compressing.ours, "SmolLM2")],
    "Android, distilgpt2 at int8": [(android.stock_runner, "distilgpt2")],
    "Android, SmolLM2 at int8": [(android.stock_runner, "SmolLM2")],
    "Swift tokenizer of 50,000": [(tokenizing.swift_tokenizer, "50,000")],
    "Swift tokenizer of 250,000": [(tokenizing.swift_tokenizer, "250,000")],
    "ExecuTorch's tokenizer of 50,000": [(tokenizing.executorch_tokenizer, "50,000")],
    "ExecuTorch's tokenizer of 250,000": [(tokenizing.executorch_tokenizer, "250,000")],
    "Keyboard from all of the text": [(keyboard.keys_saved, "1")],
    "Keyboard from a hundredth": [(keyboard.keys_saved, "100")],
    "Keyboard, trimming and counting": [(keyboard.making, "")],
    "Answer": [(answering.answer, "")],
    "Advise for distilgpt2 in 400 MB, against trying all": [(answering.advising, "distilgpt2")],
    "Read 15 MB of logcat": [(logs.reading, "logcat")],
    "Read 15 MB of log show": [(logs.reading, "log show")],
    "Growth, against ten times the smaller": [(growing.tenfold, "")],
    "Start": [(running.import_time, "coremltools"), (running.import_time, "gptlab")],
}
# These have several sides, and so a table of their own.
TABLES: dict[str, list[Side]] = {"Android, SmolLM2 at 4 bits": [(android_4_bits.table, "SmolLM2")]}
SIDES = GROUPS | TABLES
RUN_ONCE = ("Advise", "Compress", "Android", "Swift", "ExecuTorch", "Keyboard")


def one_round(title: str) -> list[Any]:
    """The other side's figures, which are empty if there is no other side, then gptlab's."""
    found = []
    for index in range(len(SIDES[title])):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"GPTLAB_CACHE": cache}
            command = [sys.executable, __file__, "--side", title, str(index)]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        figures = json.loads(done.stdout.splitlines()[-1])
        found += figures if isinstance(figures, list) else [figures]
    return found if len(found) == 2 else [{}, *found]


def row(title: str, key: str, rounds: list[list[Figures]]) -> str:
    ours = statistics.median(mine[key] for _, mine in rounds)
    if key not in rounds[0][0]:
        return f"| {title}: {key} | | {ours:.4g} | |"
    other = statistics.median(theirs[key] for theirs, _ in rounds)
    ratios = [theirs[key] / mine[key] for theirs, mine in rounds]
    ratio = f"{statistics.median(ratios):,.2f}"
    if len(rounds) > 1:
        ratio += f" ({min(ratios):,.2f} to {max(ratios):,.2f})"
    return f"| {title}: {key} | {other:.4g} | {ours:.4g} | {ratio} |"


def wide_table(title: str) -> str:
    _, sides = one_round(title)
    rows = [[title, *sides], ["---"] * (1 + len(sides))]
    for key in next(iter(sides.values())):
        rows.append([key, *(f"{figures[key]:.4g}" for figures in sides.values())])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def main(count: str = "3", only: str = "") -> None:
    print("| Work | Other side | gptlab | Ratio (lowest to highest) |\n|---|---|---|---|")
    for title in GROUPS:
        if only.lower() in title.lower():
            is_slow = title.startswith(RUN_ONCE)
            rounds = [one_round(title) for _ in range(1 if is_slow else int(count))]
            for key in rounds[0][1]:
                print(row(title, key, rounds), flush=True)
    for title in TABLES:
        if only.lower() in title.lower():
            print(f"\n{wide_table(title)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        logging.disable()
        warnings.simplefilter("ignore")
        function, argument = SIDES[sys.argv[2]][int(sys.argv[3])]
        print(json.dumps(function(argument)))
    else:
        main(*sys.argv[1:])
