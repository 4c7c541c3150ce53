"""`measure` and `compare`. A `Trial` converts, measures and verifies one request."""

import math
import platform
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from gptlab import cache, files, folders, workers
from gptlab.errors import GptlabError, positive_number, whole_number
from gptlab.formats import (
    FORMAT_OF_RUNTIME,
    LOAD_OPTIONS,
    Loader,
    LoadOptions,
    Package,
    format_of,
    make_request,
    open_package,
)
from gptlab.measurement import host, probe
from gptlab.measurement.identity import Label, label_of
from gptlab.measurement.run import Run, figures
from gptlab.measurement.study import Study, read_file, write_file
from gptlab.models import Model, Settings, require_model
from gptlab.predict import convert
from gptlab.spec import Module, Request, Shape, shapes_at
from gptlab.text import prompts

Done = Callable[[int, Run], None]  # is told a trial's index and its run
Runner = Callable[[Sequence["Trial"], Done], None]

_accelerators = threading.Lock()  # Core ML runs share one GPU and one Neural Engine


@dataclass(frozen=True)
class MeasureOptions:
    load: LoadOptions
    length: int | None = None
    limit_mb: float | None = None
    prompt: prompts.Prompt | None = None
    times_prompt: bool = False  # whether to time the first word too, which can be slow

    def __post_init__(self) -> None:
        if self.length is not None:
            object.__setattr__(self, "length", whole_number("length", self.length))
        if self.limit_mb is not None:
            object.__setattr__(self, "limit_mb", positive_number("limit_mb", self.limit_mb))

    def require_readable_prompt(self, model: Model | Module | None, vocab_size: int | None) -> None:
        """Check a prompt of ids now, or a bad one would look like a fault in the package."""
        checkpoint = model.checkpoint if model and isinstance(self.prompt, str) else None
        if self.prompt is not None and not (checkpoint and checkpoint.has_tokenizer()):
            prompts.encode(self.prompt, vocab_size=vocab_size or 2**31)

    @property
    def settings(self) -> Settings:
        chosen = asdict(self.load) | {"limit_mb": self.limit_mb}
        del chosen["runtime"]  # which has a column of its own
        return {name: value for name, value in chosen.items() if value is not None}


@dataclass(frozen=True)
class Trial:
    request: Request
    measuring: MeasureOptions

    @classmethod
    def of(cls, model: Model, shape: Shape, **options: Any) -> "Trial":
        """Split the options into those of `convert` and those of `measure`, and check them."""
        require_model(model)
        load = LoadOptions(**{name: options.pop(name) for name in LOAD_OPTIONS if name in options})
        others = {name: options.pop(name, None) for name in ("length", "limit_mb", "prompt")}
        measuring = MeasureOptions(load, **others)
        if load.runtime in FORMAT_OF_RUNTIME:
            options.setdefault("format", FORMAT_OF_RUNTIME[load.runtime].name)
        request = make_request(model.current(), shape, **options)
        if measuring.length:
            shape.fit(measuring.length)
        measuring.require_readable_prompt(model, model.vocab_size)
        return cls(request, measuring)

    @property
    def working_bytes(self) -> int:
        """A generous estimate of what one worker needs to convert the package, or to verify it."""
        model = self.request.language_model
        length = self.measuring.length or self.request.length
        activations = 12 * length * (model.vocab_size + model.decoder.n_head * length)
        verifying = convert.LIBRARY_BYTES + 8 * model.parameters + activations
        return max(verifying, convert.converting_bytes(self.request))

    def require_feasible(self) -> None:
        """Refuse what this machine cannot do. Otherwise, begin the workers' slow imports."""
        convert.require_feasible(self.request, self.working_bytes)
        warm_up(format_of(self.request).runtime_for(self.measuring.load).name)

    def run(self) -> Run:
        """A failure on the way becomes the run's `error`."""
        try:
            self.require_feasible()
            workers.stage(f"Converting {self.request.shape}")
            return measure_package(convert.build(self.request), self.request.model, self.measuring)
        except GptlabError as error:
            return replace(
                self.failed(str(error), "It could not be converted or measured."), host=host.name()
            )

    def failed(self, error: str, failure: str) -> Run:
        label = Label(settings=self.measuring.settings)
        return Run("measured", self.request, label, error=error, failure=failure)


def run_here(trials: Sequence[Trial], done: Done) -> None:
    """The largest trials go first, so that no core is left to finish one alone."""
    sizes = [trial.working_bytes for trial in trials]
    order = sorted(range(len(trials)), key=lambda index: -sizes[index])
    largest = max((size for size in sizes if size <= workers.memory()), default=0)
    ordered = [trials[index] for index in order]
    workers.side_by_side(Trial.run, ordered, lambda place, run: done(order[place], run), largest)


def run_trials(
    trials: Sequence[Trial],
    done: Done = lambda index, run: None,
    *,
    runner: Runner = run_here,
    remember: bool = False,
    recall: bool = False,
) -> list[Run]:
    """Call `done` as each trial ends. `remember` caches its run, and `recall` reuses one."""
    runs: dict[int, Run] = {}
    machine = (platform.node(), host.name()) if runner is run_here else None

    def key(trial: Trial) -> object:
        request = trial.request
        asked = request.model.fingerprint(), request.shape, request.options, trial.measuring
        return asked, machine, cache.code_version()

    for index, trial in enumerate(trials):
        if recall and (run := _recall(key(trial))):
            runs[index] = run
            done(index, run)
    pending = [index for index in range(len(trials)) if index not in runs]

    def finish(place: int, run: Run) -> None:
        index = pending[place]
        runs[index] = run
        done(index, run)
        if remember and not run.error:  # a failure is tried again
            _remember(key(trials[index]), run)

    runner([trials[index] for index in pending], finish)
    return [runs[index] for index in range(len(trials))]


def _recall(identity: object) -> Run | None:
    with suppress(GptlabError):  # a damaged run is made again
        if entry := cache.find(identity):
            return read_file(entry.folder / "run.json").runs[0]
    return None


def _remember(identity: object, run: Run) -> None:
    with suppress(GptlabError):  # a cache that cannot be written costs only time
        cache.discard(identity)
        cache.fetch(identity, lambda folder: write_file(folder / "run.json", [run], {}))


def warm_up(runtime: str) -> None:
    format = FORMAT_OF_RUNTIME[runtime]
    kind = format.runtime_for(LoadOptions(runtime))
    workers.warm_up(format.worker, probe.probing(kind.worker))


def measure_package(
    package: Package, model: Model | Module | None, measuring: MeasureOptions
) -> Run:
    """Watch a fresh process load and call the package. Then verify it in another, and plan it."""
    loader = package.loader(measuring.load)
    layout, kind = loader.layout, loader.kind
    length = layout.length(measuring.length)
    shapes = shapes_at(layout.functions[layout.function_for(length)], length)
    workers.require_room(8 * sum(map(math.prod, shapes.values())), f"An input of length {length:,}")
    warm_up(kind.name)
    with _accelerators if kind.is_native else nullcontext():
        workers.stage(f"Measuring {layout.shape or 'unbounded'}")
        with loader.prepared() as ready:  # compile once: Core ML caches every copy
            curve, found = probe.record(ready, length, measuring.limit_mb)
            workers.stage(f"Verifying {layout.shape or 'unbounded'}")
            if "error" not in found:
                is_users_code = isinstance(model, Module)  # which may leave anything behind
                found = _ask("verifying", _verify, ready, model, measuring, fresh=is_users_code)
                if kind.is_native:  # only the probe's first load was cold
                    found["load_ms"] = next(phase.ms[-1] for phase in curve if phase.name == "load")
    run = Run(
        "measured",
        package.request and package.request.without_module_data(),
        replace(label_of(package, layout), settings=measuring.settings),
        runtime=kind.name,
        length=length,
        host=host.name(),
        versions=host.versions(),
        package_bytes=files.size_of(package.path),
        path=None if package.entry else str(package.path),
        digest=None if package.entry else folders.digest(package.path),
        curve=curve,
    )
    planned = _ask("planning", _plan, loader, length)
    return replace(run, **figures(curve) | planned | found)


def _ask(doing: str, function: Any, loader: Loader, *arguments: Any, **how: Any) -> dict[str, Any]:
    """Call `function` in a worker, for some of a run's fields. A failure becomes its `error`."""
    try:
        return workers.call(loader.package.format.worker, function, loader, *arguments, **how)
    except workers.WorkerError as error:
        return {"error": f"While {doing}: {error}", "failure": f"It failed while {doing}."}


def _verify(ready: Loader, model: Model | Module | None, how: MeasureOptions) -> dict[str, Any]:
    from gptlab.measurement.verify import verify  # torch stays out of the kernel

    return verify(ready, model, ready.layout.length(how.length), how.prompt, how.times_prompt)


def _plan(loader: Loader, length: int) -> dict[str, Any]:
    """A package that cannot be planned can still be measured."""
    most = loader.package.need(loader.options.function)
    try:
        need = loader.package.plan(length, loader.options.function).need
    except GptlabError as refusal:
        return {"need": most, "plan_note": str(refusal)}
    return {
        "need": most,
        "planned_weights": need.weights,
        "planned_expanded": need.expanded_weights,
        "planned_activations": need.working,
    }


@workers.progress("Measuring")
def measure(
    package: files.AnyPath,
    runtime: str = "auto",
    length: int | None = None,
    limit_mb: float | None = None,
    *,
    function: str | None = None,
    compute_units: str | None = None,
    reshape_hint: str | None = None,
    prompt: prompts.Prompt | None = None,
    model: Any = None,
) -> Study:
    """Measure one package in a fresh process, and verify it against `model`.

    A package that `convert` returned knows its own model.
    """
    load = LoadOptions(runtime, function, compute_units, reshape_hint)
    measuring = MeasureOptions(load, length, limit_mb, prompt)
    opened = open_package(package)
    if model is None and opened.entry and opened.request:
        opened.request.require_unchanged()
        model = opened.request.model
    elif model is not None and not isinstance(model, Model):
        if opened.layout.vocab_size and hasattr(model, "generate"):
            require_model(model, "model=")  # this refuses a model straight from transformers
        model = Module.of(model, opened.layout.only(function).inputs)
    measuring.require_readable_prompt(model, opened.layout.vocab_size)
    return Study([measure_package(opened, model, measuring)])


@workers.progress("Comparing")
def compare(model: Model, shapes: Iterable[Shape], **options: Any) -> Study:
    """Convert, measure and verify `model` with each shape."""
    return Study(run_trials(feasible_trials(model, shapes, options)))


def feasible_trials(model: Model, shapes: Iterable[Shape], options: dict[str, Any]) -> list[Trial]:
    """A trial for each shape. If any of them cannot run, this refuses before one starts."""
    listed = list(shapes) if isinstance(shapes, Iterable) else [shapes]
    trials = [Trial.of(model, shape, **options) for shape in listed]
    for trial in trials:
        trial.require_feasible()
    return trials
