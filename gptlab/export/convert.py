"""`convert`: look in the cache, and have a worker write what is not there."""

import errno
import hashlib
import importlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache as remembered
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.export import cache, declare
from gptlab.export.package import Package
from gptlab.spec.formats import require_installed
from gptlab.spec.inputs import InputSpec
from gptlab.spec.model import GPT2
from gptlab.spec.module import Module
from gptlab.spec.recipe import OPTIONS, Recipe
from gptlab.spec.shapes import Shape

LIBRARIES = ("gptlab", "torch", "transformers", "numpy", "coremltools", "executorch")
UNUSED = ("executorch", "torchao", "sklearn", "scipy", "tensorflow", "torchvision", "torchaudio")
ENVIRONMENT = (
    ("TQDM_DISABLE", "1"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("DISABLE_SAFETENSORS_CONVERSION", "1"),  # transformers would ask the hub to convert
)


def worker(format: str = "coreml") -> workers.Profile:
    """One that converts and verifies. coremltools would spend seconds on any library it finds."""
    writer, hide = ("executorch", ()) if format == "executorch" else ("coreml", UNUSED)
    preload = ("transformers.models.gpt2.modeling_gpt2", f"gptlab.export.{writer}")
    return workers.Profile(preload, hide, ENVIRONMENT)


def convert(
    model: Any,
    shape: Shape | None = None,
    *,
    inputs: Sequence[InputSpec] | None = None,
    **options: Any,
) -> Package:
    """Convert a `GPT2` for a `shape`, or a torch module or TorchScript file for its `inputs`."""
    if isinstance(model, GPT2) and inputs is not None:
        raise GptlabError("A GPT2 takes a shape, not inputs=. Its reference() takes inputs=.")
    if not isinstance(model, GPT2):
        model = Module.of(model, inputs if shape is None else None)
    return build(make_recipe(model, shape, options))


def make_recipe(model: GPT2 | Module, shape: Shape | None, options: dict[str, Any]) -> Recipe:
    if unknown := sorted(options.keys() - set(OPTIONS)):
        raise GptlabError(
            f"There is no option {unknown[0]!r}. Converting takes {', '.join(OPTIONS)}."
        )
    recipe = Recipe(model, shape, **options)
    require_installed(recipe.format)
    workers.require_room(
        recipe.working_bytes, f"{model} has {model.parameters:,} parameters. Converting it"
    )
    return recipe


def build(recipe: Recipe) -> Package:
    identity = (recipe.model.fingerprint(), recipe.shape, recipe.options, toolchain())
    return Package(recipe, cache.fetch(identity, partial(_fill, recipe)))


def _fill(recipe: Recipe, folder: Path) -> None:
    path, (step, origin) = folder / recipe.file_name, recipe.last_step
    parents = [build(origin)] if origin else []  # held, so that the cache cannot evict them
    if step == "declare":
        declare.share(parents[0].path, path)
    else:
        if shutil.disk_usage(folder).free < 8 * recipe.model.parameters:  # with scratch copies
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        arguments = (step, recipe, path, *(parent.path for parent in parents))
        workers.call(worker(recipe.format), _take_step, *arguments, fresh=recipe.is_foreign)
    if recipe.format == "coreml":
        declare.stamp(recipe, path)


def _take_step(step: str, recipe: Recipe, path: Path, *parents: Path) -> None:
    """coremltools leaves a package in the temporary folder each time, so it gets its own."""
    writer = importlib.import_module(f"gptlab.export.{recipe.format}")
    (scratch := path.with_name("scratch")).mkdir()
    tempfile.tempdir = str(scratch)
    try:
        getattr(writer, step)(recipe, path, *parents)
    finally:
        tempfile.tempdir = None
        shutil.rmtree(scratch)


@remembered
def toolchain() -> list[str]:
    """The libraries' versions and the source of `spec/` and `export/`: all can change a file."""
    root = Path(__file__).parent.parent
    sources = sorted([*root.glob("spec/*.py"), *root.glob("export/*.py")])
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()
    return [digest, *(version(name) for name in LIBRARIES if find_spec(name))]
