"""What an exported folder records for `check`. This is a file format: new fields need defaults."""

from pathlib import Path

import msgspec

from gptlab import files, folders
from gptlab.errors import GptlabError, refusing, require_choice
from gptlab.fit.budget import PROCESSORS
from gptlab.fit.subject import TOKENIZERS
from gptlab.formats import FORMATS
from gptlab.measurement.run import Run
from gptlab.spec import stamps

RECORD = "gptlab.json"
FOR_SWIFT = "Sources/TextPrediction/Tokenizer"


class Exported(msgspec.Struct):
    package: str  # its name in the folder
    tokenizer: str | None = None
    compute_units: str | None = None
    lexicon_bytes: int = 0
    runs: list[Run] = []  # the measurements and readings that the verdict rested on


def read(folder: Path) -> Exported | None:
    """The record of an exported folder, or `None` if `folder` is a package itself."""
    suffixes = [format.suffix for format in FORMATS.values()]
    if folder.suffix in suffixes or not folder.is_dir() or (folder / "Manifest.json").exists():
        return None
    if (folder / RECORD).exists():
        text = files.read_text(folder / RECORD, limit_mb=512)
        with refusing(stamps.DAMAGE, f"{folder / RECORD} is damaged", "Export again."):
            found = msgspec.json.decode(text, type=Exported)
            require_choice("tokenizer", found.tokenizer, [None, *TOKENIZERS])
            require_choice("compute_units", found.compute_units, [None, *PROCESSORS])
    elif len(names := [path.name for path in folder.iterdir() if path.suffix in suffixes]) == 1:
        # The Swift of earlier releases had no tokenizer of its own.
        found = Exported(names[0], "swift-transformers" if (folder / FOR_SWIFT).is_dir() else None)
    else:
        raise GptlabError(f"{folder} holds {len(names)} packages: name one, or an exported folder.")
    if found.tokenizer == "built-in" and uses_swift_transformers(folder / "Package.swift"):
        found.tokenizer = "swift-transformers"
    return found


def uses_swift_transformers(manifest: Path) -> bool:
    return manifest.is_file() and b"true" in folders.SWITCH.findall(manifest.read_bytes())
