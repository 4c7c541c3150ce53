"""Builds exported Swift, and answers its stand-in Core ML and tokenizer."""

import base64
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from support import ROOT, portable

import gptlab as gl
from gptlab.formats import open_package

SOURCES = ROOT / "tests/ship"
UNITS = ("CPU_ONLY", "CPU_AND_GPU", "ALL", "CPU_AND_NE")


def swift(verb, *arguments, cwd, env=None):
    command = ["swift", verb, "-c", "release", *map(str, arguments)]
    env = (env or os.environ) | {"TEXT_PREDICTION_COPIES_MODEL": "1"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def build_stand_in(folder):
    """The flags with which any package finds it, unchanged."""
    shutil.copytree(SOURCES / "StandIn", folder)
    swift("build", cwd=folder)
    built = folder / ".build/release"
    compiler = ["-I", built / "Modules", "-L", built, "-lStandIn"]
    if sys.platform == "linux":  # for the names that Apple's Foundation has
        compiler += ["-Xfrontend", "-import-module", "-Xfrontend", "CoreML"]
    return [word for flag in compiler for word in ("-Xswiftc", flag)]


class App:
    """One that has added `package`'s export, and the code in its README."""

    def __init__(self, package, folder, flags, with_adapter=False, **options):
        self.exported = package.export(folder / "exported", **options)
        self.folder = shutil.copytree(SOURCES / "App", folder / "App")
        self.flags = [*flags, "-Xswiftc", "-DSWIFT_TRANSFORMERS"] if with_adapter else flags
        readme = (self.exported / "README.md").read_text()
        blocks = re.findall(r"```swift\nimport TextPrediction\n(.*?)```", readme, re.S)
        keyboard = "".join(block for block in blocks if "UIKit" in block)
        function = f"func readme() async throws {{{''.join(b for b in blocks if b != keyboard)}}}"
        source = f"import TextPrediction\n{keyboard}\n{function}"
        (self.folder / "Sources/App/Readme.swift").write_text(source)
        self.build_log = swift("build", *self.flags, cwd=self.folder)

    def run(self, *steps, refuses=None):
        script = self.folder / "script.json"
        script.write_text(json.dumps(steps))
        with StandIn(self.folder, refuses) as stand_in:
            command = ("run", "--skip-build", *self.flags, "App", script)
            stand_in.output = swift(*command, cwd=self.folder, env=stand_in.environment)
        return stand_in


@dataclass
class Step:
    """What the Swift asked of Core ML for one step of a script, and what it answered."""

    loads: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    compiles: int = 0
    held: int = 0  # models and states, at its end
    result: object = None


class StandIn:
    """Each verb that Swift asks is a method. `refuses(verb, function, units)` makes one fail.

    For the verb "keep", it makes the call lose what it wrote to the state, and throw nothing.
    """

    def __init__(self, folder, refuses=None):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.refuses = refuses or (lambda *_: False)
        places = {"STAND_IN": str(self.folder), "XDG_CACHE_HOME": str(folder / "caches")}
        self.environment = os.environ | places
        self.held, self.steps, self.step = {}, [], Step()

    def __enter__(self):
        pipes = [self.folder / "requests", self.folder / "replies"]
        for pipe in pipes:
            os.mkfifo(pipe)
        self.requests, self.replies = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()
        return self

    def __exit__(self, *_):
        os.write(self.requests, b"\n")
        self.thread.join(60)

    @property
    def results(self):
        return [step.result for step in self.steps]

    def serve(self):
        with open(self.requests, "rb") as requests, open(self.replies, "wb") as replies:
            for request in map(json.loads, iter(requests.readline, b"\n")):
                try:
                    reply = getattr(self, request["verb"])(**request["arguments"])
                except Exception as error:
                    reply = {"error": repr(error)}
                data = json.dumps(reply or {}).encode()
                replies.write(b"%012d" % len(data) + data)
                replies.flush()

    def finish_step(self, result):
        self.step.result, self.step.held = result, len(self.held)
        self.steps.append(self.step)
        self.step = Step()

    def encode(self, folder, text, special):
        return {"ids": tokenizer_in(folder).encode(text, add_special_tokens=special)}

    def decode(self, folder, ids, skip):
        return {"text": tokenizer_in(folder).decode(ids, skip_special_tokens=skip)}

    def compile(self, path):
        self.step.compiles += 1
        compiled = Path(tempfile.mkdtemp(".mlmodelc", dir=self.folder))
        (compiled / "source").write_text(path)
        return {"text": str(compiled)}

    def load(self, id, path, function, units, on_main_thread):
        package = Path(
            path, "source"
        ).read_text()  # as Core ML does, it loads only what is compiled
        function = function or "main"
        assert not self.refuses("load", function, UNITS[units]), "refused"
        layout = open_package(package).layout.only(function)
        self.held[id] = (package, function, UNITS[units], layout)
        self.step.loads.append((function, UNITS[units], on_main_thread))

    def release(self, id):
        self.held.pop(id, None)

    def predict(self, id, state, inputs, pooled):
        package, function, units, layout = self.held[id]
        assert pooled and bool(state) == bool(layout.context)
        assert not self.refuses("predict", function, units), "refused"
        layout.check(inputs)  # they must suit the very function that was loaded
        if state and state not in self.held:
            self.held[state] = portable(package)
        runtime = self.held[state] if state else portable(package, function=function)
        ((name, logits),) = runtime.predict(inputs).items()
        self.step.calls.append((function, inputs))
        if self.refuses("keep", function, units):
            runtime.reset()
        is_half = bool((logits.astype("<f2") == logits).all())
        # Core ML may pad each row.
        rows = np.pad(logits, [(0, 0), (0, 5)]).astype("<f2" if is_half else "<f4")
        array = {"shape": logits.shape, "strides": [rows.shape[1], 1], "isHalf": is_half}
        return array | {"text": name, "floats": base64.b64encode(rows.tobytes()).decode()}


@functools.cache
def tokenizer_in(folder):
    """The exported files, and not the checkpoint's."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def keystrokes(keys):
    """The text after each key. `<` is a backspace."""
    texts, text = [], ""
    for key in keys:
        text = text[:-1] if key == "<" else text + key
        texts.append(text)
    return texts


def python_words(model, package, texts, **options):
    loaded = gl.load(package)
    return [gl.next_words(model, loaded, text, **options) for text in texts]
