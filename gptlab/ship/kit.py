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
from gptlab.formats import FORMAT_OF_RUNTIME, Package, format_of, open_package
from gptlab.measurement.run import Run
from gptlab.predict import convert
from gptlab.ship import experiment, swift
from gptlab.spec import TOKENS, Range, Request, as_cell

RECORD = "gptlab-kit.json"
MODELS = "Sources/MemoryKit/Models"
UNITS = {"CPU_ONLY": 0, "CPU_AND_GPU": 1, "ALL": 2, "CPU_AND_NE": 3}  # MLComputeUnits' numbers
LABELLED = ("target", "precision", "logits", "kv_cache", "prefill", "weights", "graph")
OWN_MODEL = "to try variants, give gl.compare its checkpoint and a Range, and use that study."


def write(
    runs: Sequence[Run], folder: Path, defaults: list[int], one_at_a_time: bool, overwrite: bool
) -> Path:
    runs = [run for run in runs if run.source == "measured" and _has_swift(run)]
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
        launches = _experiment(runs) if one_at_a_time else _each_package(runs, defaults)
        for run, package, units in launches:
            path = package.path
            if path not in copies:
                made = [str(run.shape)[:40], *map(run.settings.get, ("target", "precision"))]
                slug = re.sub(r"\W+", "_", " ".join(map(str, filter(None, made))))
                copies[path] = models / f"{len(copies) + 1}_{slug}.mlpackage"
                files.copy(path, copies[path])
            trial = {  # the fields of Swift's `Trial`
                "file": copies[path].name,
                "layout": swift.package_layout(package.layout),
                "length": run.length,
                "computeUnits": UNITS[units],
                "label": reading_label(run, units),
            }
            if trial not in trials:
                trials.append(trial)
        if not trials:
            raise GptlabError(
                "The study has no Core ML language model to put in a kit: add one with gl.compare."
            )
        (models / "trials.json").write_text(json.dumps(trials, indent=1))
    return folder


def reading_label(run: Run, compute_units: str) -> str:
    """The cells of a CSV row that say which package a reading is of."""
    options = [as_cell(run.settings[key]) if key in run.settings else "" for key in LABELLED]
    cells = [run.model, run.shape, run.length or "", "coreml", *options, compute_units]
    line = io.StringIO()
    texts = (" ".join(str(cell).split()) for cell in cells)
    csv.writer(line, lineterminator="").writerow(map(files.escape_formula, texts))
    return line.getvalue()


def _has_swift(run: Run) -> bool:
    return run.runtime in FORMAT_OF_RUNTIME and FORMAT_OF_RUNTIME[run.runtime].has_swift


def _each_package(runs: list[Run], defaults: list[int]) -> Iterator[tuple[Run, Package, str]]:
    """Each language model on each processor: from where it is kept, or else converted again."""
    for run in runs:
        found = []
        if run.path:
            package = open_package(run.path)
            layout = package.layout
            if defaults and isinstance(layout.shape, Range):
                raise GptlabError(f"gptlab cannot convert {package.path.name} again: {OWN_MODEL}")
            if layout.vocab_size and layout.shape and layout.tokens == TOKENS:
                _require_as_measured(package, run)
                found.append((run, package))
        elif run.request and run.request.is_language_model:
            request = _convertible(run.request)
            for variant in [request, *_with_defaults(request, defaults)]:
                found.append((replace(run, request=variant), convert.build(variant)))
        yield from ((each, package, units) for each, package in found for units in UNITS)


def _experiment(runs: list[Run]) -> Iterator[tuple[Run, Package, str]]:
    """The launches for `one_at_a_time`, from the study's first uncompressed range."""
    for run in runs:
        request = run.request
        if (
            request
            and isinstance(request.shape, Range)
            and not (run.path or request.options.weights)
        ):
            for launch in experiment.one_at_a_time(_convertible(request), request.shape):
                package = convert.build(launch.request)
                yield replace(run, request=launch.request), package, launch.compute_units
            return
    raise GptlabError(f"The study has no uncompressed Range that gptlab converted: {OWN_MODEL}")


def _convertible(request: Request) -> Request:
    """A stored request, in a form that this release can convert."""
    try:
        return format_of(request).settle(request)
    except GptlabError:  # the first release allowed more options with graph="traced"
        return request.with_options(graph="own")


def _require_as_measured(package: Package, run: Run) -> None:
    package.require_whole()
    if run.digest and run.digest != folders.digest(package.path):
        raise GptlabError(f"{run.path} has changed since it was measured: measure it again.")


def _with_defaults(request: Request, defaults: list[int]) -> Iterator[Request]:
    """The request again for each default length that lies in its range."""
    shape = request.shape
    for default in defaults:
        if isinstance(shape, Range) and default in shape.lengths:
            yield structs.replace(request, shape=Range(shape.lower, shape.upper, default))
