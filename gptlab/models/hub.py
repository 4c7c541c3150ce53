"""Fetch the files of one commit from the Hugging Face hub. Cached files work offline."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub

from gptlab.errors import GptlabError

REMEDY = "or pass a folder. If the model is gated, accept its licence and run `hf auth login`"
PATIENCE = 10  # seconds
WEIGHTS = (".safetensors", ".bin")


@contextmanager
def asking(what: str, check: str = "the network") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub and its HTTP client each raise their own
        raise GptlabError(f"{what} ({type(error).__name__}). Check {check}, {REMEDY}.") from error


def latest_config(repo: str) -> Path:
    """Download the newest `config.json`. The name of its folder is the commit's hash."""
    with asking(
        f"{repo!r} is not a folder here, and the hub did not give it", "the name and the network"
    ):
        return Path(hub.hf_hub_download(repo, "config.json"))


def cached(repo: str, commit: str, name: str) -> Path | None:
    path = hub.try_to_load_from_cache(repo, name, revision=commit)
    return Path(path) if isinstance(path, str) else None


def file(repo: str, commit: str, name: str) -> Path | None:
    """Download a file if need be. `None` means that the commit has no such file."""
    if path := cached(repo, commit, name):
        return path
    if name not in names(repo, commit):
        return None
    with asking(f"The hub did not give {name} of {repo}"):
        return Path(hub.hf_hub_download(repo, name, revision=commit))


def names(repo: str, commit: str) -> list[str]:
    """List the commit's files. Offline, list the cached ones, if they include weights.

    Asking for each file in turn would wait through the client's retries for each that is missing.
    """
    return _names(repo, commit, minute=time.monotonic() // 60)  # so it asks again each minute


@functools.lru_cache
def _names(repo: str, commit: str, minute: float) -> list[str]:
    try:
        with asking(f"The hub did not give the files of {repo}"):
            found = hub.model_info(repo, revision=commit, timeout=PATIENCE).siblings
    except GptlabError:
        config = cached(repo, commit, "config.json")
        kept = [path.name for path in config.parent.iterdir()] if config else []
        if any(name.endswith(WEIGHTS) for name in kept):
            return kept
        raise
    return [each.rfilename for each in found or ()]


def shapes(repo: str, commit: str) -> dict[str, list[int]]:
    """Read the headers of the safetensors files, and none of their weights."""
    if not any(name.startswith("model.safetensors") for name in names(repo, commit)):
        return {}
    with asking(f"The hub did not give the weights of {repo}"):
        headers = hub.get_safetensors_metadata(repo, revision=commit).files_metadata.values()
    return {name: tensor.shape for header in headers for name, tensor in header.tensors.items()}
