"""Shapes in three dimensions: a manifold with its paths, and the drawings of an isometry."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from plotly.graph_objects import Figure, Scatter3d
from plotly.subplots import make_subplots
from torch import Tensor

from manifold_steer.concepts.values import Value
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.report.style import (
    LIGHT_GREY,
    MAX_LABELS,
    path_colour,
    rounded,
    styled,
    text,
    value_colours,
)

if TYPE_CHECKING:
    from manifold_steer.evaluation.isometry import Isometry


def shape(manifold: Manifold, runs: Mapping[str, Trajectory] | None = None) -> Figure:
    """The manifold and some paths, in the three directions along which its centroids vary most."""
    spline, figure = manifold.spline, Figure()
    centroids = spline(manifold.space.coordinates)
    view = Subspace.fit(centroids, 3)
    if spline.domain.ndim == 1:
        figure.add_scatter3d(
            **_xyz(view.project(spline(spline.mesh(600)))),
            mode="lines",
            line={"color": LIGHT_GREY, "width": 3},
            name="fitted curve",
            hoverinfo="skip",
        )
    elif spline.domain.ndim == 2:
        figure.add_surface(
            **_xyz(view.project(spline(spline.mesh(48)))),
            colorscale=[[0, LIGHT_GREY], [1, LIGHT_GREY]],
            opacity=0.35,
            showscale=False,
            hoverinfo="skip",
        )
    figure.add_trace(_markers(view.project(centroids), manifold.values, value_colours(manifold)))
    for name, run in (runs or {}).items():
        figure.add_scatter3d(
            **_xyz(view.project(run.route.points[0])),
            mode="lines",
            line={"color": path_colour(name), "width": 8},
            name=f"{text(name)} path",
            hoverinfo="name",
        )
    no_titles = {f"{axis}axis_title": "" for axis in "xyz"}
    return styled(
        figure,
        520,
        scene={**no_titles, "camera": {"eye": {"x": 0.25, "y": -0.9, "z": 1.5}}},
        margin={"l": 0, "r": 0, "t": 10, "b": 0},
        legend={"x": 0.01, "y": 0.98},
    )


def scalings(isometry: "Isometry") -> Figure:
    """Each of an isometry's distance matrices, drawn as points."""
    drawings = isometry.mds()
    figure = make_subplots(
        rows=1,
        cols=len(drawings),
        specs=[[{"type": "scene"}] * len(drawings)],
        subplot_titles=list(drawings),
        horizontal_spacing=0,
    )
    for column, points in enumerate(drawings.values(), 1):
        markers = _markers(points / points.abs().max(), isometry.anchors, path_colour("manifold"))
        figure.add_trace(markers, row=1, col=column)
    styled(figure, 380, margin={"l": 0, "r": 0, "t": 30, "b": 0}, font={"size": 10})
    # In a box that fitted the data, a straight line would run out of the picture.
    return figure.update_scenes(
        aspectmode="cube",
        camera={"eye": {"x": 0.15, "y": -0.7, "z": 1.8}},
        **{f"{axis}axis": {"title": "", "range": [-1.1, 1.1]} for axis in "xyz"},
    )


def _xyz(points: Tensor) -> dict[str, Any]:
    """Points `[..., 3 or fewer]` as plotly's arguments."""
    padded = torch.nn.functional.pad(points, (0, 3 - points.shape[-1])).float()
    return {name: x.numpy() for name, x in zip("xyz", padded.unbind(-1), strict=True)}


def _markers(points: Tensor, values: Sequence[Value], colours: str | list[str]) -> Scatter3d:
    """Points, with as many labels as can be read."""
    names = [text(rounded(value)) for value in values]
    every = 1 if len(names) <= MAX_LABELS else len(names) // 10
    return Scatter3d(
        **_xyz(points),
        mode="markers+text",
        text=[name if index % every == 0 else "" for index, name in enumerate(names)],
        hovertext=names,
        hoverinfo="text",
        marker={"size": 5 if every == 1 else 3, "color": colours},
        showlegend=False,
    )
