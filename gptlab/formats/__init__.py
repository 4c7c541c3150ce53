"""The table of formats, and the calls that work on any of them without starting a worker."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from gptlab import files
from gptlab.errors import Findings, GptlabError, require_choice, whole_number
from gptlab.formats.base import (
    LAST,
    LOAD_OPTIONS,
    SCRATCH,
    TOKENIZER_REMEDY,
    Choice,
    Format,
    LoadOptions,
    Runtime,
)
from gptlab.formats.coreai.format import CoreAI
from gptlab.formats.coreml.format import CoreML
from gptlab.formats.executorch.format import ExecuTorch
from gptlab.formats.package import Loader, Package
from gptlab.formats.torchscript.format import TorchScript
from gptlab.graph import Estimate, Plan
from gptlab.models import Model, require_model
from gptlab.spec import (
    CALIBRATED,
    CHOICES,
    DEFAULTS,
    OPTIONS,
    Module,
    Options,
    Request,
    Shape,
    Static,
)
from gptlab.text import prompts

FORMATS = {format.name: format for format in (CoreML(), ExecuTorch(), TorchScript(), CoreAI())}
DEFAULT = FORMATS[DEFAULTS.format]
RUNTIMES = {kind.name: kind for format in FORMATS.values() for kind in format.runtimes}
FORMAT_OF_RUNTIME = {kind.name: format for format in FORMATS.values() for kind in format.runtimes}


def format_of(request: Request) -> Format:
    return FORMATS[request.options.format]


def open_package(package: files.AnyPath) -> Package:
    """A file that no format claims goes to the default one, which says what is wrong with it."""
    if isinstance(package, Package):
        return package
    path = files.absolute(package)
    format = next((each for each in FORMATS.values() if each.claims(path)), DEFAULT)
    return format.package_class(format, path)


def plan(package: files.AnyPath, length: int | None = None, *, function: str | None = None) -> Plan:
    """The weights, states and live activations: at `length`, or where they are greatest."""
    return open_package(package).plan(length, function)


def audit(package: files.AnyPath) -> Findings:
    """What in a Core ML package costs memory or invites trouble."""
    return DEFAULT.package_class(DEFAULT, files.absolute(package)).audit()


def make_request(model: Any, shape: Any, **chosen: Any) -> Request:
    """Check the arguments, and fill in the precision, graph and target where they are unset."""
    if unknown := sorted(chosen.keys() - set(OPTIONS)):
        raise GptlabError(f"There is no option {unknown[0]!r}: try {', '.join(OPTIONS)}.")
    for name, choices in (CHOICES | {"format": FORMATS}).items():
        if name in chosen:
            require_choice(name, chosen[name], choices)
    for name in chosen.keys() & {"kv_cache", "print_shapes"}:
        chosen[name] = bool(chosen[name])  # it may be NumPy's, or 0 or 1
    if chosen.get("prefill") is not None:
        chosen["prefill"] = whole_number("prefill", chosen["prefill"], least=2)
    text = _calibration_text(model, chosen)
    chosen["calibration"] = None if text is None else prompts.digest(text)
    request = Request(model, shape, Options(**chosen), text)
    format = format_of(request)
    _check_features(format, shape, request.options)
    if isinstance(model, Module):
        _check_module(request.options)
    else:
        _check_language_model(model, shape, request.options)
    precision = request.options.precision or format.precisions[0]
    return format.settle(request.with_options(precision=precision))


def estimate(model: Model, shape: Shape, **options: Any) -> Estimate:
    """What `plan` would total for `convert(model, shape, **options)`. No weights are read."""
    require_model(model)
    return estimate_request(make_request(model, shape, **options))


@lru_cache(maxsize=1024)
def estimate_request(request: Request) -> Estimate:
    return format_of(request).estimate(request)


def _calibration_text(model: Model | Module, chosen: dict[str, Any]) -> Any:
    if (text := chosen.get("calibration")) is None:
        return None
    if not model.checkpoint:
        raise GptlabError(
            f"calibration needs trained weights, and {model} has no checkpoint: leave it unset."
        )
    if chosen.get("weights") not in CALIBRATED:
        raise GptlabError(
            f"calibration applies only when weights is one of {', '.join(map(repr, CALIBRATED))}."
        )
    text = prompts.text_of(text)
    if not isinstance(text, Iterable):
        raise GptlabError(f"calibration takes text or a Path, not a {type(text).__name__}.")
    if not isinstance(text, str):
        text = list(text)
        if any(isinstance(part, str) for part in text):
            raise GptlabError("calibration takes one string, or ids: join the strings first.")
        text = tuple(whole_number("Each id of the calibration text", token, 0) for token in text)
    if not (text.strip() if isinstance(text, str) else text):
        raise GptlabError("The calibration text is empty: give some pages, or leave it unset.")
    return text


def _check_features(format: Format, shape: Any, options: Options) -> None:
    """Refuse an option that this format lacks, and name a format that has it."""
    used = {name for name in OPTIONS if getattr(options, name)} | {type(shape).__name__}
    for other in FORMATS.values():
        lacking = sorted(used.intersection(other.features).difference(format.features))
        if options.weights in set(other.compressions) - set(format.compressions):
            lacking.append(f'weights="{options.weights}"')
        if options.precision in set(other.precisions) - set(format.precisions):
            lacking.append(f'precision="{options.precision}"')
        if lacking:
            raise GptlabError(
                f'{format.title} has no {lacking[0]}: drop it, or use format="{other.name}".'
            )


def _check_language_model(model: Model, shape: Any, options: Options) -> None:
    if not isinstance(shape, Shape):
        raise GptlabError(
            f"The shape must be like gl.Static(64) or gl.Range(1, 64), not {shape!r}."
        )
    if shape.longest > model.n_positions:
        raise GptlabError(
            f"{shape} goes past the model's {model.n_positions} positions: choose a shorter length."
        )
    if options.kv_cache and not isinstance(shape, Static):
        raise GptlabError(
            f"kv_cache=True does not combine with {type(shape).__name__}: "
            f"with a cache, Static({shape.longest}) already serves every length."
        )
    if options.prefill and not options.kv_cache:
        raise GptlabError("prefill fills a KV cache: add kv_cache=True, or drop prefill.")
    if options.prefill and shape.longest == 1:
        raise GptlabError("prefill reads several tokens at once: drop it, or use a longer shape.")


def _check_module(options: Options) -> None:
    if options.kv_cache or options.prefill or options.logits != "all":
        raise GptlabError("logits=, kv_cache= and prefill= are for a language model: drop them.")
    if options.weights == "mixed":
        raise GptlabError('weights="mixed" is for a language model: use "int8" or "int4".')
    if options.graph == "own":
        raise GptlabError("gptlab has no graph of its own for your module: leave graph unset.")
