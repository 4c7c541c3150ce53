"""What the explorer knows and does, apart from how it is drawn."""

import os
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import structs

from gptlab import files
from gptlab.device.readings.runs import SHEET_SUFFIXES, read_readings
from gptlab.errors import GptlabError
from gptlab.fit import Change, Subject, Verdict, explain
from gptlab.fit.advice import advise
from gptlab.formats import estimate_request
from gptlab.measurement import trials
from gptlab.measurement.identity import Identity, Label
from gptlab.measurement.run import Run
from gptlab.models import Model, require_model
from gptlab.spec import Shape
from gptlab.text import prompts
from gptlab.ui.explorer import own
from gptlab.ui.explorer.background import Background
from gptlab.ui.explorer.fields import IDS
from gptlab.ui.explorer.form import Form
from gptlab.ui.explorer.kept import Kept
from gptlab.ui.explorer.presets import DISTILGPT2

STAGES = 3  # A run is converted, measured and verified.
CANDIDATES = 5  # Advice usually tries this many packages.


@dataclass
class Actions:
    form: Form
    kept: Kept
    background: Background
    chosen: int | None = None  # the number of the run that was last made or picked

    def __post_init__(self) -> None:
        self.posts_readings = read_readings(files.DATA / "post_readings.csv").runs

    # What is known.

    def matching(self) -> list[Run]:
        """The runs of the package that the form describes."""
        if path := self.form.package:
            return [run for run in self.kept.runs if run.path == path]
        package = Identity.of(self.form.request, Label(), None)
        made = (run for run in self.kept.runs if run.request and not run.path)
        return [run for run in made if not package.differences(run.identity)]

    def evidence(self, *packages: Identity) -> list[Run]:
        """The kept runs, and the bundled iPhone readings that match them or `packages`."""
        known = [*packages, *(run.identity for run in self.kept.runs if run.request)]
        posts = [
            reading
            for reading in self.posts_readings
            if any(not reading.identity.differences(package) for package in known)
        ]
        return [*self.kept.runs, *posts]

    def verdict(self, matching: list[Run]) -> Verdict:
        """The verdict is from an estimate until there is a run, and then from the file's plan."""
        form = self.form
        if planned := [run for run in matching if run.need]:
            subject = Subject.of(planned[-1])
        elif form.package:
            raise GptlabError("Press Run to load this package.")
        else:
            subject = Subject.of(estimate_request(form.request)).with_tokenizer_of(form.base)
        form.budget.require_usable(subject.format)
        others = [subject.identity] if subject.request else []
        return explain(subject, self.evidence(*others), form.budget)

    # What sets the controls.

    def show(self, run: Run) -> None:
        form = self.form
        self.chosen = run.number
        if run.path:
            form.choose_package(run.path, run.runtime)
        elif run.request and run.request.is_language_model:
            form.start_from(run.resized_from or run.request.language_model)
            form.adopt(run.request)
        if run.prompt:
            form.fill({"text" if form.takes_text else "ids": run.prompt})

    def apply(self, change: Change, to: Verdict) -> None:
        """Set the controls to a change. For a trained model, a smaller vocabulary needs a trim."""
        form, request = self.form, change.request
        current = to.subject.request
        if request and current and request.has_random_weights and current.model.checkpoint:
            work = partial(self._trim, current.language_model, change, form.edits)
            self.background.start(work, stages=2)
            return
        if request and request != current:
            if form.package:
                form.start_from(request.language_model)
            form.adopt(request)
        form.fill({"compute_units": change.budget.compute_units})

    def _trim(self, trained: Model, change: Change, edits: int) -> str:
        form, request = self.form, change.request
        assert request
        source = form["corpus"].strip()
        text = files.absolute(source) if source else prompts.passage()
        model = own.trimmed(self.reread(trained), text, request.language_model.vocab_size)
        if form.edits != edits:
            return f"Wrote {model.title}, but the controls have changed since. Add it to use it."
        form.start_from(model)
        form.adopt(structs.replace(request, model=model))
        form.fill({"compute_units": change.budget.compute_units})
        done = (
            f"The trimmed model is in the new folder {model.title}. "
            "Rarer words now take several tokens, and are predicted less well."
        )
        if source:
            return f"Kept your text's tokens. {done}"
        return (
            f"Kept the commonest tokens. {done} To keep your own words, set Your text under More."
        )

    # What takes time.

    def run(self, shapes: Any = None, model: Any = None) -> Future[bool]:
        """A `model` is run with no options, whatever the form says."""
        form = self.form
        if form.package and not (shapes or model):
            return self.add(form.package)
        listed = [form.shape] if shapes is None else list(shapes)
        if model:
            require_model(model)
            job = partial(self._run, model, listed, {"prompt": IDS}, None)
        else:
            job = self._forms_run(listed)
        return self.background.start(job, STAGES * len(listed))

    def run_trained(self) -> None:
        self.form.start_from(DISTILGPT2)
        self.run()

    def _forms_run(self, shapes: Sequence[Shape]) -> partial[str]:
        form = self.form
        options = form.options | {"runtime": form["runtime"], "prompt": form.prompt}
        base = form.base if form.is_resized else None
        return partial(self._run, form.model, shapes, options, base)

    def _run(
        self, model: Model, shapes: Sequence[Shape], options: dict[str, Any], base: Any
    ) -> str:
        finished: dict[int, Run] = {}
        added: list[Run] = []

        def done(index: int, run: Run) -> None:
            finished[index] = replace(run, prompt=options["prompt"], resized_from=base)
            while len(added) in finished:  # They are listed in the order that was asked for.
                added.append(self.kept.add(finished[len(added)]))
                self.chosen = added[0].number
                if not self.form.edits:  # the user has set no control, so nothing is lost
                    self.show(added[0])
                self.background.changed()

        trials.run_trials(trials.feasible_trials(self.reread(model), shapes, options), done)
        if failure := next((run.error for run in added if run.error), None):
            raise GptlabError(failure)
        return "Done."

    def reread(self, model: Model) -> Model:
        """Read the checkpoint again: a preset only names it, and a folder may have changed."""
        if not model.checkpoint:
            return model
        now, has_tokenizer = own.fetch(model.checkpoint.source)
        if model.checkpoint.folder and now != model and self.form.base == model:
            self.form.start_from(now, has_tokenizer)
        return now

    def suggest(self) -> Future[bool]:
        """Set the controls to the best package for their budget and length, and run it."""
        form = self.form
        edits = form.edits
        model, budget, length = form.model, form.budget, form.shape.longest
        options: dict[str, Any] = {"target": form["target"] or None, "format": form.format.name}
        options |= {"app_mb": budget.own_app_mb, "compute_units": budget.compute_units}

        def work() -> str:
            assert budget.asked
            advice = advise(self.reread(model), budget.asked, length, **options)
            if form.edits != edits:
                return "The controls have changed since: press Suggest again."
            if not advice.choice:
                return "No package fits: try a larger budget, a shorter length or a smaller model."
            form.adopt(advice.choice.request)
            self._forms_run([form.shape])()
            reason = advice.reason(advice.choice)
            return f"The controls now have the best package: {advice.choice}. {reason}"

        return self.background.start(work, STAGES * CANDIDATES)

    def add(self, source: files.AnyPath) -> Future[bool]:
        """Take in a hub name, or all that is at a path."""
        path = files.absolute(source)
        found = list(own.found_in(path)) if path.exists() else []
        if path.exists() and not found and path.suffix != ".json":
            raise GptlabError(
                f"{path.name} is not a checkpoint, a package or a sheet: "
                f"add a folder with config.json, or a file that ends in {', '.join(own.SUFFIXES)}."
            )
        # A package is checked against its checkpoint, so that goes first.
        found.sort(key=lambda item: item.suffix.lower() in own.SUFFIXES)
        sources = [str(item) for item in found] or [os.fspath(source)]
        return self.background.start(lambda: " ".join(map(self._add, sources)), 2 * len(sources))

    def _add(self, source: str) -> str:
        form, path = self.form, files.absolute(source)
        if path.suffix.lower() in SHEET_SUFFIXES:
            readings = [replace(run, sheet=path.name) for run in read_readings(path).runs]
            earlier = [run for run in self.kept.runs if run.sheet == path.name]
            self.kept.remove(earlier)
            self.kept.add_all(readings)
            undo = (
                " They replace those from a file of the same name. Undo brings those back."
                if earlier
                else ""
            )
            return f"Added the readings in {path.name}.{undo}"
        if path.suffix.lower() not in own.PACKAGES:
            fetched = own.fetch(source)
            before = form.labels
            form.start_from(*fetched)
            return f"Added {form.base.title}. {form.news_since(before)}"
        prompt = form["text"] if form.takes_text else form["ids"]
        run = own.measured(path, form.model, prompt or None, form["ids"] or None)
        self.show(self.kept.add(run))
        self.background.changed()
        return f"Ran {path.name}. {run.error or run.remark or ''}"
