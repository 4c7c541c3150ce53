"""What a package predicts after each token of a prompt, and how far that is from PyTorch."""

import numpy as np

from gptlab.measurement.run import LogitsView
from gptlab.ui.plots.figures import BLUE, CLEAR, GREY, ORANGE, Figure, add_panels, figure, plain

TITLES = ("Likeliest next", "Probability at each position", "Logit error")
# The opacity follows the square root, so that small probabilities still show.
SHADES = [[root**2, f"rgba(0,114,178,{0.04 + 0.96 * root:.2f})"] for root in (0, 0.25, 0.5, 1)]


def plot(view: LogitsView, name: str) -> Figure:
    """The slider is plotly's own, so that it still works in an exported report."""
    tokens = [plain(item.token) for item in view.predictions]
    columns = list(map(plain, view.columns))
    steps = []
    for token, item in zip(tokens, view.predictions, strict=True):
        probabilities = [probability for _, probability in item.top]
        labels = [f"{plain(word)} · {probability:.2g}" for word, probability in item.top]
        change = {"x": [probabilities], "y": [labels]}
        steps.append({"label": token, "method": "restyle", "args": [change, [0]]})
    slider = {
        "steps": steps,
        "active": len(steps) - 1,
        "currentvalue": {"prefix": "After token ", "font_color": GREY},
        "font_color": CLEAR,  # A label at every step would be a blur.
        "len": 0.27,
        "pad_t": 30,
        "tickwidth": 0,
    }
    made = figure(
        f"Logits of {plain(name)}", height=500, showlegend=False, margin_t=80, sliders=[slider]
    )
    add_panels(made, TITLES, column_widths=[2, 5, 2], horizontal_spacing=0.14)
    made.update_xaxes(exponentformat="e", nticks=3)
    made.update_yaxes(type="category", showgrid=False, zeroline=False, autorange="reversed")

    # The loop above ends on the last token, which is where the slider starts.
    made.add_bar(x=probabilities, y=labels, orientation="h", marker_color=BLUE, hoverinfo="y")

    made.add_heatmap(
        z=np.array([item.heat for item in view.predictions], np.float32),
        y=tokens,
        text=[columns] * len(tokens),
        colorscale=SHADES,
        showscale=False,
        hovertemplate="after %{y}: %{text}, probability %{z:.3g}<extra></extra>",
        row=1,
        col=2,
    )
    made.update_xaxes(tickvals=list(range(len(columns))), ticktext=columns, col=2)
    made.update_xaxes(tickangle=-60, tickfont_size=11, showgrid=False, zeroline=False, col=2)

    made.add_bar(
        x=[item.error for item in view.predictions],
        y=tokens,
        orientation="h",
        marker_color=ORANGE,
        hovertemplate="after %{y}: %{x:.2g}<extra></extra>",
        row=1,
        col=3,
    )
    return made.update_yaxes(showticklabels=False, col=3)
