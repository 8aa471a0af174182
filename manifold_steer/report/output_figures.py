"""Figures of a model's outputs along paths. Each takes trajectories by the name of their path."""

from collections.abc import Mapping

import numpy as np
from plotly.graph_objects import Figure
from plotly.subplots import make_subplots

from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.report.style import (
    LIGHT_GREY,
    MAX_LABELS,
    STILLS,
    evenly,
    path_colour,
    series_colour,
    styled,
    text,
    value_colours,
)

Runs = Mapping[str, Trajectory]

_MAX_LINES = 16
_PROBABILITY_SCALE = {"colorscale": "Blues", "colorbar_title": "probability"}


def outputs_along(runs: Runs) -> Figure:
    """The readout's own figure if it has one, and else the usual one."""
    own = _first(runs).readout.figure(runs)
    return usual_figure(runs) if own is None else own


def usual_figure(runs: Runs) -> Figure:
    """The answers' probabilities where there are those, and else the positions reached."""
    manifold = _first(runs).manifold
    if manifold.task.gives != "answers":
        return positions(runs)
    is_grid = manifold.space.domain.ndim == 2 and len(manifold.task.answers) == len(manifold.values)
    return _probabilities_on_grid(runs) if is_grid else _probabilities(runs)


def positions(runs: Runs) -> Figure:
    """The position read from each input's output, against the commanded one."""
    manifold = _first(runs).manifold
    space = manifold.space
    figure = _panels(runs, rows=space.domain.ndim)
    for column, (name, run) in enumerate(runs.items(), 1):
        asked = run.route.coordinates
        # Round a circle, take each reading on the same turn as its command.
        reached = asked + space.domain.difference(asked, manifold.expressed(run.results))
        line = {"x": np.linspace(0, 1, asked.shape[1]), "mode": "lines", "col": column}
        for axis in range(space.domain.ndim):
            for own in reached[:_MAX_LINES, :, axis]:
                style = {"color": path_colour(name), "width": 1.2}
                figure.add_scatter(
                    **line, y=own.numpy(), line=style, showlegend=False, row=axis + 1
                )
            figure.add_scatter(
                **line,
                y=asked[0, :, axis].numpy(),
                line={"color": "black", "dash": "dash", "width": 1.5},
                name="commanded",
                showlegend=column == 1 and axis == 0,
                row=axis + 1,
            )
    for row, title in enumerate(space.axes or [manifold.name] * space.domain.ndim, 1):
        figure.update_yaxes(title=text(title), row=row, col=1)
    return styled(figure, 120 + 260 * space.domain.ndim)


def _probabilities(runs: Runs) -> Figure:
    """A line for each answer, or a heat map of many, averaged over the inputs."""
    figure, manifold = _panels(runs), _first(runs).manifold
    answers = [text(answer) for answer in manifold.task.answers]
    are_many = len(answers) > MAX_LABELS
    if manifold.task.names_values:
        colours = value_colours(manifold)
    else:
        colours = [series_colour(index) for index in range(len(answers))]
    for column, run in enumerate(runs.values(), 1):
        by_answer = run.probs.mean(dim=0)[:, : len(answers)].T.numpy()
        shared = {"x": np.linspace(0, 1, by_answer.shape[1]), "row": 1, "col": column}
        if are_many:
            figure.add_heatmap(**shared, y=answers, z=by_answer, coloraxis="coloraxis")
            continue
        for index, answer in enumerate(answers):
            figure.add_scatter(
                **shared,
                y=by_answer[index],
                name=answer,
                legendgroup=str(index),
                showlegend=column == 1,
                line={"color": colours[index], "width": 2.5},
            )
    figure.update_yaxes(title="value" if are_many else "probability", col=1)
    return styled(figure, 400, coloraxis=_PROBABILITY_SCALE, legend_tracegroupgap=0)


def _probabilities_on_grid(runs: Runs) -> Figure:
    """Each value's probability, laid out at its coordinates, at a few waypoints."""
    space, waypoints = _first(runs).manifold.space, _first(runs).probs.shape[1]
    stills = evenly(waypoints, STILLS)
    figure = make_subplots(
        rows=len(runs),
        cols=len(stills),
        row_titles=[text(name) for name in runs],
        column_titles=[f"t = {waypoint / (waypoints - 1):.2f}" for waypoint in stills],
        horizontal_spacing=0.01,
        vertical_spacing=0.04,
    )
    down, across = space.coordinates.T.numpy()
    for row, run in enumerate(runs.values(), 1):
        probabilities = run.probs.mean(dim=0)[:, : len(space.values)]
        commanded = run.coordinates.reshape(-1, waypoints, 2)[0]
        for column, waypoint in enumerate(stills, 1):
            figure.add_heatmap(
                x=across,
                y=down,
                z=probabilities[waypoint].numpy(),
                text=[text(value) for value in space.values],
                coloraxis="coloraxis",
                row=row,
                col=column,
            )
            figure.add_scatter(
                x=[float(commanded[waypoint, 1])],
                y=[float(commanded[waypoint, 0])],
                mode="markers",
                marker={"symbol": "x", "size": 9, "color": path_colour("linear")},
                name="commanded",
                showlegend=row == 1 and column == 1,
                row=row,
                col=column,
            )
    bare = {"showticklabels": False, "showgrid": False, "zeroline": False}
    frame = {"showline": True, "mirror": True, "linecolor": LIGHT_GREY}
    figure.update_xaxes(**bare, **frame).update_yaxes(**bare, **frame, autorange="reversed")
    legend = {"orientation": "h", "y": -0.02}
    return styled(figure, 90 + 135 * len(runs), coloraxis=_PROBABILITY_SCALE, legend=legend)


def _panels(runs: Runs, rows: int = 1) -> Figure:
    figure = make_subplots(
        rows=rows,
        cols=len(runs),
        shared_yaxes=True,
        subplot_titles=[f"{text(name)} path" for name in runs],
        horizontal_spacing=0.04,
    )
    return figure.update_xaxes(title="fraction of the path", row=rows)


def _first(runs: Runs) -> Trajectory:
    return next(iter(runs.values()))
