"""Writing into a folder that the user also has files in.

A record in the folder has the digest of each file that gptlab wrote, and only a file that still has
that digest is ever replaced or removed. The new files are made in a hidden draft. Once the draft
has its own record it is whole, and its moves are finished even if that takes another run.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from gptlab import cache, files
from gptlab.errors import GptlabError, refusing

DRAFT = ".gptlab-draft"
READY = "ready.json"  # in the draft: each file to move, and whether it is only to be removed
SWITCH = re.compile(rb"usesSwiftTransformers = (true|false)")  # which a README has users set
VOLATILE = ("Manifest.json", ".DS_Store")  # merely opening a package writes these


class Record(msgspec.Struct):
    files: dict[str, str]


class Output:
    def __init__(self, folder: Path, record: str, overwrite: bool) -> None:
        self.folder = folder
        self.record = record
        self.overwrite = overwrite
        self.draft = folder / DRAFT / "new"
        self.fields: dict[str, Any] = {}  # what the record holds besides the digests
        self.written: dict[str, str] | None = None  # earlier releases left no record
        if os.path.lexists(folder / record):
            remedy = "Move it away, or choose another folder."
            with refusing(msgspec.DecodeError, f"{folder / record} is not gptlab's", remedy):
                text = files.read_text(folder / record, limit_mb=512)
                self.written = msgspec.json.decode(text, type=Record).files
        recorded = self.written or {}
        present = filter(self._is_inside, recorded)
        self.ours = {name for name in present if digest(folder / name) == recorded[name]}

    def adopt(self, names: Iterable[str]) -> None:
        """With no record, take these names to have been written by an earlier release."""
        if self.written is None:
            self.ours.update(filter(self._is_inside, names))

    def is_the_users(self, name: str) -> bool:
        return os.path.lexists(self.folder / name) and name not in self.ours

    def require_room(self, names: Iterable[str]) -> None:
        """Refuse unless each of these files can be written."""
        for name in names:
            path = self.folder / name
            for parent in (self.folder / each for each in Path(name).parents[:-1]):
                if parent.is_symlink() or parent.is_file():
                    raise GptlabError(f"{parent} is a link or a file, not a folder: move it away.")
            if os.path.lexists(path) and not self.overwrite:
                remedy = "choose another place or pass overwrite=True"
                raise GptlabError(f"{path} exists already: {remedy}.")
            if self.is_the_users(name):
                why = "has been edited" if name in (self.written or ()) else "is not gptlab's"
                raise GptlabError(f"{path} {why}, so it is not replaced: move it away first.")

    def commit(self) -> None:
        written = {str(item.relative_to(self.draft)): digest(item) for item in _items(self.draft)}
        self.require_room(written)
        record = msgspec.to_builtins(self.fields) | {"files": written}
        (self.draft / self.record).write_text(json.dumps(record, indent=1))
        stale = sorted(self.ours.difference(written)) if self.overwrite else []
        with files.replacing(self.draft.with_name(READY)) as ready:
            moves = dict.fromkeys(stale, True) | dict.fromkeys([*written, self.record], False)
            ready.write_text(json.dumps(moves))
        _finish(self.folder)

    def _is_inside(self, name: str) -> bool:
        return _is_inside(self.folder, name) and (self.folder / name).exists()


@contextmanager
def writing(folder: Path, record: str, overwrite: bool) -> Iterator[Output]:
    """Yield an output whose `draft` is to be filled. The folder gets all of it, or none."""
    with refusing(OSError, f"Cannot write in {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        with closing(cache.Entry(folder)) as claim:
            if not claim.lock(fcntl.LOCK_EX):
                raise GptlabError(f"Another call is writing in {folder}: wait for it to end.")
            try:
                _finish(folder)
                output = Output(folder, record, overwrite)
                output.draft.mkdir(parents=True)
                yield output
                output.commit()
            finally:
                _finish(folder)


def _finish(folder: Path) -> None:
    """Move a whole draft into place, and remove what is left of any. It is safe to repeat."""
    scratch = folder / DRAFT
    moves = json.loads((scratch / READY).read_text()) if (scratch / READY).exists() else {}
    for number, (name, is_stale) in enumerate(moves.items()):
        place, new = folder / name, scratch / "new" / name
        if _is_inside(folder, name) and (is_stale or new.exists()):
            if place.exists():
                place.rename(scratch / str(number))
            if is_stale:
                with suppress(OSError):  # the folders that it leaves empty go too
                    os.removedirs(place.parent)
            else:
                place.parent.mkdir(parents=True, exist_ok=True)
                new.rename(place)
    for leftover in folder.glob(".gptlab-*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _is_inside(folder: Path, name: str) -> bool:
    """Whether a name leads to a place in the folder, through no link."""
    path = folder.resolve() / name
    return folder.resolve() in path.parents and path.resolve() == path


def _items(folder: Path) -> Iterator[Path]:
    """Yield the folder's files at any depth. A package, which has a suffix, counts as one."""
    for item in sorted(folder.iterdir()):
        if item.is_dir() and not item.suffix:
            yield from _items(item)
        else:
            yield item


def digest(path: Path) -> str:
    """A hash of a file or a package. Setting the manifest's one switch is not an edit."""
    if path.suffix == ".swift" and path.is_file():
        return hashlib.sha256(SWITCH.sub(b"", path.read_bytes())).hexdigest()
    whole = hashlib.sha256()
    for file in files.files_in(path):
        if file.name not in VOLATILE:
            with file.open("rb") as opened:
                whole.update(hashlib.file_digest(opened, "sha256").digest())
    return whole.hexdigest()
