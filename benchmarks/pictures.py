"""Draws the manual's pictures into docs. It needs Chromium and the dev extra.

python benchmarks/pictures.py months
python benchmarks/pictures.py dial FILE.json    # the tuned stars, from dial.py
python benchmarks/pictures.py series FILE.csv   # from real_series.py --out
"""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import plotly.express as px
from playwright.sync_api import sync_playwright
from plotly.graph_objects import Figure

import manifold_steer as ms
from manifold_steer.report import style
from manifold_steer.report.output_figures import outputs_along

DOCS = Path(__file__).parent.parent / "docs"
BLUE, ORANGE = style.PATH_COLOURS["manifold"], style.PATH_COLOURS["linear"]


def months() -> Figure:
    manifold = ms.fit("gpt2", ms.concepts.months(), layer=10)
    paths, pairs = ["manifold", "linear"], [("January", "June")]
    return outputs_along(ms.compare("gpt2", manifold, paths=paths, pairs=pairs).examples)


def dial(file: str) -> Figure:
    levels = pd.DataFrame(json.loads(Path(file).read_text("utf-8"))["levels"])
    lines = {
        "manifold": ("the dial", BLUE),
        "linear": ("its chord", ORANGE),
        "vector": ("the best single vector", "#8e4fb5"),
        "prompt": ("asking in the prompt", "#2a9d6f"),
        "unsteered": ("unsteered", style.LIGHT_GREY),
    }
    figure = Figure()
    for path, rows in levels.groupby("path", sort=False):
        name, colour = lines[path]
        line = {"color": colour, "width": 4 if path == "manifold" else 1.5}
        figure.add_scatter(x=rows["to"], y=rows["achieved"], name=name, line=line)
    dashed = {"color": "black", "dash": "dash"}
    figure.add_scatter(x=rows["to"], y=rows["real"], name="real reviews", line=dashed)
    figure.update_xaxes(title="stars asked for", dtick=1)
    figure.update_yaxes(title="judged positive", tickformat=".0%")
    return style.styled(figure, height=360)


def series(file: str) -> Figure:
    counts = pd.read_csv(file).replace(
        {
            "from_series": "steered, fitted on the series",
            "sines": "steered, fitted on sines",
            "edited input": "the input edited",
        }
    )
    colours = {
        "steered, fitted on the series": BLUE,
        "steered, fitted on sines": ORANGE,
        "the input edited": style.LIGHT_GREY,
    }
    figure = px.bar(
        counts,
        x="series",
        y="all three",
        color="way",
        facet_col="model",
        barmode="group",
        text_auto=True,
        color_discrete_map=colours,
        category_orders={"way": list(colours)},
        labels={"all three": "good moves, of 20", "series": "", "way": ""},
    )
    figure.for_each_annotation(lambda title: title.update(text=title.text.rpartition("/")[2]))
    figure.update_traces(textposition="outside", cliponaxis=False)
    return style.styled(figure, height=360, legend={"orientation": "h", "y": -0.15})


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    figure = {"months": months, "dial": dial, "series": series}[name](*arguments)
    figure.update_layout(width=900, height=360)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, device_scale_factor=1.5)
        page.set_content(figure.to_html(config={"staticPlot": True}))
        page.locator(".svg-container").screenshot(path=DOCS / f"{name}.png")
