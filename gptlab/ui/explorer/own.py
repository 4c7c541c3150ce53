"""The user's own checkpoints, packages and readings, by path or by upload."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gptlab import files, workers
from gptlab.device.readings.runs import SHEET_SUFFIXES
from gptlab.errors import GptlabError, refusing
from gptlab.formats import FORMATS, open_package
from gptlab.keyboard.trim import trim
from gptlab.measurement.run import Run
from gptlab.measurement.trials import measure
from gptlab.models import Model, from_pretrained

PACKAGES = [format.suffix for format in FORMATS.values()]
SUFFIXES = (*PACKAGES, *SHEET_SUFFIXES)
UPLOAD_LIMIT_MB = 1000  # once it is unzipped


def free_path(name: str, suffix: str = "") -> Path:
    """The explorer replaces nothing: a name that is in use gets a number."""
    path, number = files.absolute(name + suffix), 1
    while not files.is_empty(path):
        number += 1
        path = files.absolute(f"{name}_{number}{suffix}")
    return path


def store(uploads: Sequence[Any]) -> Path:
    """Keep the files beside the notebook. A browser can send a folder only as a zip file."""
    first = Path(uploads[0].name).name
    folder = free_path(f"uploads/{first.partition('.')[0] or 'files'}")
    with files.replacing(folder) as draft:
        draft.mkdir()
        for upload in uploads:
            name = Path(upload.name).name
            if name.lower().endswith(".zip"):
                _unzip(name, upload.content, draft)
            else:
                (draft / name).write_bytes(upload.content)
    return folder / first if len(uploads) == 1 and (folder / first).is_file() else folder


def _unzip(name: str, content: bytes, folder: Path) -> None:
    damage = zipfile.BadZipFile, RuntimeError
    with refusing(damage, f"Cannot unzip {name}"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(item.file_size for item in archive.infolist()) > UPLOAD_LIMIT_MB * files.MB:
            raise GptlabError(
                f"{name} holds over {UPLOAD_LIMIT_MB:,} MB: unzip it yourself, and type its path."
            )
        is_package_contents = "Manifest.json" in archive.namelist()
        package = folder / f"{name.partition('.')[0]}.mlpackage"
        archive.extractall(package if is_package_contents else folder)


def found_in(path: Path, depth: int = 2) -> Iterator[Path]:
    """The checkpoints, packages and sheets at a path, or in the folders just under it."""
    if path.suffix.lower() in SUFFIXES or (path / "config.json").is_file():
        yield path
    elif path.is_dir() and depth:
        for item in sorted(path.glob("[!._]*")):
            yield from found_in(item, depth - 1)


def fetch(source: str) -> tuple[Model, bool]:
    """Return the model and whether it has a tokenizer. A worker fetches it, so Cancel works."""
    workers.stage(f"Reading {source}")
    if (path := files.absolute(source)).exists():
        source = str(path)
    return workers.call(workers.Profile(), _fetch_here, source, fresh=True)


def _fetch_here(source: str) -> tuple[Model, bool]:
    model = from_pretrained(source)
    return model, bool(model.checkpoint and model.checkpoint.has_tokenizer())


def measured(path: Path, model: Model, prompt: str | None, ids: str | None) -> Run:
    """Run a package, and check it against `model` if it may have been made from that."""
    layout = open_package(path).layout
    takes_tokens = layout.tokens and layout.logits
    note = None
    if takes_tokens and model.checkpoint and layout.vocab_size in (None, model.vocab_size):
        (run,) = measure(path, prompt=prompt, model=model).runs
        if not run.error:
            return replace(run, prompt=prompt, note=f"It matches {model.title}.")
        note = f"It could not be verified against {model.title}. {run.failure}"
    (run,) = measure(path, prompt=ids if takes_tokens else None).runs
    return run if run.error or not note else replace(run, note=note)


def trimmed(model: Model, text: str | Path, vocab_size: int) -> Model:
    """A worker does it, so that torch stays out of the kernel."""
    folder = free_path(f"{model.stem}-{vocab_size}")
    workers.stage(f"Trimming the vocabulary to {vocab_size:,} tokens")
    return workers.call(workers.Profile(), trim, model, text, folder, vocab_size, fresh=True)
