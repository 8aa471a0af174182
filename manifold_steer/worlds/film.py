"""Predicted frames along paths: a film strip for each, and a slider through every waypoint."""

from collections.abc import Mapping
from typing import Any

from einops import rearrange
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots
from plotly.utils import image_array_to_data_uri
from torch import Tensor

from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.report.style import STILLS, evenly, path_colour, styled, text

_STEPS_SHOWN = 3
"""Of a model that predicts several steps, the first, middle and last go down the page."""


def film(runs: Mapping[str, Trajectory]) -> Figure:
    """A row for each path, with the first input's frames. The slider plays the first column."""
    first_run = next(iter(runs.values()))
    pictures = {name: _pictures(run) for name, run in runs.items()}
    labels = [_label(place) for place in first_run.route.coordinates[0]]
    stills = evenly(len(labels), STILLS)
    opening = len(labels) // 2
    column_waypoints = [opening, *stills]

    figure = make_subplots(
        rows=len(runs),
        cols=len(column_waypoints),
        column_titles=["slider", *(labels[waypoint] for waypoint in stills)],
        horizontal_spacing=0.006,
        vertical_spacing=0.04,
    )
    for row, name in enumerate(runs, start=1):
        for column, waypoint in enumerate(column_waypoints, start=1):
            figure.add_image(source=pictures[name][waypoint], hoverinfo="skip", row=row, col=column)
        title = {"text": f"{name} path", "font": {"color": path_colour(name)}}
        figure.update_yaxes(title=title, row=row, col=1)
    _draw_borders(figure)
    figure.update_annotations(font_size=13)

    first_column = [row * len(column_waypoints) for row in range(len(runs))]
    notches: list[dict[str, Any]] = []
    for waypoint, label in enumerate(labels):
        sources = [pictures[name][waypoint] for name in runs]
        notches.append(
            {"label": label, "method": "restyle", "args": [{"source": sources}, first_column]}
        )
    slider = {
        "active": opening,
        "currentvalue": {"prefix": f"{text(first_run.manifold.name)}: "},
        "steps": notches,
    }
    step_count = _shown_frames(first_run).shape[1]
    return styled(figure, height=150 + 130 * step_count * len(runs), sliders=[slider])


def _draw_borders(figure: Figure) -> None:
    """Make the axes plain frames round the pictures, and heavier in the slider's column."""
    for update_axes in (figure.update_xaxes, figure.update_yaxes):
        update_axes(showticklabels=False, showgrid=False, zeroline=False, constrain="domain")
        update_axes(showline=True, mirror=True, linecolor="#b4bac2")
        update_axes(linecolor="black", linewidth=2, col=1)


def _label(place: Tensor) -> str:
    # Rounding first keeps a coordinate of 0 from being shown as 1e-17.
    return ", ".join(f"{value:.2g}" for value in place.round(decimals=9).tolist())


def _shown_frames(run: Trajectory) -> Tensor:
    """The first input's frames, `[waypoint, step, channel, y, x]`."""
    frames = rearrange(run.outputs[0], "waypoint ... channel y x -> waypoint (...) channel y x")
    return frames[:, evenly(frames.shape[1], _STEPS_SHOWN)]


def _pictures(run: Trajectory) -> list[str]:
    """A PNG for each waypoint, with its steps one below another."""
    strips = rearrange(
        _shown_frames(run), "waypoint step channel y x -> waypoint (step y) x channel"
    )
    return [_png(strip) for strip in strips]


def _png(picture: Tensor) -> str:
    """A grey or colour picture `[y, x, channel]` as a data URI. Floats should lie in [0, 1]."""
    if picture.is_floating_point():
        picture = (255 * picture.clamp(0, 1)).round()
    colour = picture.byte().expand(-1, -1, 3)
    return image_array_to_data_uri(colour.contiguous().numpy())
