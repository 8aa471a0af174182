"""Forecasts along paths, with a slider over the waypoints."""

import math
from collections.abc import Mapping

import plotly.graph_objects as go
import torch
from plotly.colors import hex_to_rgb
from plotly.subplots import make_subplots
from torch import Tensor

from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.report.style import path_colour, styled, text

SERIES_COLOUR = "#48505a"
_MOST_COLUMNS = 4


def forecasts(runs: Mapping[str, Trajectory]) -> go.Figure:
    """A panel for each path, of the first input. The band spans the model's outermost quantiles.

    Args:
        runs: along the same coordinates. One named "unsteered" is drawn in every panel.
    """
    runs = dict(runs)
    unsteered = None
    if "unsteered" in runs and len(runs) > 1:
        unsteered = runs.pop("unsteered").outputs[0, 0]
    first = next(iter(runs.values()))
    _, waypoints, horizon = first.outputs.shape
    columns = min(len(runs), _MOST_COLUMNS)
    rows = math.ceil(len(runs) / columns)
    history = first.inputs[0][-horizon * (_MOST_COLUMNS // columns) :]
    figure = make_subplots(
        rows,
        columns,
        shared_xaxes="all",
        shared_yaxes="all",
        subplot_titles=[text(name) for name in runs],
        horizontal_spacing=0.03,
        vertical_spacing=0.3 / rows,
    )

    # The figure opens at the end of a lone path. Several paths differ most half way.
    opening = waypoints - 1 if len(runs) == 1 else waypoints // 2
    redrawn: list[int] = []  # the traces that the slider changes
    for index, (name, run) in enumerate(runs.items()):
        traces = _panel(_band_and_median(run, opening), history, unsteered, path_colour(name))
        if index > 0:
            traces = [trace.update(showlegend=False) for trace in traces]
        redrawn += range(len(figure.data), len(figure.data) + 3)
        figure.add_traces(traces, index // columns + 1, index % columns + 1)

    places = first.coordinates.reshape(-1, waypoints, first.manifold.space.domain.ndim)[0]
    steps = []
    for waypoint, place in enumerate(places.tolist()):
        lines = [y.tolist() for run in runs.values() for y in _band_and_median(run, waypoint)]
        label = ", ".join(f"{coordinate:.3g}" for coordinate in place)
        steps.append({"label": label, "method": "restyle", "args": [{"y": lines}, redrawn]})
    slider = {
        "steps": steps,
        "active": opening,
        "currentvalue": {"prefix": f"commanded {text(first.manifold.name)}: "},
        "pad": {"t": 50},
    }

    drawn = [history, unsteered, *(run.outputs[0] for run in runs.values())]
    figure.update_yaxes(range=fixed_range(drawn, margin=0.15))
    figure.update_xaxes(title="steps ahead", row=rows)
    return styled(figure, 230 + 190 * rows, sliders=[slider])


def fixed_range(drawn: list[Tensor | None], margin: float) -> list[float]:
    """One range of values for every waypoint, so that a fading forecast is seen to fade."""
    values = torch.cat([x.flatten() for x in drawn if x is not None])
    low, high = (float(end) for end in values[values.isfinite()].aminmax())
    return [low - margin * (high - low), high + margin * (high - low)]


def _band_and_median(run: Trajectory, waypoint: int) -> list[Tensor]:
    quantiles = run.quantiles[0, waypoint]
    return [quantiles[0], quantiles[-1], run.outputs[0, waypoint]]


def _panel(
    steered: list[Tensor], history: Tensor, unsteered: Tensor | None, colour: str
) -> list[go.Scatter]:
    """One path's traces. The first three are the band's two edges and the median."""
    low, high, median = steered
    edge = {"line_width": 0, "hoverinfo": "skip", "showlegend": False}
    shade = "rgba({}, {}, {}, 0.2)".format(*hex_to_rgb(colour))
    traces = [
        _line(low, **edge),
        _line(high, **edge, fill="tonexty", fillcolor=shade),
        _line(median, name="steered", line={"color": colour, "width": 2.5}),
        _line(history, x0=-len(history), name="series", line={"color": SERIES_COLOUR, "width": 1}),
    ]
    if unsteered is not None:
        dotted = {"color": SERIES_COLOUR, "width": 1.5, "dash": "dot"}
        traces.append(_line(unsteered, name="unsteered", line=dotted))
    return traces


def _line(values: Tensor, **style: object) -> go.Scatter:
    return go.Scatter(y=values.tolist(), mode="lines", **style)
