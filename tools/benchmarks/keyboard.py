"""A keyboard from the Chit-Chat corpus: the keys that it saves, and what it costs."""

import tempfile
import time
from pathlib import Path
from typing import Any

import gptlab as gl
from benchmarks.common import Figures, MemoryWatch, model_named
from gptlab.keyboard.corpus import chit_chat

VOCAB_SIZE = 8192
SCORED = 500  # messages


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


def making(_: str) -> Figures:
    model_named("Pythia-31M").checkpoint.weight_files()  # the download is not timed
    text, _ = chit_chat()
    with tempfile.TemporaryDirectory() as folder:
        watch, start = MemoryWatch(), time.process_time()
        trimmed(text, Path(folder))
        gl.Lexicon(text)
        return {"CPU s": time.process_time() - start, "largest process, MB": watch.peak}
