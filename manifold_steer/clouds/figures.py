"""The figure of a discovered shape."""

from typing import TYPE_CHECKING, Any

import numpy as np
from plotly.graph_objects import Figure

from manifold_steer.report.style import GREY, evenly, series_colour, styled

if TYPE_CHECKING:
    from manifold_steer.clouds.topology import Discovery

_MOST_POINTS = 5000


def cloud(found: "Discovery") -> Figure:
    """The points in their first three principal components, coloured by their first coordinate."""
    shown = evenly(len(found.view), _MOST_POINTS)
    view = np.pad(found.view[shown], ((0, 0), (0, 3 - found.view.shape[1])))
    colours: dict[str, Any]
    if found.topology == "none":
        colours = {"color": GREY}
    elif found.topology == "components":
        colours = {"color": [series_colour(int(piece)) for piece in found.coordinates[shown, 0]]}
    else:
        closes = found.topology in ("circle", "cylinder", "torus")
        colours = {
            "color": found.coordinates[shown, 0],
            "colorscale": "Phase" if closes else "Viridis",
            "colorbar": {"title": "angle" if closes else "coordinate", "len": 0.7},
        }
    figure = Figure().add_scatter3d(
        **dict(zip("xyz", view.T, strict=True)),
        mode="markers",
        marker={"size": 3, **colours},
        hovertext=[f"point {index}" for index in shown],
        hoverinfo="text",
    )
    no_titles = {f"{axis}axis_title": "" for axis in "xyz"}
    return styled(figure, 480, scene=no_titles, margin={"l": 0, "r": 0, "t": 10, "b": 0})
