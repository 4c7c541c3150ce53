"""A study as a page: its plots, its table, and what a reader must know to trust them."""

from collections.abc import Sequence

from gptlab.errors import GptlabError, require_choice
from gptlab.spec import budgets
from gptlab.study.run import LogitsView, Run
from gptlab.study.study import REMARKS, Study, settings_in
from gptlab.ui import display, figures, logits, memory
from gptlab.ui.display import Bundle, block, code, escaped, paragraph
from gptlab.ui.figures import Figure, drawn

PORTABLE = (
    "The portable runtime maps its weights, so its load phase is nearly flat for every strategy, "
    "and the weights count as mapped memory, not as footprint. Its figures are not Core ML's."
)
MOST_DRAWN = 24
TOO_MANY = f"The last {MOST_DRAWN} runs are drawn. For trends over all, give plot(x=...) a column."
KINDS = {
    "curves": memory.curves,
    "bars": memory.bars,
    "split": memory.split,
    "waterfall": memory.waterfall,
}


def plot(study: Study, kind: str | None, limit_mb: float | str | None) -> Figure:
    runs = study.runs
    if kind is None:
        kind = "curves" if runs and all(run.curve for run in runs) else "bars"
    require_choice("kind", kind, (*KINDS, "logits"))
    if kind != "logits":
        return KINDS[kind](runs, None if limit_mb is None else budgets.in_mb(limit_mb))
    if not (prompted := [run for run in runs if run.logits]):
        raise GptlabError("No run has logits: measure or compare with prompt=.")
    return _logits(prompted[-1])


def page(study: Study, limit_mb: float | None = None, focus: Run | None = None) -> list[Bundle]:
    """Always the same slots, some of them empty, so that the explorer can refill them in place."""
    runs, nothing = study.runs[-MOST_DRAWN:], block("")
    focus = focus or next((run for run in reversed(study.runs) if run.logits), None)
    is_portable = any(run.runtime == "portable" for run in study.runs)
    has_figures = any(run.peak is not None for run in runs)
    has_plans = any(run.unexplained is not None for run in runs)
    return [
        block(paragraph(TOO_MANY)) if len(study) > MOST_DRAWN else nothing,
        drawn(memory.curves(runs, limit_mb)) if any(run.curve for run in runs) else nothing,
        block(paragraph(PORTABLE)) if is_portable else nothing,
        drawn(memory.bars(runs, limit_mb)) if has_figures else nothing,
        drawn(memory.split(runs, limit_mb)) if has_plans else nothing,
        drawn(_logits(focus)) if focus and focus.logits else nothing,
        _continuation(focus.logits) if focus and focus.logits else nothing,
        block(_table(study) + _remarks(study.runs) if runs else "<p>No runs yet.</p>"),
    ]


def show(study: Study) -> None:
    display.show(bundle for bundle in page(study) if bundle != block(""))


def _continuation(view: LogitsView) -> Bundle:
    text = f"<pre>{escaped(view.prompt)}<b>{escaped(view.continuation)}</b></pre>"
    return block(paragraph("The prompt, and in bold its greedy continuation:") + text)


def _logits(run: Run) -> Figure:
    assert run.logits
    return logits.figure(run.logits, figures.plain(f"{run.model}, {run.shape} ({run.origin})"))


def _table(study: Study) -> str:
    """The figures, and only those settings that differ between runs of one model."""
    table = study.table()
    settings = settings_in(table)
    varies = table.groupby("model")[settings].nunique().max() > 1
    constant = [name for name in settings if not varies[name]]
    return display.results(table.drop(columns=[*REMARKS, *constant]))


def _remarks(runs: Sequence[Run]) -> str:
    parts = []
    for run in runs:
        name = f"{run.shape} ({run.origin})"
        if run.error:
            parts.append(paragraph(run.error, f"{name} failed."))
        if run.remark:
            parts.append(f"<div><small>{escaped(name)}: {escaped(run.remark)}</small></div>")
        for phase in run.curve:
            if phase.output:
                summary = escaped(f"Output of {name} during {phase.name}")
                state = "open" if run.error else ""
                parts.append(
                    f"<details {state}><summary>{summary}</summary>{code(phase.output)}</details>"
                )
    hosts = {f"Measured on {r.host} with {r.versions}." for r in runs if r.host and r.versions}
    return "".join(parts + [f"<div><small>{escaped(host)}</small></div>" for host in sorted(hosts)])
