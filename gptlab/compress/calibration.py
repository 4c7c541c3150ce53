"""Round a checkpoint's weights to 4 bits, guided by a text. The cached result serves any shape."""

from functools import partial
from pathlib import Path

from gptlab import cache, workers
from gptlab.compress.schemes import scheme_of
from gptlab.errors import GptlabError
from gptlab.models import Model
from gptlab.spec import Options, Request
from gptlab.text.prompts import Prompt

FILE_NAME = "rounded.pt"
STEPS = ("writing sample text", "watching activations", "rounding weights")


def fetch(request: Request, worker: workers.Profile) -> cache.Entry:
    """A folder with every matrix at 4 bits. "mixed" reuses the matrices of "int4"."""
    model, options = request.model, request.options
    kind = "int4" if options.weights == "mixed" else str(options.weights)

    def build(folder: Path) -> None:
        if options.calibration and request.calibration_text is None:
            raise GptlabError(
                f"{model} was calibrated on a text of yours, which a saved study does not keep. "
                f"Convert it once with weights={options.weights!r} and that text as calibration=, "
                "and then try again."
            )
        arguments = (model, kind, request.calibration_text, folder / FILE_NAME)
        workers.call(worker, _calibrate, *arguments, fresh=True)

    code = cache.code_version(__name__)
    return cache.fetch((model.fingerprint(), kind, options.calibration, code), build)


def working_bytes(model: Model) -> int:
    """The memory for the model in fp32, its rounded copy, and a hessian for each matrix."""
    decoder = model.decoder
    hessians = sum(decoder.shape(part)[1] ** 2 for part in decoder.matrices)
    return 7 * model.parameters + 4 * hessians


def _calibrate(model: Model, kind: str, text: Prompt | None, path: Path) -> None:
    import torch

    from gptlab.compress import rounding, statistics
    from gptlab.models import oracle

    def report(step: int, fraction: float) -> None:
        workers.notify(f"Calibrating {model}, {(step + fraction) / len(STEPS):.0%}: {STEPS[step]}")

    reference = oracle.reference(model)
    decoder = model.decoder
    windows = statistics.windows_of(model, reference, text, partial(report, 0))
    seen = statistics.Statistics(model, reference, windows, partial(report, 1))
    read = oracle.live_tensors(model)
    parts = decoder.parts
    rounded = {}
    for done, part in enumerate(parts, 1):
        if (scheme := scheme_of(decoder, part, Options(weights=kind))).kind:
            rounded[part] = rounding.round_matrix(model.tensor(read, part), scheme, *seen.of(part))
            report(2, done / len(parts))
    torch.save({tuple(part): vars(each) for part, each in rounded.items()}, path)
