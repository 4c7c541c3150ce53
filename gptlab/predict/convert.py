"""`convert`: look in the cache, and have a worker write what is not there."""

import errno
import functools
import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gptlab import cache, workers
from gptlab.compress import calibration
from gptlab.errors import GptlabError
from gptlab.files import MB
from gptlab.formats import SCRATCH, Package, format_of, make_request, open_package
from gptlab.models import Model, require_model
from gptlab.spec import Buckets, InputSpec, Module, Request, Shape, Static

LIBRARY_BYTES = 600 * MB


@workers.progress("Converting")
def convert(
    model: Any,
    shape: Shape | None = None,
    *,
    inputs: Sequence[InputSpec] | None = None,
    **options: Any,
) -> Package:
    """Convert a model for a `shape`, or a torch module or TorchScript file for its `inputs`."""
    if inputs is None and hasattr(model, "save_pretrained"):
        require_model(model)  # this refuses a model straight from transformers
    if not isinstance(model, Model):
        model = Module.of(model, inputs if shape is None else None)  # a shape is refused
    elif inputs is not None:
        raise GptlabError(
            f"{model} takes a shape, not inputs=. To use inputs=, convert model.reference()."
        )
    else:
        model = model.current()
    request = make_request(model, shape, **options)
    require_feasible(request, converting_bytes(request))
    return build(request)


def converting_bytes(request: Request) -> int:
    """A generous estimate of the memory that a worker needs to convert a request."""
    if request.options.graph != "own":
        return LIBRARY_BYTES + 20 * request.model.parameters
    model = request.language_model
    if request.is_calibrated:
        return 2 * LIBRARY_BYTES + calibration.working_bytes(model)
    written = 4 if request.options.precision == "fp16" else 6  # bytes for each parameter
    built = 0 if model.checkpoint else 4  # random weights come from transformers' whole model
    masks = 0  # coremltools works out each mask whose size is fixed
    if isinstance(request.shape, Static | Buckets) and not request.context:
        masks = 8 * model.decoder.n_head * request.length**2
    return LIBRARY_BYTES + (written + built) * model.parameters + masks


def require_feasible(request: Request, needed_bytes: int) -> None:
    model = request.model
    format_of(request).require_installed()
    workers.require_room(needed_bytes, f"{model} has {model.parameters:,} parameters. This")


def build(request: Request) -> Package:
    request.require_unchanged()
    format = format_of(request)
    code = cache.code_version(format.writer, type(format).__module__, calibration.__name__)
    identity = (request.model.fingerprint(), request.shape, request.options, code)
    entry = cache.fetch(identity, functools.partial(_fill, request))
    package = open_package(entry.folder / format.file_name(request))
    package.request = request
    package.entry = entry
    return package


def _fill(request: Request, folder: Path) -> None:
    _require_disk(folder, 8 * request.model.parameters)  # which allows for scratch copies
    format = format_of(request)
    # An entry is locked only while it is referenced, so keep it until the worker is done.
    held = [calibration.fetch(request, format.worker)] if request.is_calibrated else []
    calibrated = [entry.folder / calibration.FILE_NAME for entry in held]
    try:
        # A user's code may leave anything behind in a worker.
        is_users_code = not request.is_language_model
        workers.call(format.worker, format.write, request, folder, *calibrated, fresh=is_users_code)
    except workers.WorkerError as error:  # on a full disk, each library fails in its own way
        is_full = os.strerror(errno.ENOSPC) in f"{error} {error.output}"
        _require_disk(folder, math.inf if is_full else 2 * request.model.parameters)
        raise
    finally:
        shutil.rmtree(folder / SCRATCH, ignore_errors=True)


def _require_disk(folder: Path, needed_bytes: float) -> None:
    if shutil.disk_usage(folder).free < needed_bytes + MB:
        raise OSError(errno.ENOSPC, "No space left for a model of this size")
