"""How good a package is: what each compression costs, and how many keys a keyboard saves."""

import pandas as pd

from gptlab.keyboard.keystrokes import Keystrokes
from gptlab.measurement.quality import Qualities
from gptlab.ui.display import Bundle, block, show, table
from gptlab.ui.plots.figures import Figure, drawn, figure, plain


def show_qualities(qualities: Qualities) -> None:
    plots = [drawn(_size_against_quality(qualities))] if len(qualities) > 1 else []
    show([*plots, block("common.table", table(qualities.table())), _continuations(qualities)])


def show_keystrokes(score: Keystrokes) -> None:
    show([drawn(plot_keystrokes(score)), block("common.table", table(score.table()))])


def plot_keystrokes(score: Keystrokes) -> Figure:
    rows = score.table()
    title = f"Keys saved on {score.characters:,} characters"
    if score.left_out:
        title += f", skipping {score.left_out:,} of the messages because the lexicon has seen them"
    made = figure(title, height=240, margin_t=50, yaxis_autorange="reversed")
    made.update_xaxes(title="share of keys saved", tickformat=".0%", rangemode="tozero")
    return made.add_bar(
        x=rows["savings"],
        y=rows["suggester"],
        orientation="h",
        texttemplate="%{x:.1%}",
        textfont_color="white",
        hoverinfo="skip",
    )


def _size_against_quality(qualities: Qualities) -> Figure:
    made = figure("Size against quality", height=400)
    made.update_xaxes(title="package on disk, MB", rangemode="tozero")
    made.update_yaxes(title="top token agrees with PyTorch", tickformat=".0%", range=[0, 1.12])
    for item in qualities:
        # A label goes on the side away from the nearest other dot.
        _, nearest, *_ = sorted(
            qualities, key=lambda other: abs(other.package_mb - item.package_mb)
        )
        is_above = item.top1_agreement >= nearest.top1_agreement
        made.add_scatter(
            x=[item.package_mb],
            y=[item.top1_agreement],
            name=plain(f"{item.package}: perplexity {item.perplexity:,.1f}"),
            text=[item.weights],
            textposition="top center" if is_above else "bottom center",
            mode="markers+text",
            marker_size=12,
            cliponaxis=False,
        )
    return made


def _continuations(qualities: Qualities) -> Bundle:
    """Tabulate what the reference and each package write next, with a column for each prompt."""
    rows: dict[str, dict[str, str]] = {"reference": {}}
    for number, item in enumerate(qualities, 1):
        rows["reference"] |= {f"…{each.prompt}": each.reference for each in item.continuations}
        name = item.package if item.package not in rows else f"{item.package} #{number}"
        rows[name] = {f"…{each.prompt}": each.package for each in item.continuations}
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("continued by").reset_index()
    return block("common.table", table(frame, verbatim=True))
