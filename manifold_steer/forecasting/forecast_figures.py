"""Forecasts along paths, with a slider over the waypoints."""

from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go
import torch
from plotly.subplots import make_subplots
from torch import Tensor

from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.report.style import path_colour, styled, text
from manifold_steer.running.readout import Outputs


def forecasts(runs: Mapping[str, Trajectory], natural: Outputs | None = None, row: int = 0) -> Any:
    """A panel for each path, of one input. The band spans the model's outermost quantiles.

    Args:
        runs: along the same coordinates. One named "unsteered" is drawn in every panel.
        natural: the unsteered outputs `[input, ...]`, if they are known and no run has them.
    """
    runs = dict(runs)
    still = natural["outputs"][row] if natural else None
    if "unsteered" in runs and len(runs) > 1:
        still = runs.pop("unsteered").outputs[row, 0]
    first = next(iter(runs.values()))
    _, count, horizon = first.outputs.shape
    columns = min(len(runs), 4)
    history = first.inputs[row][-horizon * max(1, 4 // columns) :]
    rows = -(-len(runs) // columns)
    figure = make_subplots(
        rows,
        columns,
        shared_xaxes="all",
        shared_yaxes="all",
        subplot_titles=[text(name) for name in runs],
        horizontal_spacing=0.03,
        vertical_spacing=0.3 / rows,
    )

    def moving(run: Trajectory, k: int) -> list[Tensor]:
        return [*run.quantiles[row, k, [0, -1]], run.outputs[row, k]]

    # It opens at the end of a lone path. Several differ most half way.
    opening = count - 1 if len(runs) == 1 else count // 2
    changing: list[int] = []  # the traces that the slider redraws
    for i, (name, run) in enumerate(runs.items()):
        colour = path_colour(name)
        band: dict[str, Any] = {"line_width": 0, "hoverinfo": "skip", "showlegend": False}
        shade = "rgba({}, {}, {}, 0.2)".format(*bytes.fromhex(colour[1:]))
        low, high, median = moving(run, opening)
        traces = [
            _line(low, **band),
            _line(high, **band, fill="tonexty", fillcolor=shade),
            _line(median, name="steered", line={"color": colour, "width": 2.5}, showlegend=not i),
            _line(
                history,
                -len(history),
                name="series",
                line={"color": "#48505a", "width": 1},
                showlegend=not i,
            ),
        ]
        if still is not None:
            dotted = {"color": "#48505a", "width": 1.5, "dash": "dot"}
            traces.append(_line(still, name="unsteered", line=dotted, showlegend=not i))
        changing += range(len(figure.data), len(figure.data) + 3)
        figure.add_traces(traces, i // columns + 1, i % columns + 1)

    places = first.coordinates.reshape(-1, count, first.manifold.space.domain.ndim)
    steps = [
        {
            "label": ", ".join(f"{x:.3g}" for x in u),
            "method": "restyle",
            "args": [
                {"y": [y.tolist() for run in runs.values() for y in moving(run, k)]},
                changing,
            ],
        }
        for k, u in enumerate(places[row % len(places)].tolist())
    ]
    slider = {
        "steps": steps,
        "active": opening,
        "currentvalue": {"prefix": f"commanded {text(first.manifold.name)}: "},
        "pad": {"t": 50},
    }
    # One range for every waypoint, so that a fading forecast is seen to fade.
    drawn = [
        history,
        *(run.outputs[row] for run in runs.values()),
        *([] if still is None else [still]),
    ]
    values = torch.cat([x.flatten() for x in drawn])
    low, high = values[values.isfinite()].aminmax()
    figure.update_yaxes(range=[float(low - 0.15 * (high - low)), float(high + 0.15 * (high - low))])
    figure.update_xaxes(title="steps ahead", row=rows)
    return styled(figure, 230 + 190 * rows, sliders=[slider])


def _line(y: Tensor, start: int = 0, **style: Any) -> Any:
    return go.Scatter(x0=start, y=y.tolist(), mode="lines", **style)
