"""A key of the cache changes with every module that can change the file under it."""

import cProfile
import functools
import gc
import pstats
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from support import TINY, checkpoint, need, thorough

import gptlab as gl
from gptlab import cache, workers

SOURCE = cache.SOURCE


@pytest.fixture
def builds(empty_cache, monkeypatch):
    """For each new entry: the modules in its key, and the files that ran in its worker."""

    def watched(function, *arguments):
        profile = cProfile.Profile()
        profile.runcall(function, *arguments)
        return [file for file, _, _ in pstats.Stats(profile).stats]

    def call_watched(profile, *arguments, **options):
        ran = map(Path, call(profile, watched, *arguments, **options | {"fresh": True}))
        # An empty `__init__.py` runs whenever a module beside it is imported.
        ours = {file for file in ran if file.is_relative_to(SOURCE) and has_logic(file)}
        found.append((keys.pop(), ours))

    def note_key(*modules):
        keys.append(modules)
        return code_version(*modules)

    found, keys, call, code_version = [], [], workers.call, cache.code_version
    monkeypatch.setattr(workers, "call", call_watched)
    monkeypatch.setattr(cache, "code_version", note_key)
    return found


def has_logic(file):
    if cache.NOT_IN_KEYS & {file.stem, file.parent.name}:
        return False
    return file.name != "__init__.py" or len(file.read_text().splitlines()) > 1


def uncovered(builds):
    assert builds and all(len(ran) > 3 for _, ran in builds)
    return {file for modules, ran in builds for file in ran - cache.sources_of(*modules)}


@pytest.mark.parametrize(
    "options",
    [
        {"kv_cache": True, "prefill": 4, "weights": "int8"},
        thorough({"graph": "traced"}),
        thorough({"format": "torchscript"}),
        thorough({"format": "executorch", "kv_cache": True, "prefill": 4, "weights": "int8"}),
        thorough({"format": "coreai", "kv_cache": True, "prefill": 4, "weights": "int8"}),
    ],
    ids=["own graph", "traced", "torchscript", "executorch", "coreai"],
)
def test_all_that_writes_a_language_model_is_in_its_key(options, builds):
    if options.get("format") == "executorch" and not find_spec("executorch"):
        need("the android extra is not installed")
    if options.get("format") == "coreai" and not find_spec("coreai"):
        need("the coreai extra is not installed")
    gl.convert(TINY.replace(n_embd=64), gl.Static(8), **options)
    assert not uncovered(builds)


@pytest.mark.thorough
def test_all_that_writes_a_module_is_in_its_key(builds):
    gl.convert(torch.nn.Linear(64, 64), inputs=[gl.InputSpec("x", (1, 64))], weights="int8")
    assert not uncovered(builds)


def test_an_edit_to_whatever_calibrates_or_writes_changes_its_key(builds, monkeypatch, tmp_path):
    model = checkpoint(tmp_path / "model", "llama", hidden_size=64, num_hidden_layers=1)
    gl.convert(model, gl.Static(8), weights="mixed", calibration=[*range(90)] * 3)
    assert len(builds) == 2 and not uncovered(builds)

    monkeypatch.undo()
    copy = shutil.copytree(SOURCE, tmp_path / "gptlab", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(cache, "SOURCE", copy)
    logic = cache._logic
    parsed_once = functools.cache(lambda file, content: logic(file))
    monkeypatch.setattr(cache, "_logic", lambda file: parsed_once(file, file.read_bytes()))

    def changes_key(file, modules, edit="EDITED = 1\n"):
        before = cache.code_version.__wrapped__(*modules)
        with (copy / file).open("a") as edited:
            edited.write(edit)
        return cache.code_version.__wrapped__(*modules) != before

    for modules, ran in builds:
        assert all(changes_key(file.relative_to(SOURCE), modules) for file in ran)
        assert not changes_key("ui/display.py", modules)

    calibrating = builds[0][0]
    for file in ("formats/coreml/write.py", "graph/forward.py", "spec/stamps.py", "cache.py"):
        assert not changes_key(file, calibrating)
    assert not changes_key("compress/rounding.py", calibrating, "# a comment\n")
    rounding = copy / "compress/rounding.py"
    before = cache.code_version.__wrapped__(*calibrating)
    rounding.write_text(rounding.read_text().replace("Rounding a matrix", "Rounding one's \\n"))
    assert cache.code_version.__wrapped__(*calibrating) == before
    assert len(before) == 4  # a digest, and the versions of torch, transformers and NumPy alone


def test_two_threads_can_make_a_key_at_once():
    """A finaliser may let another thread run, which crashes `ast.parse` in Python 3.11."""

    def key(depth):
        return key(depth - 1) if depth else cache.code_version.__wrapped__("gptlab.graph")

    gc.callbacks.append(lambda *_: time.sleep(0.001))
    try:
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(key, [0, 5])
    finally:
        gc.callbacks.pop()
    assert first == second
