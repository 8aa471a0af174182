"""The figure and the files of a scan."""

from pathlib import Path

from plotly.graph_objects import Figure

from manifold_steer.manifolds.scan import Scan
from manifold_steer.report.formats import save
from manifold_steer.report.page import Page, Section
from manifold_steer.report.style import GREY, path_colour, styled

_LEAD = (
    "Readability is how well locating an unseen example on the manifold finds its value. "
    "Steerability is how well the output follows when the manifold is written. "
    "Each is 1 for no error, and 0 for a blind guess's."
)


def by_layer(scan: Scan) -> Figure:
    figure, layers = Figure(), [str(layer) for layer in scan.table.index]
    for score, colour in (("readability", GREY), ("steerability", path_colour("manifold"))):
        figure.add_scatter(
            x=layers, y=scan.table[score], name=score, mode="lines+markers", line_color=colour
        )
    ring = {"symbol": "circle-open", "size": 18, "color": path_colour("linear"), "line_width": 2}
    figure.add_scatter(
        x=[str(scan.layer)],
        y=[scan.table.loc[scan.layer, "steerability"]],
        mode="markers",
        marker=ring,
        name="chosen",
    )
    return styled(
        figure,
        400,
        xaxis={"title": "layer", "type": "category"},
        yaxis={"title": "share of a blind guess's error removed", "rangemode": "tozero"},
    )


def save_scan(scan: Scan, path: Path) -> Path:
    def page() -> Page:
        name = f"{scan.name} on {scan.model}"
        section = Section("By layer", [_LEAD, by_layer(scan), scan.table])
        return Page(title=name, headline=scan.verdict, setting=name, sections=[section])

    facts = {"verdict": scan.verdict, "model": scan.model, "layer": scan.layer}
    return save(path, table=scan.table, facts=lambda: facts, page=page)
