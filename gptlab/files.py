"""Reading users' files, writing files safely, and finding the ones that ship with gptlab."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gptlab.errors import GptlabError, refusing

AnyPath = str | os.PathLike[str]
MB = 2**20  # as iOS counts its limits

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "data").is_dir() else _HERE.parent  # a wheel, or a checkout
DATA = _ROOT / "data"
NOTEBOOKS = _ROOT / "notebooks"

USUAL = {"utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"}
ENCODINGS = [*USUAL, "cp932", "cp949", "gb18030", "cp950", "cp1250", "cp1251"]
FORMULA_SIGNS = ("=", "+", "-", "@")
MARK_WITHIN = 4096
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


def read_bytes(path: Path, limit_mb: int) -> bytes:
    with refusing(OSError, f"Cannot read {path}"):
        if path.exists() and not path.is_file():
            raise GptlabError(f"{path} is not a file: name a file.")
        if (size := path.stat().st_size) > limit_mb * MB:
            limit = f"the limit of {limit_mb:,} MB ({limit_mb * MB:,} bytes)"
            raise GptlabError(f"{path} has {size:,} bytes, over {limit}: use a part of it.")
        data = path.read_bytes()
    if data.startswith(LFS_POINTER):
        raise GptlabError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`.")
    return data


def read_text(path: Path, limit_mb: int) -> str:
    return decode(read_bytes(path, limit_mb), str(path))


def decode(data: bytes, name: str) -> str:
    """Return the text in `data`, with plain newlines. `name` stands for it in a refusal."""
    from charset_normalizer import from_bytes  # workers import this module, and seldom decode

    # Tables and logs look messy beside prose, so the threshold is looser than the default.
    matches = from_bytes(data, 1, threshold=0.5, cp_isolation=ENCODINGS, preemptive_behaviour=False)
    # A few accents fit many code pages, so a usual encoding wins wherever it fits.
    match = min(
        matches, key=lambda each: USUAL.isdisjoint(each.could_be_from_charset), default=None
    )
    if match is None:
        raise GptlabError(f"{name} is a binary file, or in another encoding: save it as UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").rstrip("\x1a")


def escape_formula(text: str) -> str:
    """Make a spreadsheet show a CSV cell as text, and never run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(FORMULA_SIGNS) else text


@contextmanager
def replacing(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch path, then move what was written there to `path`, whole or not at all.

    If `path` is a link, its target is replaced. A file keeps its permissions.
    """
    if not overwrite and os.path.lexists(path):
        raise GptlabError(f"{path} exists already: choose another place or pass overwrite=True.")
    path = Path(os.path.realpath(path))
    with refusing(OSError, f"Cannot write {path}"):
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


def may_replace(path: Path, mark: bytes) -> bool:
    """Whether `path` is empty, or has the `mark` of an earlier output near its start or its end."""
    try:
        with path.open("rb") as file:
            start = file.read(MARK_WITHIN)
            file.seek(max(0, path.stat().st_size - MARK_WITHIN))
            return not start or mark in start or mark in file.read()
    except OSError:
        return False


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
