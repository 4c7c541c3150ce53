"""Converted files, kept under a hash of all that made them.

An entry is a folder, built as `KEY.part` and renamed when whole. Locks are `flock`s on the folder
itself, so they end with their process: exclusive to build or delete, shared while in use.
"""

import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import tokenize
import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib.metadata import distributions
from itertools import pairwise
from pathlib import Path

import platformdirs

from gptlab import files, workers
from gptlab.errors import GptlabError, from_environment, refusing

RECEIPT = "receipt.json"
MARK = ".gptlab-entry"  # proves that gptlab made a folder, even if it is damaged or unfinished
WRITTEN = "written"  # a folder with the digest of each CSV that gptlab wrote, to know it again
FULL_REMEDY = "Free some space with `gptlab cache --clear`, or set GPTLAB_CACHE to another folder."
SOURCE = Path(__file__).parent
LIBRARIES = ("torch", "transformers", "numpy", "coremltools", "executorch", "coreai-core")
IMPORT = re.compile(r"^ *from (gptlab[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
TABLE = re.compile(r'read_table\("(.+?)"\)')
STATEMENT_BREAKS = (tokenize.ENCODING, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)
# Changing these cannot change a converted file. A writer's imports reach the last four only
# through a result's `.plot()` or `.export()`.
NOT_IN_KEYS = {"cache", "errors", "workers", "keyboard", "fit", "ship", "ui"}
_unscanned: dict[Path, int] = {}  # bytes written to each cache since it was last trimmed


class Entry:
    """A locked folder. The lock lasts until this is closed or collected."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def lock(self, kind: int) -> bool:
        """Try to lock it. This fails if another lock conflicts, or if the folder has moved."""
        try:
            fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(self._descriptor), self.folder.stat())
        except (BlockingIOError, FileNotFoundError):
            return False


def root() -> Path:
    return files.absolute(os.environ.get("GPTLAB_CACHE") or platformdirs.user_cache_dir("gptlab"))


@functools.cache
def code_version(*modules: str) -> tuple[str, ...]:
    """Return a part of a key that changes with the libraries, and with any code `modules` can run.

    With no `modules`, it changes with all of gptlab's code.
    """
    sources = sorted(sources_of(*modules) or [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.toml")])
    logic = "".join(map(_logic, sources))
    used = [name for name in LIBRARIES if name in logic]
    versions = (found.version for name in used for found in distributions(name=name))
    return hashlib.sha256(logic.encode()).hexdigest(), *versions


def _logic(file: Path) -> str:
    """A file without the text of its comments and docstrings, which can change no result."""
    if file.suffix != ".py":
        return file.read_text(encoding="utf-8")
    with file.open("rb") as source:  # `ast.parse` would do, but two threads can crash it
        tokens = tokenize.tokenize(source.readline)
        code = [token for token in tokens if token.type not in (tokenize.COMMENT, tokenize.NL)]
    return " ".join(
        token.string
        for before, token in pairwise(code)
        if not (before.type in STATEMENT_BREAKS and token.string.startswith('"""'))
    )


def sources_of(*modules: str) -> set[Path]:
    """The code and data files of `modules` and of all that they import, except `NOT_IN_KEYS`."""
    found = set()
    pending = list(modules)
    while pending:
        module = pending.pop()
        stem = SOURCE.parent / module.replace(".", "/")
        file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if file not in found and file.is_file() and NOT_IN_KEYS.isdisjoint(module.split(".")):
            code = file.read_text(encoding="utf-8")
            found |= {file, *(SOURCE / table for table in TABLE.findall(code))}
            for package, names in IMPORT.findall(code):
                pending += [package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    return found


def _folder(identity: object) -> Path:
    return root() / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def find(identity: object) -> Entry | None:
    """The entry for `identity`, if it is there and undamaged."""
    with suppress(OSError):
        entry = Entry(_folder(identity))
        if entry.lock(fcntl.LOCK_SH) and is_whole(entry.folder):
            with suppress(OSError):  # a read-only cache still serves what it has
                os.utime(entry.folder)
            return entry
    return None


def discard(identity: object) -> None:
    _evict(_folder(identity))


def fetch(identity: object, build: Callable[[Path], object]) -> Entry:
    """The entry for `identity`. If it is absent or damaged, `build` fills a folder for it."""
    folder = _folder(identity)
    cap = cap_bytes()
    is_new = False
    with refusing(OSError, f"Cannot write to the cache in {root()}", FULL_REMEDY):
        if not root().is_dir():
            root().mkdir(parents=True, exist_ok=True)  # which fails for a link that leads nowhere
        while not (entry := find(identity)):
            if not (is_new := _build(folder, build)):
                workers.pause(0.02)  # another notebook is building it
    if is_new:
        _trim_if_due(files.size_of(folder), cap)
    return entry


def note_written(path: Path) -> None:
    """Remember a file's contents, so that writing it again needs no `overwrite`."""
    with suppress(OSError):  # without the note, the file is only treated as the user's
        (root() / WRITTEN).mkdir(parents=True, exist_ok=True)
        (root() / WRITTEN / files.digest(path)).touch()


def is_as_written(path: Path) -> bool:
    return path.is_file() and (root() / WRITTEN / files.digest(path)).exists()


def cap_bytes() -> int:
    return int(from_environment("GPTLAB_CACHE_MB", 10_240) * files.MB)


def entries() -> dict[Path, int]:
    """The bytes of each entry, the most recently used first."""
    found = []
    for folder in root().glob("[0-9a-f]" * 32 + "*"):
        with suppress(OSError):  # another notebook may evict it meanwhile
            is_named = folder.suffix in ("", ".part") and len(folder.stem) == 32
            if is_named and ((folder / MARK).exists() or is_whole(folder)):
                found.append((folder.stat().st_mtime_ns, folder, files.size_of(folder)))
    return {folder: size for _, folder, size in sorted(found, reverse=True)}


def clear() -> None:
    if root().is_dir() and not os.access(root(), os.W_OK):
        raise GptlabError(f"Cannot clear the cache in {root()}: it is read-only.")
    trim(0)


def trim(cap: int) -> None:
    """Keep the most recently used up to `cap` bytes, and whatever is in use."""
    total = 0
    for folder, size in entries().items():
        total += size
        if total > cap or not cap or folder.suffix:  # a draft that nobody holds was abandoned
            _evict(folder)


def _trim_if_due(size: int, cap: int) -> None:
    """Trim on the first write, then each time 2% of the cap is written, as a scan is slow."""
    _unscanned[root()] = _unscanned.get(root(), cap) + size
    if _unscanned[root()] > cap // 50:
        _unscanned[root()] = 0
        trim(cap)


def _evict(folder: Path) -> None:
    with suppress(OSError), closing(Entry(folder)) as claim:
        if claim.lock(fcntl.LOCK_EX):
            _remove(folder)


def _build(folder: Path, build: Callable[[Path], object]) -> bool:
    """Build an entry, and return whether this call did. Another process may be building it."""
    draft = folder.with_suffix(".part")
    try:
        with suppress(FileExistsError):
            draft.mkdir(parents=True)
        claim = Entry(draft)
    except FileNotFoundError:
        return False
    with closing(claim):
        if not claim.lock(fcntl.LOCK_EX):
            return False
        with ExitStack() as unless_kept:
            unless_kept.callback(_remove, draft)
            if is_whole(folder):
                return False
            for leftover in draft.iterdir():
                _remove(leftover)
            (draft / MARK).touch()
            build(draft)
            (draft / RECEIPT).write_text(_receipt(draft))
            _remove(folder)
            draft.rename(folder)
            unless_kept.pop_all()
    return True


def _receipt(folder: Path) -> str:
    """List each file's size and time, so that any edit shows without reading the weights."""
    kept = {}
    for file in files.files_in(folder):
        name = str(file.relative_to(folder))
        if name.endswith("Manifest.json"):  # coremltools writes it again whenever it opens one
            kept[name] = [file.stat().st_size]
        elif name != RECEIPT and not name.endswith(".DS_Store"):
            kept[name] = [file.stat().st_size, file.stat().st_mtime_ns]
    return json.dumps(kept)


def is_whole(folder: Path) -> bool:
    try:
        return (folder / RECEIPT).read_bytes() == _receipt(folder).encode()
    except OSError:
        return False


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
