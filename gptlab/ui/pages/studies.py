"""A study as a page: the answer, then its plots, its tables and what a reader must know."""

from collections.abc import Sequence
from math import inf
from pathlib import Path

from gptlab.errors import GptlabError, require_choice
from gptlab.files import AnyPath
from gptlab.fit import Budget, Subject, explain
from gptlab.fit.judge import judge
from gptlab.formats import RUNTIMES
from gptlab.measurement.run import Run
from gptlab.measurement.sharing import for_a_report
from gptlab.measurement.study import MEMORY, NUMBERS, Study
from gptlab.ui.display import NOTHING, Bundle, block, private, show, table
from gptlab.ui.names import named
from gptlab.ui.pages.needs import Meter, Row
from gptlab.ui.pages.next_token import NextToken
from gptlab.ui.plots import logits, memory
from gptlab.ui.plots.figures import Figure, drawn

MOST_DRAWN = 24
MEMORY_PLOTS = {
    "curves": memory.curves,
    "bars": memory.bars,
    "split": memory.split,
    "waterfall": memory.waterfall,
}


def show_study(study: Study) -> None:
    show(evidence(study))


def plot(study: Study, kind: str | None, limit_mb: float | str | None) -> Figure:
    runs = study.runs
    if kind is None:
        kind = "curves" if runs and all(run.curve for run in runs) else "bars"
    require_choice("kind", kind, (*MEMORY_PLOTS, "logits"))
    if kind != "logits":
        recipes = [Subject.of(run).recipe for run in runs if run.need]
        oldest = min((recipe.ios for recipe in recipes if recipe), default=None)
        limit = Budget.of(limit_mb).limit(oldest)
        return MEMORY_PLOTS[kind](runs, limit.mb if limit else None)
    if not (prompted := [run for run in runs if run.logits]):
        raise GptlabError("No run has logits: measure or compare with prompt=.")
    return _logits(prompted[-1])


def write_report(
    study: Study,
    path: AnyPath,
    budget_mb: float | str | None,
    app_mb: float | None,
    overwrite: bool,
) -> Path:
    """The report opens with the verdict of the best package, as `_rank` orders them."""
    from gptlab.ui.pages import report  # nbconvert is slow to import

    budget = Budget.of(budget_mb, app_mb)
    judged: Sequence[Run] = study.runs
    if len(judged) > MOST_DRAWN:  # each verdict reads the whole study, so judge only a few
        judged = sorted(judged, key=_promise)[:MOST_DRAWN]
    listed = [row for row in rows(judged, study.runs, budget) if row.fit]
    meter = None
    if listed:
        best = min(listed, key=_rank)
        assert best.fit
        meter = Meter(explain(best.fit.subject, study.runs, budget))
    page = [block("studies.answer", meter, listed), *evidence(study)]
    return report.write("gptlab study", page, path, overwrite)


def _promise(run: Run) -> tuple[bool, float]:
    """Prefer real weights, and then less memory."""
    return run.has_random_weights, run.need.high if run.need else inf


def _rank(row: Row) -> tuple[float, ...]:
    """Prefer, in order: a limit, real weights, a better verdict, a passed check, less memory."""
    run, fit = row.run, row.fit
    assert run and fit
    return not fit.limit, run.has_random_weights, fit.grade, not _is_verified(run), fit.low_mb


def rows(listed: Sequence[Run], runs: Sequence[Run], budget: Budget) -> list[Row]:
    """A row for each listed run, with a verdict that uses `runs` as evidence.

    A run gets no verdict if a later run has another checkpoint in the same folder.
    """
    checkpoints = [run.request.model.checkpoint for run in listed if run.request]
    latest = {each.folder: each for each in checkpoints if each and each.folder}
    found = []
    for name, run in named(listed, with_origin=False).items():
        own = run.request.model.checkpoint if run.request else None
        if own and own.folder and own.differing_part(latest[own.folder]):
            found.append(Row(f"{name} (earlier weights)", None, run))
        else:
            found.append(Row(name, judge(Subject.of(run), runs, budget) if run.need else None, run))
    return found


def evidence(study: Study) -> list[Bundle]:
    """The plots and tables. They omit the budget: a footprint is only part of what must fit."""
    focus = next((run for run in reversed(study.runs) if run.logits), None)
    return [*overview(study, focus), *detail(study, focus)]


def overview(study: Study, focus: Run | None) -> list[Bundle]:
    runs = study.runs[-MOST_DRAWN:]
    used = {run.runtime for run in study.runs}
    caveats = " ".join(kind.caveat for kind in RUNTIMES.values() if kind.name in used).strip()
    return [
        block("studies.too_many", MOST_DRAWN) if len(study) > MOST_DRAWN else NOTHING,
        drawn(memory.curves(runs)) if any(run.curve for run in runs) else NOTHING,
        block("common.paragraph", caveats) if caveats else NOTHING,
        block("studies.next_word", NextToken.of(focus)) if focus and focus.logits else NOTHING,
    ]


def detail(study: Study, focus: Run | None) -> list[Bundle]:
    runs = study.runs[-MOST_DRAWN:]
    has_plans = any(run.unexplained is not None for run in runs)
    lacks_plans = any(run.peak is not None and run.unexplained is None for run in runs)
    return [
        drawn(_logits(focus)) if focus and focus.logits else NOTHING,
        drawn(memory.split(runs)) if has_plans else NOTHING,
        drawn(memory.bars(runs)) if lacks_plans else NOTHING,
        private(_figures(study), _figures(Study(map(for_a_report, study.runs)))),
    ]


def _is_verified(run: Run) -> bool:
    return run.max_logit_error is not None and not run.error


def _logits(run: Run) -> Figure:
    assert run.logits
    return logits.plot(run.logits, f"{run.title}, {run.shape} ({run.origin})")


def _figures(study: Study) -> Bundle:
    """Give two narrow tables, which a small window can show whole, and each run's remarks."""
    runs = named(study.runs)
    frame = study.table().assign(run=list(runs))
    sizes = frame[["run", *MEMORY]].rename(columns=lambda name: name.removesuffix("_mb"))
    speeds = frame[["run", "length", *NUMBERS]].dropna(subset=list(NUMBERS), how="all")
    verified = sum(map(_is_verified, study.runs))
    measured = sum(run.source == "measured" for run in study.runs)
    hosts = sorted({(run.host, run.versions) for run in study.runs if run.host and run.versions})
    return block(
        "studies.details",
        runs,
        table(sizes),
        table(speeds),
        verified,
        measured,
        hosts,
    )
