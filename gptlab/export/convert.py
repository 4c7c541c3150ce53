"""`convert`: look in the cache, and have a worker write what is not there."""

import hashlib
import shutil
import tempfile
from functools import cache as remembered
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.export import cache
from gptlab.export.package import Package
from gptlab.spec.model import GPT2
from gptlab.spec.recipe import OPTIONS, Recipe
from gptlab.spec.shapes import Shape

WORKER = workers.Profile(
    preload=("transformers.models.gpt2.modeling_gpt2", "gptlab.export.coreml"),
    hide=("executorch", "torchao", "sklearn", "scipy", "tensorflow", "torchvision", "torchaudio"),
    environment=(
        ("TQDM_DISABLE", "1"),
        ("HF_HUB_DISABLE_TELEMETRY", "1"),
        ("DISABLE_SAFETENSORS_CONVERSION", "1"),  # transformers would ask the hub to convert
    ),
)


def convert(model: GPT2, shape: Shape, **options: Any) -> Package:
    """Convert `model` for one shape strategy, or take the result from the cache."""
    return build(make_recipe(model, shape, options))


def make_recipe(model: GPT2, shape: Shape, options: dict[str, Any]) -> Recipe:
    if unknown := sorted(options.keys() - set(OPTIONS)):
        raise GptlabError(
            f"There is no option {unknown[0]!r}. Converting takes {', '.join(OPTIONS)}."
        )
    recipe = Recipe(model, shape, **options)
    model.require_room(recipe.working_bytes, "Converting it")
    return recipe


def build(recipe: Recipe) -> Package:
    name = "model" + Path(recipe.file_name).suffix

    def write(folder: Path) -> None:
        workers.stage(f"Converting {recipe.shape}")
        scratch = folder / "scratch"
        scratch.mkdir()
        workers.call(WORKER, _write, recipe, folder / name, scratch)

    identity = (recipe.model.fingerprint(), recipe.shape, recipe.options, _toolchain())
    return Package(recipe, cache.fetch(identity, write), name)


def _write(recipe: Recipe, path: Path, scratch: Path) -> None:
    """coremltools leaves a package in the temporary folder each time, so it gets its own."""
    from gptlab.export import coreml

    tempfile.tempdir = str(scratch)
    try:
        coreml.write(recipe, path)
    finally:
        tempfile.tempdir = None
        shutil.rmtree(scratch)


@remembered
def _toolchain() -> list[str]:
    """The libraries' versions and this folder's source: either can change what is written."""
    source = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    libraries = ("gptlab", "torch", "transformers", "coremltools", "numpy")
    return [hashlib.sha256(source).hexdigest(), *map(version, libraries)]
