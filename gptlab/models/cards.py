"""Which published model a checkpoint comes from, and under what licence, by its model card."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gptlab.models.checkpoints import HUB_NAME, Checkpoint

CARD = "README.md"


class Origin(NamedTuple):
    base_model: str
    licence: str | None  # from the checkpoint's own card. The base model's may differ


def origin(checkpoint: Checkpoint) -> Origin:
    from huggingface_hub import metadata_load

    card: dict[str, Any] = {}
    with suppress(Exception):  # with no card that can be read, the licence is unknown
        card = metadata_load(str(checkpoint.file(CARD))) or {}
    named = card.get("base_model") if checkpoint.folder else None
    base = str((named[0] if named and isinstance(named, list) else named) or checkpoint.name)
    licence = card.get("license_name") or card.get("license")
    # base_model may be a local path, left by a training script. Keep only its last part.
    return Origin(base if HUB_NAME.fullmatch(base) else Path(base).name, licence and str(licence))


def write(origin: Origin, folder: Path) -> None:
    fields = json.dumps({"base_model": origin.base_model, "license": origin.licence})  # as YAML too
    (folder / CARD).write_text(f"---\n{fields}\n---\nIts vocabulary was trimmed by gptlab.\n")
