"""The folder that goes into an app: the package, its tokenizer, a report, a README and code."""

import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gptlab import files, folders, workers
from gptlab.errors import GptlabError
from gptlab.fit import Budget, Subject, explain, exported, on_core_ml
from gptlab.fit.advice import Advice
from gptlab.fit.judge import DOES_NOT_FIT
from gptlab.formats import Loader, LoadOptions, Package
from gptlab.formats.coreml.format import OLDEST_MACOS
from gptlab.keyboard.suggest import Suggesting
from gptlab.measurement.run import Run
from gptlab.measurement.sharing import figures_of
from gptlab.measurement.study import Study
from gptlab.measurement.trials import measure
from gptlab.models import Model
from gptlab.predict.loaded import Loaded, complete
from gptlab.predict.session import Session
from gptlab.ship import kit, swift
from gptlab.ship.contents import Contents, Sample
from gptlab.ship.tokenizer import ShippedTokenizer, write_tokenizer
from gptlab.spec import Request
from gptlab.text import prompts

T = TypeVar("T")

CODE = "Sources/TextPrediction/Code"
STANDALONE = "Standalone/Predictor.swift"
KOTLIN = "LanguageModel.kt"
SWIFT_SOURCES = swift.HERE / "TextPrediction"
CHECKED_TOKENS = 6  # in the prompt with which the app checks the package at its first load
CHECKED_LOGITS = 16  # it checks this many of the top logits, and as many spread over the rest
SAMPLE_PROMPT = "Once upon a time"
SAMPLE_TYPED = "See you tom"
SAMPLE_TOKENS = 12


@dataclass(frozen=True)
class Export:
    package: Package
    budget: Budget
    suggesting: Suggesting
    runs: list[Run]  # the measurements and readings that the verdict may use
    advice: Advice | None = None  # if that chose the package, it has been verified already

    def write(self, folder: files.AnyPath, overwrite: bool) -> Path:
        folder = files.absolute(folder)
        self.request.require_unchanged()
        self.budget.require_usable(self.package.format)
        has_next_words = self.has_tokenizer and self.package.format.has_swift
        if self.suggesting != Suggesting.of() and not has_next_words:
            raise GptlabError(
                "Next-word suggestions need a Core ML package and a tokenizer: "
                "leave lexicon=, blocked=, allow_offensive= and start= unset."
            )
        progress = workers.progress(f"Exporting {self.package.path.name}")
        with progress, folders.writing(folder, exported.RECORD, overwrite) as output:
            verdict = self._fill(output).verdict
        if verdict.verdict == DOES_NOT_FIT:
            warnings.warn(f"{verdict} The folder was written anyway.", stacklevel=3)
        return folder

    @property
    def request(self) -> Request:
        assert self.package.request
        return self.package.request

    @property
    def has_tokenizer(self) -> bool:
        checkpoint = self.request.model.checkpoint
        return bool(checkpoint and checkpoint.has_tokenizer())

    @property
    def has_swift(self) -> bool:
        return self.package.format.has_swift and self.request.is_language_model

    @property
    def has_kotlin(self) -> bool:
        has_cache = self.request.options.kv_cache
        return self.package.format.has_kotlin and self.has_tokenizer and has_cache

    def _fill(self, output: folders.Output) -> Contents:
        from gptlab.ui.pages.advice import write_exported

        package, draft = self.package, output.draft
        readme = "README.gptlab.md" if output.is_the_users("README.md") else "README.md"
        manifest = (
            "Package.gptlab.swift" if output.is_the_users("Package.swift") else "Package.swift"
        )
        output.require_room([readme, *self._other_files(manifest)])  # before any slow work
        package.save(draft)
        tokenizer = self._write_tokenizer(draft)
        verified = [] if self.advice else [self._verify()]

        subject = Subject.of(package)
        subject = replace(subject, tokenizer=tokenizer.kind or subject.tokenizer)
        budget = exported.remembered(self.budget, output.earlier)
        runs = self.runs + on_core_ml(verified)
        record = exported.record_of(package.path.name, subject, runs, budget, output.earlier)
        output.fields = record.fields()
        subject, budget = record.applied_to(subject, budget)
        verdict = explain(subject, [], budget)  # the subject now has the record's runs

        sample = self._in_worker(_sample, self.suggesting) if self.has_tokenizer else None
        contents = Contents(
            package,
            self.request,
            verdict,
            tokenizer,
            self.suggesting,
            sample,
            self.has_kotlin,
            readme,
            manifest,
        )
        if self.has_swift:
            self._write_swift(contents, output)
        if self.has_kotlin:
            digests = [
                folders.digest(path)[:16] for path in (package.path, draft / "tokenizer.json")
            ]
            contents.render(f"{KOTLIN}.j2", draft / KOTLIN, digest="".join(digests))
        own_values = package.format.readme_values(self.request)
        contents.render(f"{package.format.name}/README.md.j2", draft / readme, **own_values)
        readings = [run for run in record.runs if run.source == "reported"]
        evidence = self.advice or Study([*map(figures_of, verified), *readings])
        write_exported(draft / "report.html", package.path.stem, verdict, sample, evidence)
        return contents

    def _other_files(self, manifest: str) -> list[str]:
        """The files to be written, besides the README, that could clash with the user's own."""
        names = [self.package.path.name, "report.html"]
        if self.has_swift:
            names += [manifest, "Predictor.swift", STANDALONE]
            names += [f"{CODE}/{file.name}" for file in SWIFT_SOURCES.iterdir()]
            names += [
                f"{exported.FOR_SWIFT}/tokenizer.json",
                f"{exported.FOR_SWIFT}/tokenizer_config.json",
            ]
        if self.has_kotlin:
            names += [KOTLIN, "tokenizer.json"]
        return names

    def _write_tokenizer(self, draft: Path) -> ShippedTokenizer:
        model = self.request.model
        if self.has_tokenizer:
            return write_tokenizer(
                self.request.language_model, self.package.format, self.suggesting, draft
            )
        if model.checkpoint:
            warnings.warn(
                f"{model} has no tokenizer, so the folder takes token ids and not text. "
                f"For text, save a tokenizer in {model.checkpoint.source}.",
                stacklevel=5,
            )
        return ShippedTokenizer()

    def _verify(self) -> Run:
        (run,) = measure(self.package).runs
        if run.error:
            raise GptlabError(
                f"{self.package.path.name} failed its check, so it is not exported. {run.error}"
            )
        return run

    def _write_swift(self, contents: Contents, output: folders.Output) -> None:
        package, draft = self.package, output.draft
        ios = self.request.options.ios
        units = str(contents.verdict.compute_units)
        contents.render(
            "Package.swift.j2",
            draft / contents.manifest,
            macos=OLDEST_MACOS[ios],
            runs_on_ios_15=ios == 15,
            uses_swift_transformers=exported.uses_swift_transformers(
                output.folder / contents.manifest
            ),
        )
        # This is no measurement. It only supplies the cells that label a reading from a phone.
        longest_call = Run("measured", self.request, length=contents.longest)
        contents.render(
            "Predictor.swift.j2",
            draft / "Predictor.swift",
            layout=swift.package_layout(package.layout),
            answer=self._in_worker(_recorded_answer),
            digest=folders.digest(package.path)[:16],
            compute_units=swift.COMPUTE_UNITS[units],
            needs_ios_16=units == "CPU_AND_NE" and ios == 15,
            reading=kit.reading_label(longest_call, units),
        )
        swift.write_nonisolated(draft / "Predictor.swift", draft / STANDALONE)
        shutil.copytree(SWIFT_SOURCES, draft / CODE, copy_function=shutil.copyfile)
        contents.render("ExportedText.swift.j2", draft / CODE / "ExportedText.swift")

    def _in_worker(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` with the package's model and its loader, outside this process."""
        with self.package.loader(LoadOptions()).prepared() as loader:
            worker = self.package.format.worker
            return workers.call(worker, function, self.request.model, loader, *arguments)


def _sample(model: Model, loader: Loader, suggesting: Suggesting) -> Sample | None:
    """There is none if the prompt is too long for the package, or if its runtime is slow."""
    room = loader.layout.length() - len(prompts.encode(SAMPLE_PROMPT, model.tokenizer())) + 1
    if room < 1 or loader.kind.is_slow:
        return None
    loaded = Loaded(loader)
    continuation = complete(model, loaded, SAMPLE_PROMPT, min(room, SAMPLE_TOKENS))
    words = suggesting.next_words(model, loaded, SAMPLE_TYPED)
    return Sample(SAMPLE_PROMPT, continuation, SAMPLE_TYPED, words)


def _recorded_answer(model: Model, loader: Loader) -> dict[str, list[Any]]:
    """The fields of Swift's `RecordedAnswer`, which the package must repeat on the phone."""
    ids = prompts.sample(model, min(CHECKED_TOKENS, loader.layout.length()))
    logits = Session(loader.load(), loader.layout).logits(ids, len(ids) - 1)[-1].astype(float)
    ranked = np.argsort(-logits)
    tokens = np.union1d(ranked[:CHECKED_LOGITS], ranked[:: len(ranked) // CHECKED_LOGITS + 1])
    return {"ids": ids, "tokens": tokens.tolist(), "logits": logits[tokens].round(4).tolist()}
