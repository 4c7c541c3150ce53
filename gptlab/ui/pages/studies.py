"""A study as a page: the answer, then its plots, its tables and what a reader must know."""

from collections.abc import Sequence
from pathlib import Path

from gptlab import views
from gptlab.errors import GptlabError, require_choice
from gptlab.files import AnyPath
from gptlab.fit.budget import Budget
from gptlab.fit.check import explain
from gptlab.fit.judge import FITS, judge
from gptlab.fit.subject import Subject
from gptlab.fit.words import whole
from gptlab.measurement.run import Run
from gptlab.measurement.sharing import for_a_report
from gptlab.measurement.study import MEMORY, NUMBERS, Study
from gptlab.text.cursor import cursor_in
from gptlab.ui import display
from gptlab.ui.display import NOTHING, Bundle, block
from gptlab.ui.names import named, short
from gptlab.ui.pages import needs
from gptlab.ui.plots import memory, plans
from gptlab.ui.plots.figures import Figure, drawn

MOST_DRAWN = 24
KINDS = ("curves", "bars", "split", "waterfall")  # of the plots in `memory`
NO_BUDGET = Budget(None)


def plot(study: Study, kind: str | None, limit_mb: float | str | None) -> Figure:
    runs = study.runs
    if kind is None:
        kind = "curves" if runs and all(run.curve for run in runs) else "bars"
    require_choice("kind", kind, (*KINDS, "logits"))
    if kind != "logits":
        recipes = [Subject.of(run).recipe for run in runs if run.need]
        oldest = min((recipe.ios for recipe in recipes if recipe), default=None)
        limit = Budget.of(limit_mb).limit(oldest)
        return getattr(memory, kind)(runs, limit and limit.mb)
    if not (prompted := [run for run in runs if run.logits]):
        raise GptlabError("No run has logits: measure or compare with prompt=.")
    return _logits(prompted[-1])


def page(study: Study, budget: Budget = NO_BUDGET, focus: Run | None = None) -> list[Bundle]:
    """Return the same slots each time, some of them empty, so that the explorer can refill them."""
    return [_answer(study.runs, budget, focus), *evidence(study, focus)]


def evidence(study: Study, focus: Run | None = None) -> list[Bundle]:
    """No plot here has the budget on it: a footprint is only a part of what must fit."""
    runs = study.runs[-MOST_DRAWN:]
    focus = focus or next((run for run in reversed(study.runs) if run.logits), None)
    view = focus and focus.logits
    stand_ins = {run.runtime for run in study.runs} & {"portable", "coreai"}
    has_plans = any(run.unexplained is not None for run in runs)
    lacks_plans = any(run.peak is not None and run.unexplained is None for run in runs)
    return [
        block("studies.too_many", MOST_DRAWN) if len(study) > MOST_DRAWN else NOTHING,
        drawn(memory.curves(runs)) if any(run.curve for run in runs) else NOTHING,
        block("studies.stand_ins", stand_ins) if stand_ins else NOTHING,
        drawn(_logits(focus)) if focus and view else NOTHING,
        block("studies.continuation", view, cursor_in(view.prompt).typed) if view else NOTHING,
        drawn(memory.split(runs)) if has_plans else NOTHING,
        drawn(memory.bars(runs)) if lacks_plans else NOTHING,
        display.private(_details(study), _details(Study(map(for_a_report, study.runs)))),
    ]


def write_report(
    study: Study,
    path: AnyPath,
    budget_mb: float | str | None,
    app_mb: float | None,
    overwrite: bool,
) -> Path:
    shown = page(study, Budget.of(budget_mb, app_mb))
    return views.report.write("gptlab study", shown, path, overwrite)


def _answer(runs: Sequence[Run], budget: Budget, focus: Run | None) -> Bundle:
    """Say what to ship and what that rests on, and then give each package's verdict."""
    planned = named(_current([run for run in runs if run.need][-MOST_DRAWN:]), with_origin=False)
    if not planned:
        return NOTHING
    focus = focus if focus in planned.values() else None
    verdicts = [(name, judge(Subject.of(run), runs, budget)) for name, run in planned.items()]
    # The answer is about the model in focus. The table below it has the others too.
    about = [run for run in planned.values() if not focus or run.model == focus.model]
    fitting = [planned[name] for name, found in verdicts if found.verdict == FITS]
    fitting = [run for run in fitting if run in about]
    verified = list(filter(_is_verified, fitting))
    trained = [run for run in verified if not run.has_random_weights]
    best = [whole(run.request) if run.request else run.model for run in trained or verified]
    models = [run.model for run in about]
    # With nothing in focus, a package that needs a change is the news.
    unfit = [run for run in about if run not in fitting]
    found = explain(Subject.of(focus or (unfit or about)[-1]), runs, budget)
    return block("studies.answer", models, fitting, best, trained, found, needs.verdicts(verdicts))


def _current(runs: list[Run]) -> list[Run]:
    """Leave out the runs of a checkpoint that another has since been saved over."""
    checkpoints = [run.request.model.checkpoint if run.request else None for run in runs]
    latest = {each.folder: each for each in checkpoints if each and each.folder}
    return [
        run
        for run, each in zip(runs, checkpoints, strict=True)
        if not (each and each.folder and each.differing_part(latest[each.folder]))
    ]


def _is_verified(run: Run) -> bool:
    return run.max_logit_error is not None and not run.error


def _logits(run: Run) -> Figure:
    assert run.logits
    return plans.logits(run.logits, f"{short(run.model)}, {run.shape} ({run.origin})")


def _details(study: Study) -> Bundle:
    """Give two narrow tables, which a small window can show whole, and each run's remarks."""
    runs = named(study.runs)
    table = study.table().assign(run=list(runs))
    sizes = table[["run", *MEMORY]].rename(columns=lambda name: name.removesuffix("_mb"))
    speeds = table[["run", "length", *NUMBERS]].dropna(subset=list(NUMBERS), how="all")
    verified = sum(map(_is_verified, study.runs))
    measured = sum(run.source == "measured" for run in study.runs)
    hosts = sorted({(run.host, run.versions) for run in study.runs if run.host and run.versions})
    tables = [display.table(sizes), display.table(speeds)]
    return block("studies.details", runs, *tables, verified, measured, hosts)
