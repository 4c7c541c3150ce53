"""`sweep`: a grid of points, on this machine's cores or on a cluster."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.export import cache, convert
from gptlab.probe import host
from gptlab.runtimes.base import LOAD_OPTIONS, LoadOptions
from gptlab.spec.checkpoints import Checkpoint
from gptlab.spec.model import GPT2, SETTINGS
from gptlab.spec.recipe import OPTIONS
from gptlab.spec.shapes import Static
from gptlab.study.measure import Point
from gptlab.study.run import Run
from gptlab.study.study import Study

Choice = dict[str, Any]  # one value for each name in the grid
Done = Callable[[int, Run], None]

MAX_POINTS = 10_000
NAMES = (*SETTINGS, "shape", *OPTIONS, *LOAD_OPTIONS, "length", "limit_mb")


def sweep(model: GPT2, *, executor: Any = None, resume: bool = True, **grid: Any) -> Study:
    """Convert, measure and verify every combination, with the last name varying fastest.

    A point that fails is a row with its error. Ctrl-C returns what is done. Points that an earlier
    sweep finished are reused, unless `resume` is false.
    """
    choices = _choices(model, grid)
    if not hasattr(executor, "get_executor") and any(map(_needs_core_ml, choices)):
        LoadOptions("coreml").resolved("coreml")
    where = (model.fingerprint(), convert.toolchain("coreml"), bool(executor) or host.name())
    keys = [("run", where, sorted(choice.items())) for choice in choices]
    runs = {index: run for index, key in enumerate(keys) if resume and (run := _recall(key))}
    pending = [index for index in range(len(choices)) if index not in runs]

    with tqdm(total=len(choices), initial=len(runs), unit="point", file=sys.stdout) as bar:

        def done(position: int, run: Run) -> None:
            runs[pending[position]] = run
            if not run.error:
                _remember(keys[pending[position]], run)
            bar.update()

        try:
            left = [choices[index] for index in pending]
            _remotely(executor, model, left, done) if executor else _locally(model, left, done)
        except KeyboardInterrupt:
            bar.write(f"Stopped after {len(runs)} of {len(choices)} points: run it again to go on.")
    return Study(runs[index] for index in sorted(runs))


def _choices(model: GPT2, grid: dict[str, Any]) -> list[Choice]:
    if not isinstance(model, GPT2):
        raise GptlabError(f"The model must be a GPT2, not a {type(model).__name__}.")
    axes = {}
    for name, values in grid.items():
        if name not in NAMES:
            raise GptlabError(f"There is nothing called {name!r} to sweep: try {', '.join(NAMES)}.")
        if name in SETTINGS and model._checkpoint:
            raise GptlabError(f"{model}'s weights fix its {name}: sweep a GPT2(...) of that size.")
        is_axis = isinstance(values, Iterable) and not isinstance(values, str)
        listed = itertools.islice(values, MAX_POINTS + 1) if is_axis else [values]
        axes[name] = [value.item() if hasattr(value, "item") else value for value in listed]
    if not 1 <= (count := math.prod(map(len, axes.values()))) <= MAX_POINTS:
        raise GptlabError(f"The grid has {count:,} points: give it 1 to {MAX_POINTS:,}.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _point(model: GPT2, choice: Choice) -> Point:
    model = replace(model, **{name: choice[name] for name in choice if name in SETTINGS})
    options = {name: choice[name] for name in choice if name not in (*SETTINGS, "shape")}
    return Point.of(model, choice.get("shape", Static(min(64, model.n_positions))), options)


def _run(model: GPT2, choice: Choice, checkpoint: dict[str, bytes] | None = None) -> Run:
    """One point, on whichever machine this is. `checkpoint` holds the files of a folder."""

    def unpack(folder: Path) -> None:
        (folder / str(model)).mkdir()
        for name, data in (checkpoint or {}).items():
            (folder / str(model) / name).write_bytes(data)

    try:
        if not (checkpoint and model._checkpoint):
            return _point(model, choice).run()
        entry = cache.fetch(("checkpoint", choice.pop("fingerprint")), unpack)
        copy = replace(model, _checkpoint=Checkpoint(str(entry.folder / str(model))))
        return replace(_point(copy, choice).run(), checkpoint=model._checkpoint.source)
    except GptlabError as error:
        return replace(_failed(model, choice, str(error)), host=host.name())


def _failed(model: GPT2, choice: Choice, error: str) -> Run:
    plain = {k: v if isinstance(v, int | float | None) else str(v) for k, v in choice.items()}
    name = None if choice.keys() & set(SETTINGS) else str(model)
    shape = plain.pop("shape", None)
    return Run(
        name,
        str(shape) if shape else None,
        "measured",
        settings=model.settings | plain,
        error=error,
    )


def _needs_core_ml(choice: Choice) -> bool:
    return choice.get("runtime") == "coreml" or bool(
        choice.get("compute_units") or choice.get("reshape_hint")
    )


def _locally(model: GPT2, choices: list[Choice], done: Done) -> None:
    largest = 0
    for choice in choices:
        with suppress(GptlabError):
            largest = max(largest, _point(model, choice).recipe.working_bytes)
    workers.side_by_side(lambda choice: _run(model, choice), choices, done, largest)


def _remotely(executor: Any, model: GPT2, choices: list[Choice], done: Done) -> None:
    pools, extra, files = {False: executor, True: executor}, {}, None
    if hasattr(executor, "get_executor"):  # a Dask client
        machines = executor.scheduler_info(n_workers=-1)["workers"].values()
        if any(map(_needs_core_ml, choices)) and not any(
            m["resources"].get("coreml") for m in machines
        ):
            raise GptlabError(
                "No worker of the cluster has Core ML: on a Mac, start one with "
                '`dask worker ADDRESS --resources "coreml=1"`.'
            )
        pools[False] = executor.get_executor(pure=False)
        pools[True] = executor.get_executor(pure=False, resources={"coreml": 1})
        if model._checkpoint and not model._checkpoint.revision:  # a folder that only we can see
            extra = {"fingerprint": repr(model.fingerprint())}
            (files,) = executor.scatter([model._checkpoint.contents()], broadcast=True)
    futures = {}
    try:
        for index, choice in enumerate(choices):
            futures[pools[_needs_core_ml(choice)].submit(_run, model, choice | extra, files)] = (
                index
            )
        for future in as_completed(futures):
            index, error = futures[future], future.exception()
            failure = error and _failed(model, choices[index], f"The executor failed: {error!r}")
            done(index, failure or future.result())
    finally:
        for future in futures:
            future.cancel()


def _recall(key: object) -> Run | None:
    with suppress(GptlabError):
        if entry := cache.find(key):
            return Study.load(entry.folder / "run.json").runs[0]
    return None


def _remember(key: object, run: Run) -> None:
    with suppress(GptlabError):  # a cache that cannot be written costs only the resuming
        cache.discard(key)
        cache.fetch(key, lambda folder: Study([run]).save(folder / "run.json"))
