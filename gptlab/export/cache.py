"""Converted files, kept under a hash of all that made them.

An entry is a folder, built as `KEY.part` and renamed when whole. Locks are `flock`s on the folder
itself, so they end with their process: exclusive to build or delete, shared while in use.
"""

import fcntl
import hashlib
import json
import os
import shutil
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from gptlab import files, workers
from gptlab.errors import GptlabError

RECEIPT = "receipt.json"


class Entry:
    """A locked folder. The lock lasts until this is closed or collected."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def lock(self, kind: int) -> bool:
        """False if someone is in the way, or if the folder was moved before the lock was had."""
        try:
            fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(self._descriptor), self.folder.stat())
        except (BlockingIOError, FileNotFoundError):
            return False


def root() -> Path:
    return files.absolute(os.environ.get("GPTLAB_CACHE") or platformdirs.user_cache_dir("gptlab"))


def fetch(identity: object, build: Callable[[Path], None]) -> Entry:
    """The entry for `identity`. If it is absent or damaged, `build` fills a folder for it."""
    folder = root() / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    try:
        while not (entry := _existing(folder)):
            if not _build(folder, build):
                workers.pause(0.02)  # another notebook is building it
    except OSError as error:
        raise GptlabError(
            f"Cannot write to the cache in {root()}: {error.strerror or error}. "
            "Free some space with `gptlab cache --clear`, or set GPTLAB_CACHE to another folder."
        ) from None
    return entry


def _existing(folder: Path) -> Entry | None:
    with suppress(OSError):
        entry = Entry(folder)
        if entry.lock(fcntl.LOCK_SH) and _is_whole(folder):
            with suppress(OSError):  # a read-only cache still serves what it has
                os.utime(folder)
            return entry
    return None


def _build(folder: Path, build: Callable[[Path], None]) -> bool:
    draft = folder.with_suffix(".part")
    try:
        with suppress(FileExistsError):
            draft.mkdir(parents=True)
        claim = Entry(draft)
    except FileNotFoundError:
        return False
    try:
        if not claim.lock(fcntl.LOCK_EX):
            return False
        try:
            if not _is_whole(folder):
                for leftover in draft.iterdir():
                    _remove(leftover)
                build(draft)
                (draft / RECEIPT).write_text(_receipt(draft))
                _remove(folder)
                draft.rename(folder)
                return True
        except BaseException:
            _remove(draft)
            raise
        _remove(draft)
        return False
    finally:
        claim.close()


def _receipt(folder: Path) -> str:
    """Each file's size and time: any edit or loss shows, and checking reads no weights."""
    found = {str(file.relative_to(folder)): file.stat() for file in files.files_in(folder)}
    found.pop(RECEIPT, None)
    kept = {name: stat for name, stat in found.items() if not name.endswith(".DS_Store")}
    return json.dumps({name: [stat.st_size, stat.st_mtime_ns] for name, stat in kept.items()})


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / RECEIPT).read_bytes() == _receipt(folder).encode()
    except OSError:
        return False


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
