"""Writing into a folder that the user also has files in.

A record in the folder has the digest of each file that gptlab wrote, and only a file that still has
that digest is ever replaced or removed. `digest` says which few changes it ignores.

The new files are made in a hidden draft, so a failure up to then changes nothing. They are then
moved into place one by one. If the process is killed during those moves, the folder is left with a
mix of old and new files. Its record then names both, so the next call can replace either.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from gptlab import cache, files
from gptlab.errors import GptlabError, refusing

DRAFT = ".gptlab-draft-"  # the start of a draft's name
SWITCH = re.compile(rb"usesSwiftTransformers = (true|false)")  # which a README has users set

Digests = dict[str, str]  # by the name of a file or a package in the folder


class Record(msgspec.Struct, kw_only=True):
    files: Digests
    arriving: Digests = {}  # while the moves are unfinished, the files that they bring


class Output:
    def __init__(self, folder: Path, record: str, overwrite: bool, scratch: Path) -> None:
        self.folder = folder
        self.record = record
        self.overwrite = overwrite
        self.draft = scratch / "new"
        self.draft.mkdir()
        self.fields: dict[str, Any] = {}  # what the new record holds besides the digests
        self.earlier: dict[str, Any] = {"files": {}}  # the record that is there now
        path, remedy = folder / record, "Move it away, or choose another folder."
        with refusing(msgspec.DecodeError, f"{path} is not gptlab's", remedy):
            if os.path.lexists(path):
                self.earlier = msgspec.json.decode(files.read_text(path, limit_mb=512))
            recorded = msgspec.convert(self.earlier, Record)
        self.ours = unchanged(folder, recorded.files) | unchanged(folder, recorded.arriving)

    def is_the_users(self, name: str) -> bool:
        return os.path.lexists(self.folder / name) and name not in self.ours

    def require_room(self, names: list[str]) -> None:
        """Refuse unless each of these files can be written."""
        for name in names:
            for parent in (self.folder / each for each in Path(name).parents[:-1]):
                if parent.is_symlink() or parent.is_file():
                    raise GptlabError(f"{parent} is a link or a file, not a folder: move it away.")
        if in_the_way := [self._why_kept(name) for name in names if self.is_the_users(name)]:
            raise GptlabError(
                f"Some files in {self.folder} would be lost: {'; '.join(in_the_way)}. "
                "Move them away, or choose another folder."
            )
        if self.ours and not self.overwrite:
            raise GptlabError(
                f"{self.folder / min(self.ours)} exists already: "
                "choose another folder, or pass overwrite=True."
            )

    def _why_kept(self, name: str) -> str:
        is_recorded = name in self.earlier["files"]
        return f"{name} has been edited" if is_recorded else f"{name} was not written by gptlab"

    def commit(self) -> None:
        new = {str(item.relative_to(self.draft)): digest(item) for item in _items(self.draft)}
        self.ours = unchanged(self.folder, self.ours)  # the user may have edited one meanwhile
        self.require_room(list(new))
        record = self.draft.with_name("record")
        record.write_text(json.dumps(msgspec.to_builtins(self.fields) | {"files": new}, indent=1))
        with files.replacing(self.folder / self.record) as unfinished:
            unfinished.write_text(json.dumps(self.earlier | {"files": self.ours, "arriving": new}))
        try:
            self._move(new, record)
        finally:  # if Ctrl-C interrupted the moves, this finishes them
            self._move(new, record)

    def _move(self, new: Iterable[str], record: Path) -> None:
        """Move the old files out, and the new ones in. This is safe to repeat."""
        for number, name in enumerate(self.ours):
            place, aside = self.folder / name, self.draft.with_name(str(number))
            if not aside.exists():
                place.rename(aside)
                with suppress(OSError):  # the folders that it leaves empty go too
                    os.removedirs(place.parent)
        for name in new:
            if (self.draft / name).exists():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.draft / name).rename(self.folder / name)
        if record.exists():
            record.rename(self.folder / self.record)


@contextmanager
def writing(folder: Path, record: str, overwrite: bool) -> Iterator[Output]:
    """Yield an output whose `draft` is to be filled. If filling it fails, no file is changed."""
    with files.writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with closing(cache.Entry(folder)) as claim:
            if not claim.lock(fcntl.LOCK_EX):
                raise GptlabError(f"Another call is writing in {folder}: wait for it to end.")
            for mark in folder.glob(f"{DRAFT}*/{cache.MARK}"):  # of a call that was killed
                shutil.rmtree(mark.parent, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=DRAFT) as scratch:
                Path(scratch, cache.MARK).touch()
                output = Output(folder, record, overwrite, Path(scratch))
                yield output
                output.commit()


def unchanged(folder: Path, digests: Digests) -> Digests:
    """The files that are in the folder, through no link, and still have their digests."""
    return {
        name: recorded
        for name, recorded in digests.items()
        if _is_inside(folder, name) and digest(folder / name) == recorded
    }


def _is_inside(folder: Path, name: str) -> bool:
    path = folder.resolve() / name
    return folder.resolve() in path.parents and path.resolve() == path and path.exists()


def _items(folder: Path) -> Iterator[Path]:
    """Yield the folder's files at any depth. A package, which has a suffix, counts as one."""
    for item in sorted(folder.iterdir()):
        if item.is_dir() and not item.suffix:
            yield from _items(item)
        else:
            yield item


def digest(path: Path) -> str:
    """A hash of the contents of a file, or of a package's files in the order of their names.

    It ignores the switch that users set in `Package.swift`. It also ignores `Manifest.json` and
    `.DS_Store`, which may be written when a package is only opened.
    """
    if path.suffix == ".swift" and path.is_file():
        return hashlib.sha256(SWITCH.sub(b"", path.read_bytes())).hexdigest()
    whole = hashlib.sha256()
    for file in files.files_in(path):
        if file != path / "Manifest.json" and file.name != ".DS_Store":
            whole.update(bytes.fromhex(files.digest(file)))
    return whole.hexdigest()
