"""A set of runs: its table, and its file, which is JSON with a version."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import pandas as pd

from gptlab import files
from gptlab.errors import GptlabError, refusing
from gptlab.measurement.identity import Label
from gptlab.measurement.run import Run, with_plans
from gptlab.models import Checkpoint
from gptlab.spec import Need, shapes, stamps

MEASURED = ("load_peak", "settled", "predict_peak", "mapped", "neural_peak")
PLANNED = ("planned_weights", "planned_activations", "unexplained")
MEMORY = {f"{field}_mb": field for field in MEASURED + PLANNED} | {"package_mb": "package_bytes"}
IDENTITY = ("model", "shape", "runtime", "source")
TIMES = ("load_ms", "warm_load_ms", "predict_ms")
NUMBERS = (*TIMES, "max_logit_error", "kl_divergence", "top1_agreement")
REMARKS = {"error": "error", "note": "remark", "host": "host"}
FORMAT = "gptlab-study"
VERSION = 2
LIMIT_MB = 512


def settings_in(table: pd.DataFrame) -> list[str]:
    """The columns of a study's table that hold its runs' settings."""
    fixed = (*IDENTITY, "length", *MEMORY, *NUMBERS, *REMARKS)
    return [name for name in table if name not in fixed]


class Study:
    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = tuple(with_plans(list(runs)))

    def __add__(self, other: "Study") -> "Study":
        return Study(self.runs + other.runs) if isinstance(other, Study) else NotImplemented

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        return f"<Study of {len(self)} runs>"

    def table(self) -> pd.DataFrame:
        """A row for each run. Memory is in MB of 2^20 bytes; what is not known is missing."""

        def column(name: str, dtype: str) -> pd.Series:
            return pd.Series([getattr(run, name) for run in self.runs], dtype=dtype)

        table = pd.DataFrame(
            {name: column(name, "str") for name in IDENTITY}
            | {"length": column("length", "Int64")}
            | {name: column(field, "float64") / files.MB for name, field in MEMORY.items()}
            | {name: column(name, "float64") for name in NUMBERS}
            | {name: column(field, "str") for name, field in REMARKS.items()}
        )
        settings = pd.DataFrame([run.settings for run in self.runs]).convert_dtypes()
        return table.join(settings.drop(columns=table.columns, errors="ignore"))

    def save(self, path: files.AnyPath, *, overwrite: bool = False) -> Path:
        """Write it as JSON, whole or not at all. It refuses if a saved run would be lost."""
        path = files.absolute(path)
        earlier = {} if overwrite or files.is_empty(path) else _grown_from(path, self.runs)
        write_file(path, self.runs, earlier)
        return path

    @classmethod
    def load(cls, path: files.AnyPath) -> "Study":
        return cls(read_file(files.absolute(path)).runs)

    def plot(
        self,
        kind: str | None = None,
        *,
        limit_mb: float | str | None = None,
        x: str | None = None,
        y: str | None = None,
        z: str = "predict_peak_mb",
    ) -> Any:
        """A figure: "curves" (if every run has one), "bars", "split", "waterfall" or "logits".

        For a sweep, `x` names a column to draw trends against; with `y`, a heat map of `z`.
        """
        from gptlab.ui.pages import studies
        from gptlab.ui.plots import sweeps

        if x and y and y != x:
            return sweeps.heat_map(self, x, y, z)
        if x:
            return sweeps.trends(self, x)
        return studies.plot(self, kind, limit_mb)

    def to_html(
        self,
        path: files.AnyPath,
        *,
        budget_mb: float | str | None = None,
        app_mb: float | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write one self-contained report. With a budget, it opens with each run's verdict."""
        from gptlab.ui.pages.studies import write_report

        return write_report(self, path, budget_mb, app_mb, overwrite)

    def device_kit(
        self,
        folder: files.AnyPath,
        *,
        defaults: Iterable[int] = (),
        one_at_a_time: bool = False,
        overwrite: bool = False,
    ) -> Path:
        """Write a Swift package that measures these runs' packages on a phone or a Mac.

        Each range is also tried with each of `defaults` as its default length. With
        `one_at_a_time`, each launch changes one option, to find what causes a spike.
        """
        from gptlab.ship import kit

        if one_at_a_time and defaults:
            raise GptlabError("one_at_a_time chooses its own default lengths: drop defaults=.")
        folder = files.absolute(folder)
        return kit.write(self.runs, folder, list(defaults), one_at_a_time, overwrite)

    def _ipython_display_(self) -> None:
        from gptlab.ui.pages.studies import show_study

        show_study(self)


@dataclass
class _Header:
    format: Literal["gptlab-study"]
    version: Annotated[int, msgspec.Meta(ge=1)]


@dataclass
class StudyFile:
    runs: list[Run]
    form: dict[str, Any] | None = None  # an explorer's controls
    removed: list[list[Run]] = field(default_factory=list)  # what each Undo there brings back


def write_file(path: Path, runs: Sequence[Run], others: dict[str, Any]) -> None:
    """Write the runs, and keep the `others` of the file's fields, such as an explorer's controls.

    `json` is used because msgspec cannot write a path that is not UTF-8.
    """
    fields = others | {"format": FORMAT, "version": VERSION, "runs": list(map(as_saved, runs))}
    with files.replacing(path) as draft:
        draft.write_bytes(json.dumps(fields, separators=(",", ":")).encode())


def as_saved(run: Run) -> dict[str, Any]:
    """A file keeps only a digest of the text that a package was calibrated on."""
    request = run.request and msgspec.structs.replace(run.request, calibration_text=None)
    return msgspec.to_builtins(replace(run, request=request))


def _grown_from(path: Path, runs: Sequence[Run]) -> dict[str, Any]:
    """The fields of the study at `path`. Refuse if saving `runs` there would lose a run."""
    remedy = "choose another place or pass overwrite=True"
    try:
        saved = read_file(path).runs
    except GptlabError:
        raise GptlabError(
            f"{path} exists already, and gptlab cannot read it as a study: {remedy}."
        ) from None
    earlier = with_plans([*saved, *runs])[: len(saved)]  # a reading may have gained a plan
    kept = msgspec.convert(list(map(as_saved, runs)), list[Run])  # as they would be read back
    if lost := (_counted(earlier) - _counted(kept)).total():
        raise GptlabError(
            f"{path} exists already, and saving over it would lose {lost} of its runs: "
            f"add Study.load(path) to this study, {remedy}."
        )
    return json.loads(files.read_text(path, LIMIT_MB))


def _counted(runs: list[Run]) -> Counter[str]:
    return Counter(json.dumps(as_saved(run)) for run in runs)


def read_file(path: Path) -> StudyFile:
    text = files.read_text(path, LIMIT_MB)
    with refusing(stamps.DAMAGE, f"{path} is damaged, or not a gptlab study"):
        fields = json.loads(text)
        header = msgspec.convert(fields, _Header)
        if header.version == 1:
            runs = msgspec.convert(fields.get("runs"), list[dict[str, Any]])
            return StudyFile(list(map(_migrated, runs)))
        if header.version == VERSION:
            study = msgspec.convert(fields, StudyFile)
            return replace(study, runs=list(map(_with_plan_note, study.runs)))
    raise GptlabError(
        f"{path} was saved by a newer gptlab (study version {header.version}): upgrade gptlab."
    )


def _with_plan_note(run: Run) -> Run:
    """Old files have `plan_note` in `note`, where it would stay once the reading has a plan."""
    note, start, reason = (run.note or "").partition("It has no plan: ")
    return replace(run, note=note.strip() or None, plan_note=start + reason) if start else run


def _migrated(fields: dict[str, Any]) -> Run:
    """Version 1 kept names and settings where version 2 keeps the request."""
    label = msgspec.convert(fields, Label)
    run = replace(msgspec.convert(fields, Run), label=label)
    run = _with_plan_note(replace(run, need=_need(run)))
    request = None
    if run.source == "measured" and run.runtime and label.model:
        shape = shapes.parse(label.shape or "")
        with suppress(msgspec.DecodeError, GptlabError):  # then its label still says it all
            request = stamps.first_version_request(label.model, shape, label.settings)
    if not request:
        return run
    if source := msgspec.convert(fields.get("checkpoint"), str | None):
        checkpoint = Checkpoint(source, revision="main")
        if os.path.isabs(source):
            checkpoint = Checkpoint(Path(source).name, folder=source)
        model = request.language_model.replace(checkpoint=checkpoint)
        request = msgspec.structs.replace(request, model=model)
    others = {name: value for name, value in label.settings.items() if name not in request.settings}
    return replace(run, request=request, label=Label(settings=others))


def _need(run: Run) -> Need | None:
    """Version 1 planned only the run's own length."""
    weights, expanded, working = run.planned_weights, run.planned_expanded, run.planned_activations
    if weights is None or expanded is None or working is None:
        return None
    shape = shapes.parse(run.shape or "")
    unknown = None if shape and run.length == shape.longest else "what its longest input needs"
    return Need(weights, expanded, working, unknown)
