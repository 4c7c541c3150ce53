"""Draw docs/benchmarks.png: the ten figures that open the benchmarks page, from its tables."""

from pathlib import Path

import plotly.express as px
from pictures import save

DOCS = Path(__file__).parent.parent / "docs"
FOUR_SHAPES = "Four shapes of a small GPT-2: converted, measured and verified, s"
SMOLLM2 = "SmolLM2, both functions against one traced"
# Each bar's label, and the row of the first table that it comes from.
BARS = {
    "1. Time to explore four shapes, against coremltools": FOUR_SHAPES,
    "2. Time to convert, against coremltools": f"{SMOLLM2}: s",
    "3. Memory to convert, against coremltools": f"{SMOLLM2}: largest process, MB",
    "4. Time to predict, against PyTorch": "Run SmolLM2: 512 tokens, s",
    "5. Time to generate, against PyTorch": "Run SmolLM2: 32 new tokens, s",
    "6. Memory to predict, against PyTorch": (
        "Memory of distilgpt2: 64 tokens, footprint and mapped MB"
    ),
    "7. Error at 4 bits, against coremltools": "Compress SmolLM2: int4, KL",
    "8. A keyboard's memory, against its limit": (
        "Keyboard from all of the text: high end with 40 MB for the app, MB"
    ),
    "9. Time for a token on ExecuTorch, against PyTorch": "Android, SmolLM2 at int8: ms a token",
}
ANDROID_BAR = "10. Error at 4 bits, against ExecuTorch's recipe"


def main() -> None:
    rows = {}
    for line in (DOCS / "benchmarks.md").read_text().splitlines():
        if line.startswith("|"):
            title, *cells = (cell.strip() for cell in line.strip("|").split("|"))
            rows[title] = cells
    ratios = {}
    for label, title in BARS.items():
        *_, ratio_and_spread = rows[title]
        ratios[label] = float(ratio_and_spread.partition(" ")[0])
    int4, _, recipe, *_ = map(float, rows["KL from PyTorch"])
    ratios[ANDROID_BAR] = recipe / int4

    figure = px.bar(x=list(ratios.values()), y=list(ratios), template="none")
    figure.update_traces(texttemplate="%{x:.1f}×", textposition="outside", cliponaxis=False)
    figure.update_xaxes(title="the other figure ÷ gptlab's: above 1, gptlab is better")
    figure.update_yaxes(title=None, autorange="reversed", automargin=True, ticklabelstandoff=8)
    figure.add_vline(1, line={"color": "grey", "dash": "dash", "width": 1})
    save(figure.update_layout(margin={"t": 10, "b": 50}), DOCS / "benchmarks.png", height=400)


if __name__ == "__main__":
    main()
