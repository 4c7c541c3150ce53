"""A keyboard from the Chit-Chat corpus: the keys that it saves, and what it costs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gptlab as gl
from benchmarks.common import Figures, MemoryWatch, model_named
from gptlab.keyboard.corpus import chit_chat

HERE = Path(__file__).parent
# The last release whose search scans the vocabulary at each step, and keeps no logits.
SCANNING = "ea54ee654be8948e4d7558161ef52764dca32bd6"
VOCAB_SIZE = 8192
SCORED, TIMED = 500, 40  # messages


def trimmed(text: list[str], folder: Path) -> Any:
    return gl.trim(model_named("Pythia-31M"), text, folder, VOCAB_SIZE)


def keys_saved(step: str) -> list[Figures]:
    """The keyboard is made from one message in every `step`."""
    text, held_out = chit_chat()
    text = text[:: int(step)]
    with tempfile.TemporaryDirectory() as folder:
        model, lexicon = trimmed(text, Path(folder)), gl.Lexicon(text)
        package = gl.advise(model, "keyboard", 64, lexicon=lexicon).best
        verdict = gl.check(package, "keyboard", lexicon=lexicon)
        score = gl.keystrokes(model, package, held_out[:SCORED], lexicon=lexicon)
    saved = 100 * score.table().set_index("suggester")["savings"]
    ours = {
        "high end with 40 MB for the app, MB": verdict.high_mb,
        "keys saved by the model, %": saved["model"],
        "keys saved by the lexicon, %": saved["lexicon"],
        "keys saved by both, %": saved["both"],
        "messages left out, as the text has them too": score.left_out,
    }
    return [{"high end with 40 MB for the app, MB": 77}, ours]


def a_key(_: str) -> list[Figures]:
    """The scanning search comes from this repository's history, and has no lexicon."""
    text, held_out = chit_chat()
    with tempfile.TemporaryDirectory() as scratch:
        folder, root = Path(scratch), HERE.parent.parent
        trimmed(text, folder / "model")
        (folder / "text").write_text("\n".join(text), encoding="utf-8")
        (folder / "typed").write_text("\n".join(held_out[:TIMED]), encoding="utf-8")
        archive = subprocess.check_output(["git", "archive", SCANNING, "gptlab", "data"], cwd=root)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        scanning = _typed(folder, folder)
        ours = {"model": _typed(root, folder), "both": _typed(root, folder, "text")}
    return [
        {f"{name}, {key}": scanning[key] for name in ours for key in scanning},
        {f"{name}, {key}": ours[name][key] for name in ours for key in scanning},
    ]


def _typed(source: Path, folder: Path, *text: str) -> Figures:
    command = [sys.executable, "-P", HERE / "typist.py", "model", "typed", *text]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def making(_: str) -> list[Figures]:
    model_named("Pythia-31M").checkpoint.weight_files()  # the download is not timed
    text, _ = chit_chat()
    with tempfile.TemporaryDirectory() as folder:
        watch, start = MemoryWatch(), time.process_time()
        trimmed(text, Path(folder))
        gl.Lexicon(text)
        ours = {"CPU s": time.process_time() - start, "largest process, MB": watch.peak}
    return [{"CPU s": 60, "largest process, MB": 1500}, ours]
