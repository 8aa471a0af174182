"""Plotly figures of manifolds, and of outputs along paths."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import plotly.graph_objects as go
import torch
from plotly.subplots import make_subplots
from torch import Tensor

from manifold_steer.forecasting.forecast_figures import forecasts
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.steer import Trajectory
from manifold_steer.report.style import (
    STILLS,
    evenly,
    path_colour,
    series_colour,
    styled,
    text,
    value_colours,
)
from manifold_steer.worlds.film import film, has_frames

if TYPE_CHECKING:
    from manifold_steer.evaluation.isometry import Isometry
    from manifold_steer.manifolds.scan import Scan


def _xyz(points: Tensor) -> dict[str, Any]:
    padded = torch.nn.functional.pad(points, (0, 3 - points.shape[-1])).float()
    return {name: x.numpy() for name, x in zip("xyz", padded.unbind(-1), strict=True)}


def _markers(points: Tensor, labels: list[Any], colours: Any) -> Any:
    """Points, with as many labels as can be read."""
    labels = [float(f"{x:.3g}") if isinstance(x, float) and abs(x) < 100 else x for x in labels]
    names, every = list(map(text, labels)), 1 if len(labels) <= 30 else len(labels) // 10
    shown = [name if i % every == 0 else "" for i, name in enumerate(names)]
    marker = {"size": 5 if every == 1 else 3, "color": colours}
    return go.Scatter3d(
        **_xyz(points),
        mode="markers+text",
        text=shown,
        hovertext=names,
        hoverinfo="text",
        marker=marker,
        showlegend=False,
    )


def shape(manifold: Manifold, runs: Mapping[str, Trajectory] | None = None) -> Any:
    """The manifold and some paths, in the three directions along which its centroids vary most."""
    spline, nodes = manifold.spline, manifold.spline(manifold.space.coordinates)
    view, figure = Subspace.fit(nodes, 3).project, go.Figure()
    if spline.domain.ndim == 1:
        curve = _xyz(view(spline(spline.mesh(600))))
        figure.add_scatter3d(
            **curve,
            mode="lines",
            line={"color": "#b4bac2", "width": 3},
            name="fitted curve",
            hoverinfo="skip",
        )
    elif spline.domain.ndim == 2:
        grey = [[0, "#b4bac2"], [1, "#b4bac2"]]
        figure.add_surface(
            **_xyz(view(spline(spline.mesh(48)))),
            colorscale=grey,
            opacity=0.35,
            showscale=False,
            hoverinfo="skip",
        )
    figure.add_trace(_markers(view(nodes), manifold.values, value_colours(manifold)))
    for name, run in (runs or {}).items():
        line = {"color": path_colour(name), "width": 8}
        figure.add_scatter3d(
            **_xyz(view(run.route.points[0])),
            mode="lines",
            line=line,
            name=f"{name} path",
            hoverinfo="name",
        )
    titles = {f"{axis}axis_title": "" for axis in "xyz"}
    camera = {"eye": {"x": 0.25, "y": -0.9, "z": 1.5}}
    return styled(
        figure,
        520,
        scene={**titles, "camera": camera},
        margin={"l": 0, "r": 0, "t": 10, "b": 0},
        legend={"x": 0.01, "y": 0.98},
    )


def trajectory(run: Trajectory) -> Any:
    return (forecasts if "quantiles" in run.results else along)({run.path: run})


def along(runs: Mapping[str, Trajectory]) -> Any:
    """The outputs along each path, averaged over the inputs, in the form that suits them."""
    first = next(iter(runs.values()))
    manifold = first.manifold
    if has_frames(first):
        return film(runs)
    if manifold.task.probabilities(first.results["behavior"]) is None:
        return positions(runs)
    on_grid = manifold.space.domain.ndim == 2 and len(manifold.task.answers) == len(manifold.values)
    return _film_strip(runs) if on_grid else _probabilities(runs)


def _panels(runs: Mapping[str, Trajectory], rows: int = 1) -> Any:
    titles = [f"{name} path" for name in runs]
    figure = make_subplots(
        rows, len(runs), shared_yaxes=True, subplot_titles=titles, horizontal_spacing=0.04
    )
    return figure.update_xaxes(title="fraction of the path", row=rows)


def _probabilities(runs: Mapping[str, Trajectory]) -> Any:
    figure, manifold = _panels(runs), next(iter(runs.values())).manifold
    answers, named = list(map(text, manifold.task.answers)), manifold.task.names_values
    colours = value_colours(manifold) if named else list(map(series_colour, range(len(answers))))
    for column, run in enumerate(runs.values(), 1):
        shares = run.probs.mean(0)[:, : len(answers)].T.numpy()
        t = torch.linspace(0, 1, shares.shape[1]).numpy()
        if len(answers) > 30:
            figure.add_heatmap(x=t, y=answers, z=shares, coloraxis="coloraxis", row=1, col=column)
            continue
        for i, (name, share) in enumerate(zip(answers, shares, strict=True)):
            line = {"color": colours[i], "width": 2.5}
            figure.add_scatter(
                x=t,
                y=share,
                name=name,
                legendgroup=str(i),
                showlegend=column == 1,
                line=line,
                row=1,
                col=column,
            )
    figure.update_yaxes(title="value" if len(answers) > 30 else "probability", col=1)
    return styled(
        figure,
        400,
        coloraxis={"colorscale": "Blues", "colorbar_title": "probability"},
        legend_tracegroupgap=0,
    )


def _film_strip(runs: Mapping[str, Trajectory]) -> Any:
    """Each node's probability, laid out at its coordinates, at a few waypoints."""
    first = next(iter(runs.values()))
    space, count = first.manifold.space, first.probs.shape[1]
    frames = evenly(count, STILLS)
    figure = make_subplots(
        len(runs),
        len(frames),
        row_titles=list(runs),
        column_titles=[f"t = {k / (count - 1):.2f}" for k in frames],
        horizontal_spacing=0.01,
        vertical_spacing=0.04,
    )
    y, x = space.coordinates.T.numpy()
    for row, run in enumerate(runs.values(), 1):
        shares, u = (
            run.probs.mean(0)[:, : len(space.values)],
            run.coordinates.reshape(-1, count, 2)[0],
        )
        for column, k in enumerate(frames, 1):
            cell = {"row": row, "col": column}
            figure.add_heatmap(
                x=x,
                y=y,
                z=shares[k].numpy(),
                text=list(map(text, space.values)),
                coloraxis="coloraxis",
                **cell,
            )
            marker = {"symbol": "x", "size": 9, "color": path_colour("linear")}
            figure.add_scatter(
                x=u[k, 1:].tolist(),
                y=u[k, :1].tolist(),
                mode="markers",
                marker=marker,
                name="commanded",
                showlegend=row == column == 1,
                **cell,
            )
    frame = {
        "showticklabels": False,
        "showgrid": False,
        "zeroline": False,
        "showline": True,
        "mirror": True,
        "linecolor": "#b4bac2",
    }
    figure.update_xaxes(**frame).update_yaxes(**frame, autorange="reversed")
    return styled(
        figure,
        90 + 135 * len(runs),
        coloraxis={"colorscale": "Blues", "colorbar_title": "probability"},
        legend={"orientation": "h", "y": -0.02},
    )


def positions(runs: Mapping[str, Trajectory]) -> Any:
    """The position read from each input's output, against the commanded one."""
    space = next(iter(runs.values())).manifold.space
    figure = _panels(runs, space.domain.ndim)
    for column, (name, run) in enumerate(runs.items(), 1):
        asked = run.route.coordinates
        reached = asked + space.domain.difference(asked, run.manifold.read(run.results))
        t = torch.linspace(0, 1, asked.shape[1]).numpy()
        for axis in range(space.domain.ndim):
            cell = {"row": axis + 1, "col": column}
            for one in reached[:16, :, axis]:
                figure.add_scatter(
                    x=t,
                    y=one.numpy(),
                    mode="lines",
                    line={"color": path_colour(name), "width": 1.2},
                    showlegend=False,
                    **cell,
                )
            line = {"color": "black", "dash": "dash", "width": 1.5}
            figure.add_scatter(
                x=t,
                y=asked[0, :, axis].numpy(),
                mode="lines",
                line=line,
                name="commanded",
                showlegend=column == axis + 1 == 1,
                **cell,
            )
            figure.update_yaxes(
                title=text(space.axes[axis] if space.axes else run.manifold.name),
                row=axis + 1,
                col=1,
            )
    return styled(figure, 120 + 260 * space.domain.ndim)


def layers(scan: "Scan") -> Any:
    figure, names = go.Figure(), list(map(str, scan.table.index))
    for column, colour in (("readability", "#7a7f87"), ("steerability", path_colour("manifold"))):
        figure.add_scatter(
            x=names, y=scan.table[column], name=column, mode="lines+markers", line={"color": colour}
        )
    chosen = {"symbol": "circle-open", "size": 18, "color": path_colour("linear"), "line_width": 2}
    figure.add_scatter(
        x=[str(scan.layer)],
        y=[scan.table.loc[scan.layer, "steerability"]],
        mode="markers",
        marker=chosen,
        name="chosen",
    )
    return styled(
        figure,
        400,
        xaxis={"title": "layer", "type": "category"},
        yaxis={"title": "share of a blind guess's error removed", "rangemode": "tozero"},
    )


def scalings(isometry: "Isometry") -> Any:
    drawings = isometry.mds()
    figure = make_subplots(
        1,
        len(drawings),
        specs=[[{"type": "scene"}] * len(drawings)],
        subplot_titles=list(drawings),
        horizontal_spacing=0,
    )
    for column, points in enumerate(drawings.values(), 1):
        points = points / points.abs().max()
        figure.add_trace(_markers(points, isometry.anchors, path_colour("manifold")), 1, column)
    styled(figure, 380, margin={"l": 0, "r": 0, "t": 30, "b": 0}, font={"size": 10})
    # In a box that fitted the data, a straight line would run out of the picture.
    return figure.update_scenes(
        aspectmode="cube",
        camera={"eye": {"x": 0.15, "y": -0.7, "z": 1.8}},
        **{f"{axis}axis": {"title": "", "range": [-1.1, 1.1]} for axis in "xyz"},
    )
