"""A checkpoint's weights: their shapes, their values, and transformers' model of them."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from safetensors import safe_open

from gptlab import cache, workers
from gptlab.errors import GptlabError, refusing
from gptlab.models import hub
from gptlab.models.checkpoints import KNOWN, Checkpoint

Readers = dict[str, Callable[[], Any]]  # by name. Each reads one tensor, when that is needed

WRAPPERS = re.compile(KNOWN["wrappers"])
HARMLESS = re.compile(KNOWN["harmless"])
MISMATCH = "check that the config and the weights belong together"


def shapes(checkpoint: Checkpoint) -> dict[str, list[int]]:
    """Each tensor's shape, from the files' headers. A .bin file has none, so it is skipped."""
    if checkpoint.awaits_download():
        return hub.shapes(checkpoint.name, str(checkpoint.revision))
    found = {}
    for path in checkpoint.weight_files():
        if path.suffix == ".safetensors":
            with _reading(path), safe_open(path, "numpy") as file:
                for name in file.offset_keys():
                    found[name] = file.get_slice(name).get_shape()
    return found


def differ(checkpoint: Checkpoint, first: list[str], second: list[str]) -> bool:
    """Whether two tensors are both stored, and are not equal. Each has several possible names."""
    stored = {WRAPPERS.sub("", name) for name in shapes(checkpoint)}
    if stored and (stored.isdisjoint(first) or stored.isdisjoint(second)):
        return False

    def compare(folder: Path) -> None:
        """This needs torch and both tensors, so its answer is cached."""
        are_different = workers.call(workers.Profile(), _differ, checkpoint, first + second)
        (folder / "comparison.txt").write_text("differ" if are_different else "equal")

    answer = cache.fetch((checkpoint.fingerprint(), "comparison", first, second), compare)
    return (answer.folder / "comparison.txt").read_text() == "differ"


def _differ(checkpoint: Checkpoint, names: list[str]) -> bool:
    found = [read() for name, read in _all(checkpoint).items() if WRAPPERS.sub("", name) in names]
    return any(not one.float().equal(other.float()) for one, other in pairwise(found))


def used(checkpoint: Checkpoint, wanted: set[str]) -> Readers:
    """The `wanted` tensors. Refuse quantised ones, and extras that could change the output."""
    readers = {WRAPPERS.sub("", name): read for name, read in _all(checkpoint).items()}
    found = {name: read for name, read in readers.items() if name in wanted}
    for name, read in found.items():
        dtype = read().dtype
        if not dtype.is_floating_point or dtype.itemsize < 2:
            raise GptlabError(f"{checkpoint.source} has {name} as {dtype}. {KNOWN['quantised']}")
    unused = [name for name in sorted(readers.keys() - wanted) if not HARMLESS.search(name)]
    for pattern, reason in KNOWN["tensors"].items():
        for name in unused:
            if re.search(pattern, name):
                raise GptlabError(
                    f"{checkpoint.source} has the tensor {name}, "
                    f"which its config does not call for. {reason}"
                )
    return found


def load(checkpoint: Checkpoint, architecture: Any, config: Any, wanted: set[str]) -> Any:
    """transformers' own model, read by transformers' own loader."""
    import torch

    readers = used(checkpoint, wanted)
    is_wrapped = any(map(WRAPPERS.search, _all(checkpoint)))  # the loader would not find those
    with refusing(Exception, f"Cannot load the weights of {checkpoint.source}"):
        model, report = architecture.from_pretrained(
            None if is_wrapped else checkpoint.for_transformers(),
            state_dict={name: read() for name, read in readers.items()} if is_wrapped else None,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):  # transformers would make them up
        raise GptlabError(
            f"{checkpoint.source} lacks {len(missing)} weights that its config calls for, "
            f"such as {missing[0]}: {MISMATCH}."
        )
    return model


def _all(checkpoint: Checkpoint) -> Readers:
    import torch

    def read(path: Path, name: str) -> Any:
        with safe_open(path, "pt") as file:  # each time, so that its mapped pages are let go
            return file.get_tensor(name)

    readers: Readers = {}
    for path in checkpoint.weight_files():
        with _reading(path):
            if path.suffix == ".safetensors":
                with safe_open(path, "pt") as file:
                    readers |= {name: partial(read, path, name) for name in file.offset_keys()}
            else:
                saved = torch.load(
                    path, map_location="cpu", weights_only=True, mmap=is_zipfile(path)
                )
                # `detach` is not called here, since a reader is a function.
                readers |= {name: tensor.detach for name, tensor in saved.items()}
    return readers


def _reading(path: Path) -> AbstractContextManager[None]:
    return refusing(Exception, f"Cannot read the weights in {path}", "Download or save them again.")
