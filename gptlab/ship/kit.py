"""The Swift package that measures a study's packages on a phone or a Mac."""

import csv
import io
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from gptlab import files, folders
from gptlab.errors import GptlabError
from gptlab.formats import FORMAT_OF_RUNTIME, Package, open_package
from gptlab.measurement.run import Run
from gptlab.predict import convert
from gptlab.ship import swift
from gptlab.spec import TOKENS, Range, Request, as_cell

RECORD = "gptlab-kit.json"
MODELS = "Sources/MemoryKit/Models"
UNITS = {"CPU_ONLY": 0, "CPU_AND_GPU": 1, "ALL": 2, "CPU_AND_NE": 3}  # MLComputeUnits' numbers
LABELLED = ("target", "precision", "logits", "kv_cache", "prefill", "weights", "graph")


def write(runs: Sequence[Run], folder: Path, defaults: list[int], overwrite: bool) -> Path:
    with folders.writing(folder, RECORD, overwrite) as written:
        draft = written.draft
        template = swift.HERE / "MemoryKit"
        written.require_room([str(file.relative_to(template)) for file in files.files_in(template)])
        shutil.copytree(template, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
        swift.render("Predictor.swift", draft / "Sources/MemoryKit/Predictor.swift")
        models = draft / MODELS
        models.mkdir()
        trials: list[dict[str, Any]] = []
        copies: dict[Path, Path] = {}
        for run, package in _packages(runs, defaults):
            path = package.path
            if path not in copies:
                slug = re.sub("[^a-z0-9]+", "_", str(run.shape)[:40])
                copies[path] = models / f"{len(copies) + 1}_{slug}.mlpackage"
                files.copy(path, copies[path])
            found = _trials(run, package, copies[path].name)
            trials += [trial for trial in found if trial not in trials]
        if not trials:
            raise GptlabError("The study has no measured Core ML language model: compare one.")
        (models / "trials.json").write_text(json.dumps(trials, indent=1))
    return folder


def _trials(run: Run, package: Package, name: str) -> Iterator[dict[str, Any]]:
    """The fields of Swift's `Trial`, for each set of compute units."""
    options = [as_cell(run.settings[key]) if key in run.settings else "" for key in LABELLED]
    layout = swift.package_layout(package.layout)
    for units, number in UNITS.items():
        yield {
            "file": name,
            "layout": layout,
            "length": run.length,
            "computeUnits": number,
            "label": _line([run.model, run.shape, run.length, "coreml", *options, units]),
        }


def _packages(runs: Sequence[Run], defaults: list[int]) -> Iterator[tuple[Run, Package]]:
    """The language models among `runs`: from where they are kept, or else converted again."""
    for run in runs:
        format = FORMAT_OF_RUNTIME.get(str(run.runtime))
        if run.source != "measured" or not (format and format.has_swift):
            continue
        if run.path:
            package = open_package(run.path)
            layout = package.layout
            if layout.vocab_size and layout.shape and layout.tokens == TOKENS:
                _require_as_measured(package, run)
                yield run, package
        elif run.request and run.request.is_language_model:
            try:
                request = format.settle(run.request)
            except GptlabError:  # the first release traced more than this one does
                request = run.request.with_options(graph="own")
            for variant in [request, *_with_defaults(request, defaults)]:
                yield replace(run, request=variant), convert.build(variant)


def _require_as_measured(package: Package, run: Run) -> None:
    package.require_whole()
    if run.digest and run.digest != folders.digest(package.path):
        raise GptlabError(f"{run.path} has changed since it was measured: measure it again.")


def _with_defaults(request: Request, defaults: list[int]) -> Iterator[Request]:
    shape = request.shape
    for default in defaults:
        if isinstance(shape, Range) and default in shape.lengths:
            yield structs.replace(request, shape=Range(shape.lower, shape.upper, default))


def _line(cells: list[Any]) -> str:
    line = io.StringIO()
    texts = (" ".join(str(cell).split()) for cell in cells)
    csv.writer(line, lineterminator="").writerow(map(files.escape_formula, texts))
    return line.getvalue()
