"""What every figure shares."""

from html import escape
from typing import Any

import numpy as np
from plotly.colors import qualitative, sample_colorscale
from plotly.graph_objects import Figure

from manifold_steer.concepts.values import Value
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.task import spell

STILLS = 7  # in a film strip
MAX_LABELS = 30  # more values than this cannot each have a readable name or colour
GREY, LIGHT_GREY = "#7a7f87", "#b4bac2"
PATH_COLOURS = {
    "manifold": "#0b6fb8",
    "linear": "#d9541e",
    "geodesic": "#2a9d6f",
    "pullback": "#8e4fb5",
}


def text(value: Any) -> str:
    """A user's words, such that plotly reads no markup, formula or template in them."""
    return escape(spell(value), quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def rounded(value: Value) -> Value:
    """A value or a coordinate, with no more digits than a label needs."""
    if isinstance(value, tuple):
        return tuple(rounded(part) for part in value)
    return float(f"{value:.3g}") if isinstance(value, float) and abs(value) < 100 else value


def evenly(count: int, most: int) -> list[int]:
    """At most so many indices, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def path_colour(path: str) -> str:
    return PATH_COLOURS.get(path, GREY)


def value_colours(manifold: Manifold) -> list[str]:
    """By the first coordinate, on a scale that closes if that axis does."""
    if manifold.space.categorical:
        return [series_colour(index) for index in range(len(manifold.values))]
    spline = manifold.spline
    shares = (manifold.space.coordinates - spline.low) / (spline.high - spline.low)
    share = shares[:, 0].clamp(0, 1)
    if spline.closed[0]:
        shades = (50, 33) if len(share) <= MAX_LABELS else (45, 45)  # to tell neighbours apart
        return [f"hsl({360 * x:.0f}, 70%, {shades[i % 2]}%)" for i, x in enumerate(share.tolist())]
    return sample_colorscale("Viridis", (0.9 * share).tolist())


def series_colour(index: int) -> str:
    return qualitative.Dark24[index % 24]


def styled(figure: Figure, height: int, **layout: Any) -> Figure:
    """The figure in the common style, with any further layout of its own."""
    hidden = {
        "showticklabels": False,
        "showbackground": False,
        "gridcolor": "#e3e6ea",
        "zeroline": False,
    }
    figure.update_scenes(xaxis=hidden, yaxis=hidden, zaxis=hidden, aspectmode="data")
    figure.update_layout(
        template="plotly_white",
        height=height,
        margin={"l": 55, "r": 20, "t": 45, "b": 45},
        font={"size": 13},
    )
    return figure.update_layout(**layout)
