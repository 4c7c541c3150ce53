"""What an exported folder records for `check`. This is a file format: new fields need defaults."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from gptlab import files, folders
from gptlab.errors import GptlabError, refusing, require_choice
from gptlab.fit.budget import Budget
from gptlab.fit.classes import PROCESSORS, processor_for
from gptlab.fit.evidence import Evidence
from gptlab.fit.judge import judge
from gptlab.fit.subject import TOKENIZERS, Subject
from gptlab.formats import FORMATS, open_package
from gptlab.measurement.identity import Label, from_cell, is_misspelt
from gptlab.measurement.run import Run
from gptlab.measurement.sharing import figures_of
from gptlab.spec import stamps

RECORD = "gptlab.json"
FOR_SWIFT = "Sources/TextPrediction/Tokenizer"
LEXICON = f"{FOR_SWIFT}/lexicon.safetensors"
SUFFIXES = [format.suffix for format in FORMATS.values()]
EDITABLE = (".md", ".html", ".swift", ".kt")  # the user may change these after the export
NO_PLAN: dict[str, Any] = {"planned_weights": None, "planned_activations": None}
OTHER = "other"  # replaces free text from a sheet of readings


class Exported(msgspec.Struct):
    package: str  # its name in the folder
    tokenizer: str | None = None
    compute_units: str | None = None  # that its Swift uses
    lexicon_bytes: Annotated[int, msgspec.Meta(ge=0)] = 0
    runs: list[Run] = []  # the measurements and readings that the verdict rested on
    budget: float | str | None = None
    app_mb: float | None = None  # None if it is the budget's default

    def fields(self) -> dict[str, Any]:
        """As the file has them, with only the peak of each phase."""
        return msgspec.structs.asdict(self) | {"runs": list(map(_peaks_only, self.runs))}

    def applied_to(self, subject: Subject, budget: Budget) -> tuple[Subject, Budget]:
        """Add what the folder brings, where the caller has not said otherwise."""
        units, used = budget.compute_units, self.compute_units or "ALL"
        is_exported = units in (None, used)  # for other processors, its Swift must be written again
        if subject.recipe and not units:
            units = None if used == processor_for(subject.recipe, None) else used
        lexicon_bytes = budget.lexicon_bytes or self.lexicon_bytes
        tokenizer = self.tokenizer or subject.tokenizer
        return (
            replace(subject, tokenizer=tokenizer, is_exported=is_exported, runs=tuple(self.runs)),
            replace(budget, compute_units=units, lexicon_bytes=lexicon_bytes),
        )


def read(folder: Path) -> Exported | None:
    """The record of an exported folder, or `None` if `folder` is a package itself."""
    if folder.suffix in SUFFIXES or not folder.is_dir() or (folder / "Manifest.json").exists():
        return None
    if not (folder / RECORD).exists():
        return _unrecorded(folder)
    text = files.read_text(folder / RECORD, limit_mb=512)
    with refusing(stamps.DAMAGE, f"{folder / RECORD} is damaged", "Export again."):
        record = msgspec.json.decode(text, type=folders.Record)
        if record.arriving:
            raise GptlabError("the last export did not finish")
        found = msgspec.json.decode(text, type=Exported)
        require_choice("package", found.package, record.files)
        require_choice("tokenizer", found.tokenizer, [None, *TOKENIZERS])
        require_choice("compute_units", found.compute_units, [None, *PROCESSORS])
        Budget.of(found.budget, found.app_mb)
    _require_as_exported(folder, record.files)
    if found.tokenizer == "built-in" and uses_swift_transformers(folder / "Package.swift"):
        found.tokenizer = "swift-transformers"
    return found


def _require_as_exported(folder: Path, digests: folders.Digests) -> None:
    needed = {name: digest for name, digest in digests.items() if not name.endswith(EDITABLE)}
    if (folder / LEXICON).exists():  # the Swift would use it, whoever put it there
        needed.setdefault(LEXICON, "")
    if changed := sorted(needed.keys() - folders.unchanged(folder, needed)):
        raise GptlabError(
            f"In {folder}, these are missing or have changed since the export: "
            f"{', '.join(changed)}. Restore them, or export again."
        )


def _unrecorded(folder: Path) -> Exported:
    """The first releases wrote no record. Their packages' stamps have no convention either."""
    packages = [path for path in folder.iterdir() if path.suffix in SUFFIXES]
    stamp = None
    if len(packages) == 1:
        _, stamp = open_package(packages[0]).read()
    if not stamp or stamp.convention:
        raise GptlabError(
            f"The record {RECORD} is missing from {folder}: "
            "export again to an empty folder, or name a package itself."
        )
    tokenizer = "swift-transformers" if (folder / FOR_SWIFT).is_dir() else None
    return Exported(packages[0].name, tokenizer)


def uses_swift_transformers(manifest: Path) -> bool:
    return manifest.is_file() and b"true" in folders.SWITCH.findall(manifest.read_bytes())


def remembered(budget: Budget, earlier: dict[str, Any]) -> Budget:
    """Keep the folder's budget if none is given, so that `gptlab check` still applies it."""
    if budget.asked:
        return budget
    app_mb = earlier.get("app_mb") if budget.own_app_mb is None else budget.own_app_mb
    kept = Budget.of(earlier.get("budget"), app_mb)
    return replace(budget, asked=kept.asked, own_app_mb=kept.own_app_mb)


def record_of(
    name: str, subject: Subject, runs: Sequence[Run], budget: Budget, earlier: dict[str, Any]
) -> Exported:
    """The folder's new record. It keeps this package's readings from the `earlier` one."""
    with refusing(stamps.DAMAGE, f"The folder's {RECORD} is damaged", "Choose another folder."):
        recorded = msgspec.convert(earlier.get("runs", []), list[Run])
    measured = (run for run in recorded if run.source == "measured")
    if all(run.identity.differences(subject.identity) for run in measured):
        recorded = []  # the folder held another package
    fit = judge(subject, [*(run for run in recorded if run.source == "reported"), *runs], budget)
    # Runs are keyed by their JSON, to drop repeats. The first is no measurement: it only tells
    # the next export which package the readings are of.
    kept = {b"": figures_of(Run("measured", subject.request, subject.label, need=subject.need))}
    for each in fit.evidence:
        is_reading = each.run.source == "reported"
        run = _without_private_text(each, subject) if is_reading else figures_of(each.run)
        kept[msgspec.json.encode(replace(run, curve=[], **NO_PLAN))] = run
    return Exported(
        name,
        subject.tokenizer,
        fit.compute_units,
        budget.lexicon_bytes,
        list(kept.values()),
        budget.asked,
        budget.own_app_mb,
    )


def _peaks_only(run: Run) -> Run:
    curve = [replace(phase, ms=[0], footprint=[phase.peak]) for phase in run.curve]
    return replace(run, curve=curve)


def _without_private_text(reading: Evidence, subject: Subject) -> Run:
    """Replace whatever the user typed freely in a sheet with `OTHER`, since the folder is shared.

    The reading then matches the package, or fails to, exactly as it did before.
    """
    label, differing = reading.run.label, {*reading.differences, "compute_units"}
    settings = {
        name: OTHER if name in differing and is_misspelt(name, from_cell(name, cell)) else cell
        for name, cell in label.settings.items()
    }
    is_unsure = "model" in differing or reading.is_ambiguous  # the folder has no other package
    model = OTHER if is_unsure else label.model and subject.identity.model
    is_in_own_words = isinstance(reading.run.identity.shape, str)
    label = Label(model, OTHER if is_in_own_words else label.shape, settings)
    runtime = OTHER if "format" in differing else reading.run.runtime
    return replace(figures_of(reading.run), label=label, runtime=runtime)
