"""What a package predicts for a prompt."""

import numpy as np
from plotly.subplots import make_subplots

from gptlab.study.run import LogitsView
from gptlab.ui import display
from gptlab.ui.display import Figure, plain


def figure(view: LogitsView, name: str) -> Figure:
    """The slider is plotly's own, so that it still works in an exported report."""
    predictions = view.predictions
    titles = [
        "Likeliest next tokens",
        "Probability at each position",
        "Logit error against PyTorch",
    ]
    grid = make_subplots(
        1, 3, column_widths=[3, 5, 2], subplot_titles=titles, horizontal_spacing=0.1
    )
    grid.update_annotations(font_size=13)
    made = display.figure(f"Logits of {name}", 500, grid, showlegend=False, margin={"t": 80})
    tokens = [plain(item.token) for item in predictions]

    def top(position: int) -> dict[str, list[object]]:
        names, chances = zip(*predictions[position].top, strict=True)
        return {
            "x": [chances],
            "text": [[f"{plain(n)} · {p:.2g}" for n, p in zip(names, chances, strict=True)]],
        }

    last = {key: values[0] for key, values in top(-1).items()}
    made.add_bar(**last, orientation="h", hoverinfo="text", marker_color=display.BLUE, row=1, col=1)
    made.add_heatmap(
        z=np.array([item.heat for item in predictions], np.float32),
        y=tokens,
        text=[list(map(plain, view.columns))] * len(predictions),
        colorscale=display.HEAT,
        showscale=False,
        hovertemplate="after %{y}: %{text}, probability %{z:.3g}<extra></extra>",
        row=1,
        col=2,
    )
    made.add_bar(
        x=[item.error for item in predictions],
        y=tokens,
        orientation="h",
        marker_color=display.ORANGE,
        hovertemplate="after %{y}: %{x:.2g}<extra></extra>",
        row=1,
        col=3,
    )
    steps = [
        {"label": token, "method": "restyle", "args": [top(index), [0]]}
        for index, token in enumerate(tokens)
    ]
    slider = {"currentvalue": {"prefix": "After token "}, "len": 0.27, "pad": {"t": 30}}
    columns = {"tickvals": list(range(len(view.columns))), "tickangle": -60, "showgrid": False}
    rows = {"autorange": "reversed", "showgrid": False, "zeroline": False}
    return made.update_layout(
        sliders=[
            slider
            | {
                "steps": steps,
                "active": len(steps) - 1,
                "tickwidth": 0,
                "font_color": display.CLEAR,
                "currentvalue_font_color": display.GREY,
            }
        ],
        xaxis={"exponentformat": "e", "nticks": 4},
        yaxis=rows | {"showticklabels": False},
        xaxis2=columns
        | {"ticktext": list(map(plain, view.columns)), "tickfont_size": 11, "zeroline": False},
        yaxis2=rows | {"type": "category"},
        xaxis3={"exponentformat": "e", "nticks": 3},
        yaxis3=rows | {"type": "category", "showticklabels": False},
    )
