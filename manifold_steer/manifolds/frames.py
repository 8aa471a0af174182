"""Manifolds and trajectories as tables in long form."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from einops import rearrange
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.space import Space
from manifold_steer.manifolds.task import spell
from manifold_steer.running.readout import measures
from manifold_steer.running.site import spell_positions

if TYPE_CHECKING:
    from manifold_steer.manifolds.manifold import Manifold
    from manifold_steer.manifolds.trajectory import Trajectory

_MOST_ROWS = 50_000_000  # about 4 GB
_SHOWN_INPUTS, _SHOWN_WAYPOINTS = 8, 6


def place_columns(space: Space, coordinates: Tensor) -> dict[str, Any]:
    """The columns `coordinate` and `value` for coordinates `[row, axis]`.

    On a surface a coordinate is a tuple. The value is the one that lies nearest.
    """
    if space.domain.ndim == 1:
        places = pd.Series(coordinates[:, 0].numpy())
    else:
        places = pd.Series([tuple(row) for row in coordinates.tolist()], dtype=object)
    nearest = space.nearest(coordinates).numpy()
    values = pd.Series(list(space.values)).take(nearest).reset_index(drop=True)
    return {"coordinate": places, "value": values}


def manifold_frame(manifold: "Manifold") -> pd.DataFrame:
    """A row for each site, value and principal component."""
    coordinates = manifold.space.coordinates
    values = pd.DataFrame(place_columns(manifold.space, coordinates))
    frames = []
    for part in manifold.parts():
        position = spell_positions(part.site.positions)
        site = pd.DataFrame({"layer": [part.site.layer], "position": [position]})
        components = pd.DataFrame({"component": range(part.subspace.rank)})
        frame = site.merge(values, how="cross").merge(components, how="cross")
        frames.append(frame.assign(activation=part.spline(coordinates).flatten().numpy()))
    return pd.concat(frames, ignore_index=True)


def trajectory_frame(run: "Trajectory") -> pd.DataFrame:
    """A row for each input, waypoint and output."""
    labels, number_name, numbers = _outputs(run)
    limits.count("The table's number of rows", numbers.numel(), 0, _MOST_ROWS)
    frame = _waypoints(run).merge(labels, how="cross")
    return frame.assign(**{number_name: numbers.float().flatten().numpy()})


def reached_frame(run: "Trajectory") -> pd.DataFrame:
    """What the first few inputs reached, under what a few of the waypoints asked for."""
    rows = _waypoints(run, _SHOWN_INPUTS)
    shown = np.linspace(0, rows["waypoint"].max(), _SHOWN_WAYPOINTS).round()
    rows = rows[rows["waypoint"].isin(shown)]
    table = rows.pivot(index="input", columns="waypoint", values="reached")
    if run.prompts is not None:
        table.index = pd.Index(run.prompts[:_SHOWN_INPUTS])
    if len(run.route.coordinates) == 1:
        asked = rows[rows["input"] == 0]["value"]
        table.columns = pd.Index([f"to {spell(value)}" for value in asked])
    else:
        table.columns = pd.Index([f"waypoint {index}" for index in table.columns])
    return table


def _waypoints(run: "Trajectory", most_inputs: int | None = None) -> pd.DataFrame:
    """A row for each input and waypoint: what was asked for, and what was reached."""
    space = run.manifold.space
    results = {name: x[:most_inputs] for name, x in run.results.items()}
    inputs, waypoints = results["behavior"].shape[:2]
    frame = pd.DataFrame({"input": range(inputs)})
    if run.prompts is not None:
        frame["prompt"] = run.prompts[:inputs]
    frame = frame.merge(pd.DataFrame({"waypoint": range(waypoints)}), how="cross")

    def by_row(coordinates: Tensor) -> Tensor:
        shaped = coordinates.reshape(-1, waypoints, space.domain.ndim)
        shaped = shaped[:inputs].expand(inputs, -1, -1)
        return rearrange(shaped, "input waypoint coordinate -> (input waypoint) coordinate")

    reached = place_columns(space, by_row(run.manifold.expressed(results)))
    return frame.assign(
        path=run.path,
        **place_columns(space, by_row(run.coordinates)),
        reached=reached["coordinate" if space.continuous else "value"],
        **{name: x.float().flatten().numpy() for name, x in measures(results).items()},
    )


def _outputs(run: "Trajectory") -> tuple[pd.DataFrame, str, Tensor]:
    """The outputs' labels, the name of their numbers, and those as `[input, waypoint, output]`."""
    task = run.manifold.task
    if task.gives == "answers":
        answers = [*task.answers, "(other)"][: run.probs.shape[-1]]
        return pd.DataFrame({"answer": answers}), "probability", run.probs

    # A picture has no place in a table, so the readout's own summary of it is given.
    numbers = run.outputs if run.outputs.ndim == 3 else run.results["behavior"]
    is_behavior = numbers is run.results["behavior"]
    is_labelled = is_behavior and len(run.readout.labels) == numbers.shape[-1]
    labels = list(run.readout.labels) if is_labelled else np.arange(numbers.shape[-1])
    is_probability = is_behavior and task.gives == "distribution"
    return pd.DataFrame({"output": labels}), "probability" if is_probability else "level", numbers
