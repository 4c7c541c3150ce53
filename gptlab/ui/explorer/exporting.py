"""What the explorer writes, and the Python that would do the same."""

import warnings
from pathlib import Path
from typing import Any

from gptlab import workers
from gptlab.fit import Budget
from gptlab.fit.calls import call, converting, literal
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study
from gptlab.predict.convert import convert
from gptlab.spec import Request
from gptlab.ui.display import NOTHING, Bundle, block, private


def write_folder(request: Request, folder: Path, budget: Budget, evidence: Study) -> str:
    """Convert and export. Return the export's warnings, for the explorer's status line."""
    workers.stage(f"Converting {request.shape}")
    package = convert(request.model, request.shape, **request.arguments)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        package.export(folder, study=evidence, **_options(budget))
    return " ".join(str(each.message) for each in caught if each.category is UserWarning)


def folder_code(request: Request, folder: str, budget: Budget) -> str:
    exporting = call("package.export", [literal(folder), "study=explorer.study"], _options(budget))
    return _script(request, f"package = {converting(request)}", exporting)


def _options(budget: Budget) -> dict[str, Any]:
    app = {"app_mb": budget.own_app_mb, "compute_units": budget.compute_units}
    return {"budget_mb": budget.asked, **app}


def reproduction(run: Run | None) -> Bundle:
    if not (run and run.request and run.request.is_language_model):
        return NOTHING
    request = run.request
    options = request.arguments | {"runtime": run.runtime, "prompt": run.prompt}
    comparing = "study = " + call("gl.compare", ["model", f"[gl.{request.shape!r}]"], options)
    own = block("explorer.reproduction", _script(request, comparing))
    shared = block("explorer.reproduction", _script(request.without_private_parts(), comparing))
    return private(own, shared)


def _script(request: Request, *lines: str) -> str:
    return "\n".join(["import gptlab as gl", "", request.language_model.as_code(), *lines])
