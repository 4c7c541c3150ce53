"""The pages that help to choose a package: advice, and what each compression costs."""

from pathlib import Path

import pandas as pd

from gptlab import views
from gptlab.fit.advice import Advice
from gptlab.fit.check import Verdict
from gptlab.keyboard.keystrokes import Keystrokes
from gptlab.measurement.quality import Qualities
from gptlab.measurement.study import Study
from gptlab.ui import display
from gptlab.ui.display import NOTHING, Bundle, block, table
from gptlab.ui.pages import studies
from gptlab.ui.pages.needs import Meter, Row
from gptlab.ui.plots import memory
from gptlab.ui.plots.figures import Figure, drawn, figure, plain


def page(advice: Advice) -> list[Bundle]:
    """The answer, the memory of the packages that were tried, and why each did or did not win."""
    meter = Meter(advice.verdict) if advice.verdict else None
    runs = advice.study.runs
    return [
        block("studies.advice", advice.headline, meter),
        drawn(memory.curves(runs)) if any(run.curve for run in runs) else NOTHING,
        display.private(_candidates(advice), _candidates(advice.for_a_report())),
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
    views.report.write(title, shown, path, overwrite=False)


def show_qualities(qualities: Qualities) -> None:
    plots = [drawn(_size_against_quality(qualities))] if len(qualities) > 1 else []
    scores = block("common.table", table(qualities.table()))
    display.show([*plots, scores, _continuations(qualities)])


def keys_saved(score: Keystrokes) -> Figure:
    rows = score.table()
    title = f"Keys saved on {score.characters:,} characters"
    if score.left_out:
        title += f". Messages left out, as the lexicon's text has them too: {score.left_out:,}"
    made = figure("keystrokes", title=title)
    return made.draw("keystrokes", x=rows["savings"], y=rows["suggester"])


def _size_against_quality(qualities: Qualities) -> Figure:
    made = figure("quality")
    for item in qualities:
        name = plain(f"{item.package}: perplexity {item.perplexity:,.1f}")
        made.draw("quality", x=[item.package_mb], y=[item.top1_agreement], name=name)
        # A label goes on the side away from the nearest other dot.
        nearest = sorted(qualities, key=lambda other: abs(other.package_mb - item.package_mb))[1]
        side = "top center" if item.top1_agreement >= nearest.top1_agreement else "bottom center"
        made.data[-1].update(text=[plain(item.package.split(", ")[-1])], textposition=side)
    return made


def _continuations(qualities: Qualities) -> Bundle:
    """Tabulate what the reference and each package write next, with a column for each prompt."""
    rows: dict[str, dict[str, str]] = {"reference": {}}
    for number, item in enumerate(qualities, 1):
        rows["reference"] |= {f"…{each.prompt}": each.reference for each in item.continuations}
        name = item.package if item.package not in rows else f"{item.package} #{number}"
        rows[name] = {f"…{each.prompt}": each.package for each in item.continuations}
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("continued by").reset_index()
    return block("common.table", table(frame), verbatim=True)
