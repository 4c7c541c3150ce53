"""Advice as a page, and the report in an exported folder."""

from pathlib import Path

from gptlab.files import AnyPath
from gptlab.fit import Verdict
from gptlab.fit.advice import Advice
from gptlab.measurement.study import Study
from gptlab.ui.display import NOTHING, Bundle, block, private, show, table
from gptlab.ui.pages import studies
from gptlab.ui.pages.needs import Meter, Row
from gptlab.ui.plots import memory
from gptlab.ui.plots.figures import drawn


def show_advice(advice: Advice) -> None:
    show(page(advice))


def write_report(advice: Advice, path: AnyPath, overwrite: bool) -> Path:
    from gptlab.ui.pages import report  # nbconvert is slow to import

    shown = [*page(advice), *studies.detail(advice.study, None)]
    return report.write("What to ship", shown, path, overwrite)


def page(advice: Advice) -> list[Bundle]:
    """The answer, the memory of the packages that were tried, and why each did or did not win."""
    meter = Meter(advice.verdict) if advice.verdict else None
    runs = advice.study.runs
    return [
        block("studies.advice", advice.headline, meter),
        drawn(memory.curves(runs)) if any(run.curve for run in runs) else NOTHING,
        private(_candidates(advice), _candidates(advice.for_a_report())),
    ]


def _candidates(advice: Advice) -> Bundle:
    rows = [Row(str(each), each.fit, each.run) for each in advice.candidates]
    columns = ["package", "download_mb", "first_word_ms", "predict_ms", "top3_agreement", "reason"]
    reasons = advice.table().assign(package=[row.name for row in rows])[columns]
    return block("studies.candidates", advice, rows, table(reasons))


def write_exported(
    path: Path, title: str, verdict: Verdict, sample: object, evidence: Advice | Study
) -> None:
    """Write an exported folder's report, which opens with the verdict and a sample of output."""
    from gptlab.ui.pages import report

    shown = [
        block("needs.verdict", Meter(verdict)),
        block("studies.sample", sample) if sample else NOTHING,
    ]
    if isinstance(evidence, Advice):
        advice = evidence.for_a_report()
        assert advice.choice and advice.choice.run
        shown += [*studies.evidence(Study([advice.choice.run])), _candidates(advice)]
    else:
        shown += studies.evidence(evidence)
    report.write(title, shown, path, overwrite=False)
