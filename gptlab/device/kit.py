"""Swift for packages: the code that an app ships, and the kit that measures it on a device."""

import csv
import io
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gptlab import files
from gptlab.device.sheets import inert
from gptlab.errors import GptlabError
from gptlab.export.convert import convert
from gptlab.mil import reader
from gptlab.spec import shapes
from gptlab.spec.interface import TOKENS
from gptlab.spec.model import GPT2, SETTINGS
from gptlab.spec.recipe import OPTIONS
from gptlab.spec.shapes import Buckets, Range
from gptlab.study.run import Run, spell

SWIFT = Path(__file__).parent / "swift"
UNITS = {"CPU_ONLY": 0, "CPU_AND_GPU": 1, "ALL": 2, "CPU_AND_NE": 3}  # MLComputeUnits' numbers
LABELLED = ("target", "precision", "logits", "kv_cache", "weights")


def write(runs: Sequence[Run], folder: Path, defaults: list[int], overwrite: bool) -> Path:
    trials = []
    with files.filling(folder, overwrite) as draft:
        shutil.copytree(
            SWIFT,
            draft,
            ignore=shutil.ignore_patterns("Shipped.swift"),
            copy_function=shutil.copyfile,
            dirs_exist_ok=True,
        )
        (models := draft / "Sources/MemoryKit/Models").mkdir()
        names: dict[Path, str] = {}
        for run, package in _packages(runs, defaults):
            if (path := files.absolute(package)) not in names:
                slug = re.sub("[^a-z0-9]+", "_", str(run.shape)[:40])
                names[path] = f"{len(names) + 1}_{slug}.mlpackage"
                files.copy(path, models / names[path])
            options = [spell(run.settings[key]) if key in run.settings else "" for key in LABELLED]
            for units, number in UNITS.items():
                cells = [run.model, run.shape, run.length, "coreml", *options, units]
                trial = {"file": names[path], "layout": layout(path), "length": run.length}
                if (trial := trial | {"computeUnits": number, "label": _line(cells)}) not in trials:
                    trials.append(trial)
        if not trials:
            raise GptlabError("The study has no measured Core ML package of a GPT-2: compare one.")
        (models / "trials.json").write_text(json.dumps(trials, indent=1))
    return folder


def _packages(runs: Sequence[Run], defaults: list[int]) -> Iterator[tuple[Run, files.AnyPath]]:
    """The language models among `runs`: from where they are kept, or else converted again."""
    for run in runs:
        if run.source != "measured" or run.runtime not in ("portable", "coreml"):
            continue
        if run.path:
            interface = reader.read(Path(run.path)).interface
            if interface.vocab_size and interface.shape and interface.inputs[0].name == TOKENS:
                yield run, run.path
        elif run.settings.keys() >= set(SETTINGS) and (shape := shapes.parse(run.shape or "")):
            settings: dict[str, Any] = run.settings
            model = GPT2(**{name: settings[name] for name in SETTINGS})
            model = GPT2.from_pretrained(run.checkpoint) if run.checkpoint else model
            options = {name: settings[name] for name in OPTIONS if name in settings}
            for variant in [shape, *_with_defaults(shape, defaults)]:
                yield replace(run, shape=str(variant)), convert(model, variant, **options)


def _with_defaults(shape: shapes.Shape, defaults: list[int]) -> list[Range]:
    if not isinstance(shape, Range):
        return []
    return [Range(shape.lower, shape.upper, n) for n in defaults if n in shape.lengths]


def _line(cells: list[Any]) -> str:
    line, texts = io.StringIO(), (" ".join(str(cell).split()) for cell in cells)
    csv.writer(line, lineterminator="").writerow(map(inert, texts))
    return line.getvalue()


def layout(package: Path) -> dict[str, Any]:
    """The fields of Swift's `Layout`, in its order."""
    interface = reader.read(package).interface
    shape = interface.shape
    assert shape
    is_range, are_buckets = isinstance(shape, Range), isinstance(shape, Buckets)
    return {
        "lengths": [shape.lengths[0], shape.longest] if is_range else list(shape.lengths),
        "isRange": is_range,
        "functions": [interface.function_for(n) for n in shape.lengths] if are_buckets else [],
        "takesPosition": interface.takes_position,
        "isStateful": bool(interface.stamp.context),
    }


def swift_for(package: Path) -> str:
    """`Predictor`, with an initialiser for this very package."""
    fields = ", ".join(f"{name}: {json.dumps(value)}" for name, value in layout(package).items())
    predictor = (SWIFT / "Sources/MemoryKit/Predictor.swift").read_text(encoding="utf-8")
    shipped = (SWIFT / "Shipped.swift").read_text(encoding="utf-8")
    return predictor + "\n" + shipped.replace("FIELDS", fields).replace("RESOURCE", package.stem)
