"""Reading users' files, writing files safely, and finding the ones that ship with gptlab."""

import csv
import functools
import hashlib
import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gptlab.errors import GptlabError, refusing

AnyPath = str | os.PathLike[str]
Row = TypeVar("Row")

MB = 2**20  # as iOS counts its limits

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "data").is_dir() else _HERE.parent  # a wheel, or a checkout
DATA = _ROOT / "data"
NOTEBOOKS = _ROOT / "notebooks"

# Unicode, and the code pages of Windows.
ENCODINGS = [
    *"ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32".split(),
    *"cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257".split(),
    *"cp874 cp932 cp949 gb18030 big5hkscs".split(),
]
# Logs hold colour codes and padding, which would make chardet take them for binary files.
NOT_TEXT = re.compile(rb"[\x1a\x1b]|\0\0\0\0+")
UNASSIGNED = re.compile("[\ue000-\uf8ff]")
FORMULA_SIGNS = ("=", "+", "-", "@")
LFS_POINTER = b"version https://git-lfs"


def megabytes(size: float) -> str:
    """A size in MB, or in a smaller unit where MB would show no digits."""
    if 0 < abs(size) < 0.1 * MB:
        return f"{size / 1024:.3g} KB" if abs(size) >= 1024 else f"{size:.0f} bytes"
    return f"{size / MB:,.1f} MB"


def absolute(path: AnyPath) -> Path:
    """Workers have a working directory of their own, so every path is made absolute on entry."""
    if not isinstance(path, str | os.PathLike):
        raise GptlabError(f"Expected a path, not a {type(path).__name__}.")
    return Path(os.path.abspath(os.path.expanduser(path)))


def or_bundled(path: AnyPath) -> Path:
    """Return `path`. If it does not exist, return gptlab's own sample of that name."""
    is_sample = not os.path.exists(absolute(path)) and str(path) in os.listdir(DATA)
    return DATA / path if is_sample else absolute(path)


def read_table(name: str) -> dict[str, Any]:
    """Read one of gptlab's own tables of words or patterns, given its path in the package."""
    return tomllib.loads((_HERE / name).read_text(encoding="utf-8"))


@functools.cache
def words_in(path: Path) -> tuple[str, ...]:
    """Read one of gptlab's own lists of words, without its comments."""
    return tuple(re.sub("#.*", "", path.read_text(encoding="utf-8")).split())


def read_bytes(path: Path, limit_mb: int) -> bytes:
    with refusing(OSError, f"Cannot read {path}"):
        if path.exists() and not path.is_file():
            raise GptlabError(f"{path} is not a file: name a file.")
        if (size := path.stat().st_size) > limit_mb * MB:
            raise GptlabError(
                f"{path} has {size:,} bytes, "
                f"over the limit of {limit_mb:,} MB ({limit_mb * MB:,} bytes): use a part of it."
            )
        data = path.read_bytes()
    if data.startswith(LFS_POINTER):
        raise GptlabError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`.")
    return data


def read_text(path: Path, limit_mb: int) -> str:
    return decode(read_bytes(path, limit_mb), str(path))


def decode(data: bytes, name: str) -> str:
    """Return the text in `data`, with plain newlines. `name` stands for it in a refusal."""
    import chardet  # workers import this module, and seldom decode

    found = chardet.detect(
        NOT_TEXT.sub(b" ", data),
        max_bytes=len(data) + 1,
        include_encodings=ENCODINGS,
        no_match_encoding=None,
    )
    text = data.decode(found["encoding"] or "ascii", errors="replace")
    # An array of floats can pass for UTF-16, with many characters that mean nothing.
    is_noise = b"\0" in data[:10_000] and len(UNASSIGNED.findall(text, 0, 10_000)) > 100
    if not found["encoding"] or is_noise:
        raise GptlabError(f"{name} is a binary file, or in another encoding: save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").rstrip("\x1a")


def escape_formula(text: str) -> str:
    """Make a spreadsheet show a CSV cell as text, and never run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(FORMULA_SIGNS) else text


@contextmanager
def writing_in(place: Path) -> Iterator[None]:
    """Turn a full disk, or any other refusal by the system, into one of gptlab's."""
    try:
        yield
    except Exception as error:
        # Libraries that are written in Rust give the system's error as text.
        if not isinstance(error, OSError) and "(os error " not in str(error):
            raise
        reason = getattr(error, "strerror", None) or error
        raise GptlabError(
            f"Cannot write {place}: {reason}. Check its disk's free space, or choose another place."
        ) from None


@contextmanager
def replacing(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch path, then move what was written there to `path`, whole or not at all.

    If `path` is a link, its target is replaced. A file keeps its permissions.
    """
    if not (overwrite or is_empty(path)):
        raise GptlabError(f"{path} exists already: choose another place or pass overwrite=True.")
    path = Path(os.path.realpath(path))
    with writing_in(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gptlab-") as scratch:
            draft = Path(scratch, "new", path.name)
            draft.parent.mkdir()
            yield draft
            if draft.is_file() and path.is_file():
                shutil.copymode(path, draft)
            elif draft.is_dir() and path.is_dir():
                path.rename(Path(scratch, "old"))
            draft.replace(path)


def is_empty(path: Path) -> bool:
    """Whether writing a file here would lose nothing."""
    return not os.path.lexists(path) or (path.is_file() and not path.stat().st_size)


def copy(source: Path, destination: Path) -> None:
    """Copy the contents only, so that the copy shares no links or permissions with its source."""
    if source.is_dir():
        destination.mkdir()
        for item in source.iterdir():
            copy(item, destination / item.name)
    else:
        shutil.copyfile(source, destination)


def files_in(path: Path) -> list[Path]:
    return [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in files_in(path))


def digest(file: Path) -> str:
    with refusing(OSError, f"Cannot read {file}"), file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def read_rows(name: str, kind: type[Row]) -> list[Row]:
    """The rows of a bundled CSV, as values of `kind`. An empty cell takes the field's default."""
    with (DATA / name).open(encoding="utf-8") as file:
        rows = [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)]
    return [msgspec.convert(row, kind, strict=False) for row in rows]
