"""Figures of a time-series model's factors: by layer, by step, and under a knob."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import torch
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots
from torch import Tensor
from torch.nn.functional import pad

from manifold_steer.evaluation.quadrants import HIGH, ORGANISED
from manifold_steer.forecasting.instrument import Clouds
from manifold_steer.geometry.points import COLLAPSE, relative_spread
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.report.style import evenly, path_colour, series_colour, styled, text
from manifold_steer.signals import Sweep

_TRACKED_TITLES = {
    "monotone_order_score": "monotone order",
    "spearman_latent_vs_linear": "straight-line order",
    "endpoint_separation": "arc spread, in steps",
    "probe_r2": "probe R²",
}
_SCORE_TITLES = _TRACKED_TITLES | {
    "spearman_latent_vs_geodesic": "order along the shape",
    "trustworthiness": "trustworthiness",
}
_LEGEND_SCORE = "probe_r2"
"""Every parameter and layer has this score, so its lines make a complete legend."""
_VERDICT_COLOURS = {"absent": "#e3e6ea", "readable only": "#f3c57c", "writable": "#8ccfb0"}
_GREY, _LIGHT_GREY = "#7a7f87", "#c9ced4"

_DECIMALS = 4
"""A page holds every number of its figures, so they are rounded to keep it small."""
_PANELS_ACROSS = 3
_MOST_WIDE_CELLS = 8
_LAYERS_BESIDE_A_KNOB = 4
_FEWEST_NOTCHES, _MOST_NOTCHES = 16, 150
_SAMPLES_IN_A_KNOB = 2**18
"""Each notch of a knob holds a whole series, so long series get fewer notches."""


def by_layer(table: pd.DataFrame) -> go.Figure:
    """A panel for each score, and a line for each parameter."""
    figure = make_subplots(
        rows=2,
        cols=_PANELS_ACROSS,
        subplot_titles=list(_SCORE_TITLES.values()),
        vertical_spacing=0.16,
    )
    for index, (name, rows) in enumerate(_by_parameter(table).items()):
        for panel, score in enumerate(_SCORE_TITLES):
            line = _line(
                rows["layer"].map(text),
                rows[score],
                name=name,
                colour=series_colour(index),
                in_legend=score == _LEGEND_SCORE,
            )
            row, column = divmod(panel, _PANELS_ACROSS)
            figure.add_trace(line, row=row + 1, col=column + 1)
    figure.update_xaxes(type="category")
    figure.update_xaxes(title="layer", row=2)
    figure.update_yaxes(rangemode="tozero")
    return styled(figure, height=540)


def by_step(table: pd.DataFrame) -> go.Figure:
    """A row for each parameter, a column for each score, and a line for each layer."""
    parameters = _by_parameter(table)
    layers = table["layer"].unique().tolist()
    colours = sample_colorscale("Viridis", np.linspace(0.9, 0, len(layers)).tolist())
    figure = make_subplots(
        rows=len(parameters),
        cols=len(_TRACKED_TITLES),
        shared_xaxes="all",
        column_titles=list(_TRACKED_TITLES.values()),
        vertical_spacing=0.12 / len(parameters),
    )
    for row, (name, rows) in enumerate(parameters.items(), start=1):
        figure.update_yaxes(title=name, row=row, col=1)
        for layer, colour in zip(layers, colours, strict=True):
            at_layer = rows[rows["layer"] == layer]
            for column, score in enumerate(_TRACKED_TITLES, start=1):
                line = _line(
                    at_layer["step"],
                    at_layer[score],
                    name=text(layer),
                    colour=colour,
                    in_legend=row == 1 and score == _LEGEND_SCORE,
                )
                figure.add_trace(line, row=row, col=column)
    figure.update_xaxes(title="step", row=len(parameters))
    figure.update_yaxes(rangemode="tozero")
    return styled(figure, height=100 + 200 * len(parameters), legend={"title": "layer"})


def quadrants(table: pd.DataFrame) -> go.Figure:
    """A point for each parameter and layer. A collapsed cloud, which has no scores, sits at 0."""
    figure = go.Figure()
    for index, (name, rows) in enumerate(_by_parameter(table).items()):
        sizes = [16 if is_chosen else 7 for is_chosen in rows["chosen"]]
        figure.add_scatter(
            x=_rounded(rows["probe_r2"].clip(lower=0)),
            y=_rounded(rows["order"].fillna(0)),
            name=name,
            mode="markers",
            hovertext=[f"layer {text(layer)}" for layer in rows["layer"]],
            marker={"color": series_colour(index), "size": sizes},
        )

    dotted = {"line_color": _GREY, "line_dash": "dot", "line_width": 1}
    figure.add_vline(HIGH, **dotted)
    figure.add_hline(ORGANISED, **dotted)
    for probe, x in {"low": HIGH / 2, "high": (1 + HIGH) / 2}.items():
        for geometry, y in {"organised": 1.07, "collapsed": ORGANISED / 3}.items():
            label = f"probe {probe}, geometry {geometry}"
            figure.add_annotation(x=x, y=y, text=label, showarrow=False, font={"color": _GREY})
    return styled(
        figure,
        height=480,
        xaxis={"title": "probe R², with 0 for anything lower", "range": [-0.05, 1.05]},
        yaxis={"title": "order", "range": [-0.05, 1.12]},
        showlegend=True,
    )


def verdicts(table: pd.DataFrame) -> go.Figure:
    """A cell for each layer of each factor that was scanned."""
    rows = table.dropna(subset="verdict").drop_duplicates(["factor", "layer"])
    labels = rows["verdict"].tolist()
    if rows["layer"].nunique() > _MOST_WIDE_CELLS:
        labels = [label.replace(" ", "<br>") for label in labels]
    cells = go.Heatmap(
        x=rows["layer"].map(text).tolist(),
        y=rows["factor"].map(text).tolist(),
        z=[list(_VERDICT_COLOURS).index(verdict) for verdict in rows["verdict"]],
        text=labels,
        hovertext=[
            f"readability {row.readability:.2f}, steerability {row.steerability:.2f}"
            for row in rows.itertuples()
        ],
        hoverinfo="text",
        texttemplate="%{text}",
        colorscale=list(_VERDICT_COLOURS.values()),
        zmin=0,
        zmax=len(_VERDICT_COLOURS) - 1,
        showscale=False,
        xgap=3,
        ygap=3,
    )
    return styled(
        go.Figure(cells),
        height=100 + 48 * rows["factor"].nunique(),
        xaxis={"title": "layer", "type": "category", "showgrid": False},
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False},
    )


class _Plane(NamedTuple):
    """A layer's cloud in its first two principal components."""

    title: str
    points: Tensor  # [place, 2], within ±1


def knob(sweep: Sweep, clouds: Clouds, collapse_below: float) -> go.Figure:
    """A slider that moves the signal, and its point in the principal plane of several layers."""
    # Only the sweep's first repeat is shown.
    count = len(sweep.coordinates.unique(dim=0))
    places = sweep.coordinates[:count].cpu()
    series = sweep.series[:count].cpu().double().round(decimals=_DECIMALS)
    layers = list(clouds)
    shown_layers = [layers[index] for index in evenly(len(layers), _LAYERS_BESIDE_A_KNOB)]
    planes = [_plane(text(layer), clouds[layer][:count], collapse_below) for layer in shown_layers]

    whole_row = [{"colspan": len(planes)}] + [None] * (len(planes) - 1)
    figure = make_subplots(
        rows=2,
        cols=len(planes),
        specs=[whole_row, [{}] * len(planes)],
        row_heights=[0.35, 0.65],
        vertical_spacing=0.17,
        horizontal_spacing=0.03,
        subplot_titles=["the signal", *(plane.title for plane in planes)],
    )
    _draw_signal(figure, series)
    for column, plane in enumerate(planes, start=1):
        _draw_plane(figure, column, plane, places, is_circle=bool(sweep.period[0]))
    figure.update_traces(hoverinfo="skip")
    slider = _slider(sweep, places, series, planes)
    return styled(figure, height=560, sliders=[slider], showlegend=False)


def _plane(layer: str, points: Tensor, collapse_below: float) -> _Plane:
    points = points.cpu().double()
    if relative_spread(points.numpy()) <= max(collapse_below, COLLAPSE):
        return _Plane(f"layer {layer}: collapsed", points.new_zeros(len(points), 2))
    subspace = Subspace.fit(points, rank=2)
    # A cloud on a straight line has only one component.
    components = pad(subspace.project(points), (0, 2 - subspace.rank))
    scaled = components / components.abs().max()
    share = float(subspace.variances.sum() / points.var(0).sum())
    return _Plane(f"layer {layer}: {share:.0%} of variance", scaled.round(decimals=_DECIMALS))


def _draw_signal(figure: go.Figure, series: Tensor) -> None:
    line = {"color": path_colour("linear"), "width": 1.5}
    figure.add_scatter(y=series[0].tolist(), line=line, row=1, col=1)
    # The range is fixed, so that nothing but the signal moves.
    samples = series[series.isfinite()]
    low, high = float(samples.min()), float(samples.max())
    margin = 0.1 * (high - low)
    figure.update_yaxes(range=[low - margin, high + margin], row=1)


def _draw_plane(
    figure: go.Figure, column: int, plane: _Plane, places: Tensor, is_circle: bool
) -> None:
    """Two traces: the whole cloud, and a ring round the current point."""
    x, y = plane.points.T.tolist()
    is_curve = places.shape[1] == 1
    figure.add_scatter(
        x=x,
        y=y,
        mode="lines+markers" if is_curve else "markers",
        line={"color": _LIGHT_GREY, "width": 1},
        marker={
            "size": 5,
            "color": places[:, 0].tolist(),
            "colorscale": "Phase" if is_circle else "Viridis",
        },
        row=2,
        col=column,
    )
    ring = {"symbol": "circle-open", "size": 16, "color": path_colour("linear"), "line_width": 3}
    figure.add_scatter(x=x[:1], y=y[:1], mode="markers", marker=ring, row=2, col=column)

    bare = {"range": [-1.15, 1.15], "showticklabels": False, "showgrid": False, "zeroline": False}
    figure.update_xaxes(**bare, row=2, col=column)
    # The signal has the first x axis, so this panel's own is the next after its column's number.
    figure.update_yaxes(**bare, scaleanchor=f"x{column + 1}", row=2, col=column)


def _slider(sweep: Sweep, places: Tensor, series: Tensor, planes: list[_Plane]) -> dict[str, Any]:
    # The traces are the signal, and then each plane's cloud and ring. The clouds stay still.
    moving_traces = list(range(0, 2 * len(planes) + 1, 2))
    values = torch.stack(list(sweep.physical(places).values()), dim=1).tolist()
    affordable = _SAMPLES_IN_A_KNOB // series.shape[1]
    notch_count = min(max(affordable, _FEWEST_NOTCHES), _MOST_NOTCHES)

    notches = []
    for place in evenly(len(places), notch_count):
        rings = [plane.points[place].tolist() for plane in planes]
        moved = {
            "x": [None] + [[x] for x, _ in rings],
            "y": [series[place].tolist()] + [[y] for _, y in rings],
        }
        label = ", ".join(f"{value:.3g}" for value in values[place])
        notches.append({"label": label, "method": "restyle", "args": [moved, moving_traces]})
    return {"steps": notches, "currentvalue": {"prefix": f"{text(sweep.name)}: "}}


def _by_parameter(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each swept parameter, under a name that is safe to draw."""
    parameter_counts = table.groupby("factor")["parameter"].nunique()
    groups = {}
    for (factor, parameter), rows in table.groupby(["factor", "parameter"], sort=False):
        name = f"{factor}: {parameter}" if parameter_counts[factor] > 1 else factor
        groups[text(name)] = rows
    return groups


def _line(x: pd.Series, y: pd.Series, *, name: str, colour: str, in_legend: bool) -> go.Scatter:
    return go.Scatter(
        x=x.tolist(),
        y=_rounded(y),
        name=name,
        legendgroup=name,
        showlegend=in_legend,
        mode="lines+markers",
        line={"color": colour},
        marker={"size": 5},
    )


def _rounded(column: pd.Series) -> list[float]:
    return column.astype(float).round(_DECIMALS).tolist()
