"""Figures of a time-series model's factors: by layer, by step, and under a knob."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import torch
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots
from torch import Tensor

from manifold_steer.evaluation.quadrants import HIGH, ORGANISED
from manifold_steer.forecasting.instrument import Clouds
from manifold_steer.geometry.points import COLLAPSE, relative_spread
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.report.style import evenly, path_colour, series_colour, styled, text
from manifold_steer.signals import Sweep

_TRACKED = {
    "monotone_order_score": "monotone order",
    "spearman_latent_vs_linear": "straight-line order",
    "endpoint_separation": "arc spread, in steps",
    "probe_r2": "probe R²",
}
_SCORES = _TRACKED | {
    "spearman_latent_vs_geodesic": "order along the shape",
    "trustworthiness": "trustworthiness",
}
_VERDICTS = {"absent": "#e3e6ea", "readable only": "#f3c57c", "writable": "#8ccfb0"}
_PANELS = 4  # layers beside a knob
_NOTCHES, _SAMPLES = 150, 2**18  # the most places on a knob, and samples in all of their series


def _by_parameter(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each swept parameter, under a name that is safe to draw."""
    several = table.groupby("factor")["parameter"].nunique() > 1
    return {
        text(f"{factor}: {parameter}" if several[factor] else factor): rows
        for (factor, parameter), rows in table.groupby(["factor", "parameter"], sort=False)
    }


def _numbers(column: pd.Series) -> list[float]:
    return column.astype(float).round(4).tolist()


def _line(x: pd.Series, y: pd.Series, name: str, colour: str, listed: bool) -> Any:
    return go.Scatter(
        x=x.tolist(),
        y=_numbers(y),
        name=name,
        legendgroup=name,
        showlegend=listed,
        mode="lines+markers",
        line={"color": colour},
        marker={"size": 5},
    )


def by_layer(table: pd.DataFrame) -> Any:
    """A panel for each score, and a line for each parameter."""
    figure = make_subplots(2, 3, subplot_titles=list(_SCORES.values()), vertical_spacing=0.16)
    for i, (name, rows) in enumerate(_by_parameter(table).items()):
        for k, key in enumerate(_SCORES):
            line = _line(
                rows["layer"].map(text), rows[key], name, series_colour(i), key == "probe_r2"
            )
            figure.add_trace(line, k // 3 + 1, k % 3 + 1)
    figure.update_xaxes(type="category").update_xaxes(title="layer", row=2)
    return styled(figure.update_yaxes(rangemode="tozero"), 540)


def by_step(table: pd.DataFrame) -> Any:
    """A row for each parameter, a column for each score, and a line for each layer."""
    parameters, layers = _by_parameter(table), list(dict.fromkeys(table["layer"]))
    colours = sample_colorscale("Viridis", np.linspace(0.9, 0, len(layers)).tolist())
    figure = make_subplots(
        len(parameters),
        len(_TRACKED),
        shared_xaxes="all",
        column_titles=list(_TRACKED.values()),
        vertical_spacing=0.12 / len(parameters),
    )
    for row, (name, rows) in enumerate(parameters.items(), 1):
        figure.update_yaxes(title=name, row=row, col=1)
        for layer, colour in zip(layers, colours, strict=True):
            own = rows[rows["layer"] == layer]
            for column, key in enumerate(_TRACKED, 1):
                listed = row == 1 and key == "probe_r2"
                figure.add_trace(
                    _line(own["step"], own[key], text(layer), colour, listed), row, column
                )
    figure.update_xaxes(title="step", row=len(parameters)).update_yaxes(rangemode="tozero")
    return styled(figure, 100 + 200 * len(parameters), legend={"title": "layer"})


def quadrants(table: pd.DataFrame) -> Any:
    """A point for each parameter and layer. A collapsed cloud, which has no scores, sits at 0."""
    figure = go.Figure()
    for i, (name, rows) in enumerate(_by_parameter(table).items()):
        figure.add_scatter(
            x=_numbers(rows["probe_r2"].clip(lower=0)),
            y=_numbers(rows["order"].fillna(0)),
            name=name,
            mode="markers",
            hovertext=[f"layer {text(layer)}" for layer in rows["layer"]],
            marker={"color": series_colour(i), "size": [16 if x else 7 for x in rows["chosen"]]},
        )
    rule = {"line_color": "#7a7f87", "line_dash": "dot", "line_width": 1}
    figure.add_vline(HIGH, **rule).add_hline(ORGANISED, **rule)
    for x, probe in ((HIGH / 2, "low"), ((1 + HIGH) / 2, "high")):
        for y, geometry in ((1.07, "organised"), (ORGANISED / 3, "collapsed")):
            label = f"probe {probe}, geometry {geometry}"
            figure.add_annotation(x=x, y=y, text=label, showarrow=False, font={"color": "#7a7f87"})
    return styled(
        figure,
        480,
        xaxis={"title": "probe R², with 0 for anything lower", "range": [-0.05, 1.05]},
        yaxis={"title": "order", "range": [-0.05, 1.12]},
        showlegend=True,
    )


def verdicts(table: pd.DataFrame) -> Any:
    """A cell for each layer of each factor that was scanned."""
    rows = table.dropna(subset="verdict").drop_duplicates(["factor", "layer"])
    wide = rows["layer"].nunique() > 8
    figure = go.Figure(
        go.Heatmap(
            x=rows["layer"].map(text).tolist(),
            y=rows["factor"].map(text).tolist(),
            z=[list(_VERDICTS).index(verdict) for verdict in rows["verdict"]],
            text=[x.replace(" ", "<br>") if wide else x for x in rows["verdict"]],
            hovertext=[
                f"readability {row.readability:.2f}, steerability {row.steerability:.2f}"
                for row in rows.itertuples()
            ],
            hoverinfo="text",
            texttemplate="%{text}",
            colorscale=list(_VERDICTS.values()),
            zmin=0,
            zmax=len(_VERDICTS) - 1,
            showscale=False,
            xgap=3,
            ygap=3,
        )
    )
    return styled(
        figure,
        100 + 48 * rows["factor"].nunique(),
        xaxis={"title": "layer", "type": "category", "showgrid": False},
        yaxis={"type": "category", "autorange": "reversed", "showgrid": False},
    )


def knob(sweep: Sweep, clouds: Clouds, collapse_below: float) -> Any:
    """A slider that moves the signal, and its point in the principal plane of several layers."""
    places = sweep.coordinates[: len(sweep.coordinates.unique(dim=0))].cpu()  # the first repeat
    series = sweep.series[: len(places)].cpu().double().round(decimals=4)
    layers = [list(clouds)[i] for i in evenly(len(clouds), _PANELS)]
    planes = [_plane(clouds[layer][: len(places)], collapse_below) for layer in layers]
    figure = make_subplots(
        2,
        len(layers),
        specs=[[{"colspan": len(layers)}, *[None] * (len(layers) - 1)], [{}] * len(layers)],
        row_heights=[0.35, 0.65],
        vertical_spacing=0.17,
        horizontal_spacing=0.03,
        subplot_titles=[
            "the signal",
            *(
                f"layer {text(layer)}: {share:.0%} of variance"
                if share
                else f"layer {text(layer)}: collapsed"
                for layer, (_, share) in zip(layers, planes, strict=True)
            ),
        ],
    )

    def moving(k: int) -> dict[str, list[Any]]:
        x, y = torch.stack([plane[k] for plane, _ in planes]).T[..., None].tolist()
        return {"x": [None, *x], "y": [series[k].tolist(), *y]}

    opening, colour = moving(0), path_colour("linear")
    figure.add_scatter(y=opening["y"][0], line={"color": colour, "width": 1.5}, row=1, col=1)
    scale = "Phase" if sweep.period[0] else "Viridis"
    for i, (plane, _) in enumerate(planes, 1):
        figure.add_scatter(
            x=plane[:, 0].tolist(),
            y=plane[:, 1].tolist(),
            mode="lines+markers" if places.shape[1] == 1 else "markers",
            line={"color": "#c9ced4", "width": 1},
            marker={"size": 5, "color": places[:, 0].tolist(), "colorscale": scale},
            row=2,
            col=i,
        )
        ring = {"symbol": "circle-open", "size": 16, "color": colour, "line_width": 3}
        figure.add_scatter(
            x=opening["x"][i], y=opening["y"][i], mode="markers", marker=ring, row=2, col=i
        )
        figure.update_yaxes(scaleanchor=f"x{i + 1}", row=2, col=i)
    # Fixed ranges, so that nothing but the signal and its point moves.
    low, high = (float(x) for x in series[series.isfinite()].aminmax())
    figure.update_yaxes(range=[low - 0.1 * (high - low), high + 0.1 * (high - low)], row=1)
    bare = {"range": [-1.15, 1.15], "showticklabels": False, "showgrid": False, "zeroline": False}
    figure.update_xaxes(**bare, row=2).update_yaxes(**bare, row=2)

    values = torch.stack(list(sweep.physical(places).values()), 1).tolist()
    steps = [
        {
            "label": ", ".join(f"{x:.3g}" for x in values[k]),
            "method": "restyle",
            "args": [moving(k), list(range(0, len(figure.data), 2))],
        }
        for k in evenly(len(places), min(_NOTCHES, max(16, _SAMPLES // series.shape[1])))
    ]
    slider = {"steps": steps, "currentvalue": {"prefix": f"{text(sweep.name)}: "}}
    return styled(figure.update_traces(hoverinfo="skip"), 560, sliders=[slider], showlegend=False)


def _plane(points: Tensor, collapse_below: float) -> tuple[Tensor, float]:
    """The first two principal components `[row, 2]`, within ±1, and their share of the variance."""
    if relative_spread(points.double().numpy()) <= max(collapse_below, COLLAPSE):
        return torch.zeros(len(points), 2), 0.0
    subspace = Subspace.fit(points, 2)
    plane = torch.nn.functional.pad(subspace.project(points), (0, 2 - subspace.rank))
    share = float(subspace.variances.sum() / points.double().var(0).sum())
    return (plane / plane.abs().max()).round(decimals=4), share
