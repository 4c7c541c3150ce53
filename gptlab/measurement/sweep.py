"""`sweep`: run a grid of points, here or on a cluster, and remember each point that is done."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence, Sized
from concurrent.futures import Future, as_completed
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from gptlab import cache, workers
from gptlab.errors import GptlabError
from gptlab.formats import FORMAT_OF_RUNTIME, LOAD_OPTIONS, RUNTIMES, LoadOptions
from gptlab.measurement import host
from gptlab.measurement.identity import Label
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study
from gptlab.measurement.trials import Done, Trial, run_here, run_trials
from gptlab.models import Model, require_model
from gptlab.spec import OPTIONS, Static
from gptlab.text import prompts

Point = dict[str, Any]  # one value for each name in the grid

OF_DASK = "get_executor"  # only a Dask client has a method of this name
MAX_POINTS = 10_000
NAMES = ("shape", *OPTIONS, *LOAD_OPTIONS, "length", "limit_mb")
Submit = Callable[[Trial], Future[Run]]


def sweep(model: Model, *, executor: Any = None, resume: bool = True, **grid: Any) -> Study:
    """Convert, measure and verify every combination, with the last name varying fastest.

    A point that fails is a row with its error. Ctrl-C returns what is done. Points that an earlier
    sweep finished are reused, unless `resume` is false.
    """
    points = _expand(model, grid)
    runs: dict[int, Run] = {}
    trials: dict[int, Trial] = {}
    for index, point in enumerate(points):
        try:
            trials[index] = _trial(model, point)
        except GptlabError as error:
            runs[index] = _refused(model, point, str(error))
    require_core_ml(executor, trials.values())
    indices = list(trials)
    runner = partial(run_on, executor) if executor else run_here

    def done(place: int, run: Run) -> None:
        runs[indices[place]] = run

    try:
        with workers.progress("Sweeping", lambda: f"{len(runs)} of {len(points)} points done. "):
            run_trials(list(trials.values()), done, runner=runner, remember=True, recall=resume)
    except KeyboardInterrupt:
        print(f"Stopped after {len(runs)} of {len(points)} points: run it again to go on.")
    return Study(runs[index] for index in sorted(runs))


def _expand(model: Model, grid: dict[str, Any]) -> list[Point]:
    require_model(model)
    names = (*model.settings, *NAMES)
    axes: dict[str, Any] = {}
    for name, values in grid.items():
        if name not in names:
            raise GptlabError(f"There is nothing called {name!r} to sweep: try {', '.join(names)}.")
        if name in model.settings and model.checkpoint:
            raise GptlabError(
                f"{model} is trained, so its {name} cannot change. "
                "To sweep that with random weights, pass its config.json to gl.from_pretrained."
            )
        if isinstance(values, str | dict) or not isinstance(values, Iterable):
            values = [values]
        elif not isinstance(values, Sized):  # it may never end
            values = list(itertools.islice(values, MAX_POINTS + 1))
            if len(values) > MAX_POINTS:
                raise GptlabError(f"{name} has over {MAX_POINTS:,} values: give it fewer.")
        axes[name] = values
    if not 1 <= (count := math.prod(map(len, axes.values()))) <= MAX_POINTS:
        raise GptlabError(f"The grid has {count:,} points: give it 1 to {MAX_POINTS:,}.")
    # `item` turns a NumPy scalar into a Python one.
    plain = ([each.item() if hasattr(each, "item") else each for each in v] for v in axes.values())
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*plain)]


def _trial(model: Model, point: Point) -> Trial:
    options = dict(point)
    model = model.replace(**{name: options.pop(name) for name in model.settings if name in point})
    shape = options.pop("shape", Static(min(64, model.n_positions)))
    return Trial.of(model, shape, **options)


def _refused(model: Model, point: Point, error: str) -> Run:
    """The row of a point that never became a request."""
    plain = {k: v if isinstance(v, int | float | None) else str(v) for k, v in point.items()}
    if plain.get("calibration") is not None:
        plain["calibration"] = prompts.digest(str(plain["calibration"]))
    # A point that changes the model's settings is of another model, so it does not get this name.
    name = None if point.keys() & model.settings else str(model)
    shape = str(plain.pop("shape", "")) or None
    label = Label(name, shape, model.settings | plain)
    failure = "Its settings were refused."
    return Run("measured", label=label, host=host.name(), error=error, failure=failure)


def run_on(executor: Any, trials: Sequence[Trial], done: Done) -> None:
    submit = partial(executor.submit, Trial.run)
    futures = {}
    try:
        start = _on_dask(executor, trials[0]) if hasattr(executor, OF_DASK) and trials else submit
        for index, trial in enumerate(trials):
            futures[start(trial)] = index
        for future in as_completed(futures):
            index = futures[future]
            if error := future.exception():
                reason = f"The executor failed: {error!r}"
                done(index, trials[index].failed(reason, "It did not run."))
            else:
                done(index, future.result())
    finally:
        for future in futures:
            future.cancel()


def require_core_ml(executor: Any, trials: Iterable[Trial]) -> None:
    """Refuse a sweep before any point runs, if one needs Apple's runtime and no machine has it."""
    if not any(map(_needs_a_mac, trials)):
        return
    if not hasattr(executor, OF_DASK):
        FORMAT_OF_RUNTIME["coreml"].runtime_for(LoadOptions("coreml"))
        return
    machines = executor.scheduler_info(n_workers=-1)["workers"].values()
    if not any(machine["resources"].get("coreml") for machine in machines):
        raise GptlabError(
            "No worker of the cluster has Core ML: "
            'on a Mac, start one with `dask worker ADDRESS --resources "coreml=1"`.'
        )


def _needs_a_mac(trial: Trial) -> bool:
    load = trial.measuring.load
    is_native = load.runtime in RUNTIMES and RUNTIMES[load.runtime].is_native
    return bool(is_native or load.compute_units or load.reshape_hint)


def _on_dask(client: Any, first: Trial) -> Submit:
    anywhere = client.get_executor(pure=False)
    on_a_mac = client.get_executor(pure=False, resources={"coreml": 1})
    task: tuple[Any, ...] = (Trial.run,)
    checkpoint = first.request.model.checkpoint  # all the trials of a sweep share it
    if checkpoint and checkpoint.folder:  # which only this machine can see
        contents = {file.name: file.read_bytes() for file in checkpoint.local_files()}
        (scattered,) = client.scatter([contents], broadcast=True)
        task = (_run_on_a_copy, repr(checkpoint.fingerprint()), scattered)
    return lambda trial: (on_a_mac if _needs_a_mac(trial) else anywhere).submit(*task, trial)


def _run_on_a_copy(key: str, contents: dict[str, bytes], trial: Trial) -> Run:
    """Unpack the checkpoint's files into this machine's cache, once, and run the trial on them."""
    model = trial.request.language_model

    def unpack(folder: Path) -> None:
        (folder / str(model)).mkdir()
        for name, data in contents.items():
            (folder / str(model) / name).write_bytes(data)

    entry = cache.fetch(("checkpoint", key), unpack)
    assert model.checkpoint
    copy = structs.replace(model.checkpoint, folder=str(entry.folder / str(model)))
    request = structs.replace(trial.request, model=model.replace(checkpoint=copy))
    return replace(replace(trial, request=request).run(), request=trial.request)
