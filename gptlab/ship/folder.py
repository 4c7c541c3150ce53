"""The folder that goes into an app: the package, its tokenizer, a report, a README and code."""

import shutil
import warnings
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from gptlab import files, folders, views, workers
from gptlab.errors import GptlabError
from gptlab.fit import exported
from gptlab.fit.advice import Advice
from gptlab.fit.budget import Budget
from gptlab.fit.check import explain, runs_in
from gptlab.fit.evidence import on_core_ml
from gptlab.fit.judge import DOES_NOT_FIT
from gptlab.fit.subject import Subject
from gptlab.formats import Loader, LoadOptions, Package
from gptlab.keyboard.lexicon import Lexicon
from gptlab.keyboard.suggest import Suggesting
from gptlab.measurement.run import Run
from gptlab.measurement.sharing import figures_of
from gptlab.measurement.study import Study
from gptlab.measurement.trials import measure
from gptlab.models import Model, cards
from gptlab.predict.loaded import Loaded, complete
from gptlab.predict.session import Session
from gptlab.ship import kit, swift, tokenizer
from gptlab.spec import Request
from gptlab.spec.inputs import UNBOUNDED_LENGTH, describe, shapes_at
from gptlab.text import prompts

CODE = "Sources/TextPrediction/Code"
STANDALONE = "Standalone/Predictor.swift"
KOTLIN = "LanguageModel.kt"
CHECKED_TOKENS = 6  # of the prompt that the Swift tries at first load
CHECKED_LOGITS = 16  # of the likeliest tokens, and as many others
SAMPLE = {"prompt": "Once upon a time", "typed": "See you tom"}
SAMPLE_TOKENS = 12
SWIFT_SOURCES = swift.HERE / "TextPrediction"


def export(
    package: Package,
    folder: files.AnyPath,
    overwrite: bool,
    budget: Budget,
    study: Study | None,
    advice: Advice | None = None,
    lexicon: Lexicon | None = None,
    **options: Any,
) -> Path:
    """The package is verified first, unless it comes with the `advice` that verified it.

    The `options` are those of `next_words`.
    """
    folder, runs = files.absolute(folder), runs_in(study)
    request, format = package.request, package.format
    assert request
    request.require_unchanged()
    suggesting = Suggesting.of(lexicon, **options)
    budget.require_usable(format)
    values = _describe(package, request)
    values["lexicon"] = lexicon
    has_search = values["has_tokenizer"] and format.has_swift
    if suggesting != Suggesting.of() and not has_search:  # then an option would do nothing
        what = "Next words are for iOS alone, and need a tokenizer"
        raise GptlabError(f"{what}: leave lexicon=, blocked=, allow_offensive= and start= unset.")
    exporting = workers.progress(f"Exporting {package.path.name}")
    with exporting, folders.writing(folder, exported.RECORD, overwrite) as written:
        values |= _make_room(written, package, values["has_kotlin"])
        draft = written.draft
        package.save(draft)
        if values["has_tokenizer"]:
            values |= tokenizer.write(request.language_model, format, draft)
        elif request.model.checkpoint:
            what = f"{request.model} has no tokenizer, so the folder takes ids and no text"
            warnings.warn(f"{what}: save one in {request.model.checkpoint.source}.", stacklevel=3)
        if has_search:
            vocabulary = values["vocabulary"]
            values["lead"] = vocabulary.lead(suggesting.start)
            language = lexicon.language if lexicon else None
            tokenizer.write_search(vocabulary, suggesting, language, draft)
        checked = [] if advice else [_verified(package)]
        runs += on_core_ml(checked)
        subject = Subject.of(package)
        subject = replace(subject, tokenizer=values.get("tokenizer", subject.tokenizer))
        budget = exported.remembered(budget, written.earlier)
        record = exported.record_of(package.path.name, subject, runs, budget, written.earlier)
        subject, budget = record.applied_to(subject, budget)
        values["verdict"] = verdict = explain(subject, [], budget)
        values["sample"] = values["has_tokenizer"] and _ask(package, _sample, suggesting)
        if format.has_swift and request.is_language_model:
            _write_swift(package, draft, values)
        if values["has_kotlin"]:
            _write_kotlin(package, draft, values)
        swift.render(f"{format.name}/README.md.j2", draft / values["readme"], **values)
        readings = [run for run in record.runs if run.source == "reported"]
        shown = advice or Study([*map(figures_of, checked), *readings])
        opening = package.path.stem, verdict, values["sample"]
        views.advice.write_exported(draft / "report.html", *opening, shown)
        written.fields = record.fields()
    if verdict.verdict == DOES_NOT_FIT:
        warnings.warn(f"{verdict} The folder was written all the same.", stacklevel=3)
    return folder


def _make_room(written: folders.Output, package: Package, has_kotlin: bool) -> dict[str, Any]:
    """Refuse before any work if a file is in the way. A README or a manifest is gone around."""
    readme, manifest = (
        name.replace(".", ".gptlab.") if written.is_the_users(name) else name
        for name in ("README.md", "Package.swift")
    )
    names = [readme, package.path.name, "report.html"]
    if package.format.has_swift and package.layout.tokens:
        code = [f"{CODE}/{file.name}" for file in SWIFT_SOURCES.iterdir()]
        tokenizer_files = ("tokenizer.json", "tokenizer_config.json")
        names += [manifest, "Predictor.swift", STANDALONE, *code]
        names += [f"{exported.FOR_SWIFT}/{name}" for name in tokenizer_files]
    if has_kotlin:
        names += [KOTLIN, "tokenizer.json"]
    written.require_room(names)
    is_switched_on = exported.uses_swift_transformers(written.folder / manifest)
    return {"readme": readme, "manifest": manifest, "uses_swift_transformers": is_switched_on}


def _verified(package: Package) -> Run:
    (run,) = measure(package).runs
    if run.error:
        name = package.path.name
        raise GptlabError(f"{name} failed its check, so it is not exported. {run.error}")
    return run


def _describe(package: Package, request: Request) -> dict[str, Any]:
    """What the templates need."""
    target, inputs = request.options.target, package.layout.inputs
    checkpoint = request.model.checkpoint
    longest = request.length if request.shape else UNBOUNDED_LENGTH
    has_tokenizer = bool(checkpoint and checkpoint.has_tokenizer())
    return {
        "origin": checkpoint and cards.origin(checkpoint),
        "lead": [0],
        "path": package.path,
        "size": files.megabytes(files.size_of(package.path)),
        "options": request.options,
        "inputs": describe(inputs),
        "request": request,
        "example_shapes": shapes_at(inputs, longest),
        "longest": longest,
        "library_version": version(package.format.library).partition("+")[0],
        "ios": target and int(target.removeprefix("iOS")),
        "has_random_weights": request.has_random_weights,
        "has_tokenizer": has_tokenizer,
        "has_kotlin": package.format.has_kotlin and has_tokenizer and request.options.kv_cache,
    }


def _write_swift(package: Package, draft: Path, values: dict[str, Any]) -> None:
    values["layout"] = swift.package_layout(package.layout)
    values["answer"] = _ask(package, _recorded_answer)
    values["digest"] = folders.digest(package.path)[:16]
    swift.render("Package.swift.j2", draft / values["manifest"], **values)
    longest_call = Run("measured", package.request, length=values["longest"])
    values["reading"] = kit.reading_label(longest_call, values["verdict"].compute_units)
    swift.render("Predictor.swift.j2", draft / "Predictor.swift", **values)
    swift.write_nonisolated(draft / "Predictor.swift", draft / STANDALONE)
    shutil.copytree(SWIFT_SOURCES, draft / CODE, copy_function=shutil.copyfile)
    swift.render("ExportedText.swift.j2", draft / CODE / "ExportedText.swift", **values)


def _write_kotlin(package: Package, draft: Path, values: dict[str, Any]) -> None:
    vocabulary = values["vocabulary"]
    tokens = vocabulary.tokenizer
    added = tokens.added_tokens_decoder.values()
    digests = [folders.digest(path)[:16] for path in (package.path, draft / "tokenizer.json")]
    swift.render(
        f"{KOTLIN}.j2",
        draft / KOTLIN,
        digest="".join(digests),
        start_text=tokens.decode(vocabulary.start_tokens),
        end_texts=[prompts.continuation(tokens, [end], [end]) for end in values["end_tokens"]],
        control_texts=[token.content for token in added if token.special],
        **values,
    )


def _ask(package: Package, function: Any, *arguments: Any) -> Any:
    """Have a worker call `function` with the package's model and its loader."""
    assert package.request
    with package.loader(LoadOptions()).prepared() as loader:
        model = package.request.model
        return workers.call(package.format.worker, function, model, loader, *arguments)


def _sample(model: Model, loader: Loader, suggesting: Suggesting) -> dict[str, Any] | None:
    """What the package writes and suggests, if it has room for the prompt and is not slow."""
    if loader.kind.is_slow:
        return None
    loaded = Loaded(loader)
    room = loader.layout.length() - len(prompts.encode(SAMPLE["prompt"], model.tokenizer())) + 1
    if room < 1:
        return None
    continuation = complete(model, loaded, SAMPLE["prompt"], min(room, SAMPLE_TOKENS))
    offered = suggesting.next_words(model, loaded, SAMPLE["typed"])
    return SAMPLE | {"continuation": continuation, "words": offered}


def _recorded_answer(model: Model, loader: Loader) -> dict[str, list[Any]]:
    """The fields of Swift's `RecordedAnswer`."""
    ids = prompts.sample(model, min(CHECKED_TOKENS, loader.layout.length()))
    logits = Session(loader.load(), loader.layout).logits(ids, len(ids) - 1)[-1].astype(float)
    ranked = np.argsort(-logits)
    tokens = np.union1d(ranked[:CHECKED_LOGITS], ranked[:: len(ranked) // CHECKED_LOGITS + 1])
    return {"ids": ids, "tokens": tokens.tolist(), "logits": logits[tokens].round(4).tolist()}
