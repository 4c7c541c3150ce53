"""Draw docs/readings.png: each published reading against the high end of its class."""

import sys
from pathlib import Path

import pandas as pd
import plotly.express as px
from pictures import save

from gptlab.fit.published import READINGS

PICTURE = Path(__file__).parent.parent / "docs/readings.png"


def main() -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from published_support import high_mb

    rows = pd.DataFrame(
        {
            "reported, MB": each.mb,
            "high end, MB": high_mb(each),
            "class": each.package_class.title,
            "reading": ("iPhone" if each.is_from_phone else "Mac")
            if each.is_usable
            else "not usable",
        }
        for each in READINGS
        if each.package_class
    )
    symbols = {"iPhone": "circle", "Mac": "square-open", "not usable": "x-thin-open"}
    figure = px.scatter(
        rows,
        "reported, MB",
        "high end, MB",
        "class",
        "reading",
        symbol_map=symbols,
        template="none",
    )
    ticks = [5, 10, 20, 50, 100, 200, 500, 1000, 2000]
    figure.update_xaxes(type="log", tickvals=ticks).update_yaxes(type="log", tickvals=ticks)
    for factor, dash, name in ((1, "solid", "equal"), (2, "dot", "twice the reading")):
        line = {"color": "grey", "dash": dash, "width": 1}
        figure.add_scatter(x=[5, 1200], y=[5 * factor, 1200 * factor], name=name, line=line)
        figure.data[-1].mode = "lines"
    figure.update_traces(marker_size=9).update_layout(legend_title="", margin={"t": 20})
    save(figure, PICTURE, height=480)


if __name__ == "__main__":
    main()
