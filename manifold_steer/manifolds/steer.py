"""Steering inputs along one path."""

from dataclasses import replace

import torch
from torch import Tensor

from manifold_steer.concepts.values import Position
from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry.domain import Direction
from manifold_steer.manifolds.binding import bind
from manifold_steer.manifolds.manifold import Manifold, Place
from manifold_steer.manifolds.paths import Path, PathName, Pullback, Route, Trip, find_path
from manifold_steer.manifolds.paths.in_parts import RouteInParts, follow_in_parts, parts_of
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.manifolds.writes import PINNING, Write, chosen_write
from manifold_steer.running.adapter import Inputs, Model


@cpu_by_default
@torch.inference_mode(False)  # a path may need gradients
def steer(
    model: Model,
    manifold: Manifold,
    inputs: Inputs,
    start: Place | None,
    end: Place,
    path: PathName | Path = "manifold",
    write: Write | None = None,
    waypoints: int = 50,
    *,
    position: Position = None,
    direction: Direction = "shortest",
    axis: int | str | None = None,
    coordinates: Place | None = None,
    targets: Tensor | None = None,
) -> Trajectory:
    """Write each waypoint of a path into each input, and read what the model gives.

    Args:
        model: the one that the manifold was fitted on, in any form that `fit` takes.
        manifold: from `fit` or `load`.
        inputs: one input or several: texts, token ids, a tokenizer's output, series or tensors.
        start: a value or a coordinate, or a list with one for each input. None starts each input
            from its own place.
        end: a value or a coordinate, or a list with one for each input.
        path: "manifold" follows the shape, and "linear" the straight line. There are also
            "polyline", "geodesic" and "pullback", or any `Path`.
        write: how a waypoint enters an activation. "subspace" sets the manifold's components and
            keeps the rest, "full" replaces everything, and "shift" adds the step from the input's
            own place. "transport" adds that step too, and turns the input's offset from the
            manifold with it. By default "subspace", or "shift" when writing at every token.
        waypoints: how many to take, both ends included.
        position: the tokens to write at, as `fit` spells them. By default the fitted ones.
        direction: round a circle: "shortest", "increasing" or "decreasing".
        axis: on a surface, the one axis to move. Each input keeps its own place on the others.
        coordinates: the inputs' own places. By default they are located on the manifold.
        targets: outputs `[target, output]` for the pullback to follow.

    Returns:
        The outputs at each waypoint, as `.probs` or `.outputs`, and the places that they express.

    Example:
        >>> run = ms.steer("gpt2", months, ["Sales rose in"], start="January", end="June")
        >>> run.probs.shape  # [input, waypoint, 12 months and anything else]
        torch.Size([1, 50, 13])
    """
    is_geometric = isinstance(path, str) and path != Pullback.name  # it needs only its two ends
    path = find_path(path)
    if targets is not None:
        if not isinstance(path, Pullback):
            raise ValueError('targets are for path="pullback".')
        path = replace(path, targets=targets)
    binding = bind(model, manifold, position)
    write, axis = chosen_write(write, binding.parts), manifold.space.axis(axis)
    runner = binding.runner(inputs)
    count = len(runner.items)

    own = None
    if coordinates is not None:
        own = _for_each_input(manifold.targets(coordinates), count, "coordinates")
    elif write not in PINNING or axis is not None or start is None:
        own = manifold.coordinates_of(runner.activations)

    def place(where: Place | None, what: str) -> Tensor:
        if own is not None and where is None:
            return own
        given = manifold.targets(where, axis)  # type: ignore[arg-type]
        if own is None or axis is None:
            return given
        is_moved = torch.arange(given.shape[1]) == axis
        places = torch.where(is_moved, _for_each_input(given, count, what), own)
        manifold.check_places(places)
        return places

    starts, ends = place(start, "starts"), place(end, "ends")
    if len(starts) > 1 or len(ends) > 1:
        starts = _for_each_input(starts, count, "starts")
        ends = _for_each_input(ends, count, "ends")
    moves = manifold.space.domain.difference(starts, ends, direction)
    if direction != "shortest" and not moves.any():
        raise ValueError(
            f"{start!r} and {end!r} are one place, so the path would not move. "
            "For a whole turn of a circle, steer its two halves."
        )
    trip = Trip(
        manifold=manifold,
        parts=binding.parts,
        runner=runner,
        start=starts,
        end=ends,
        waypoints=waypoints,
        write=write,
        own=own,
        direction=direction,
        is_per_input=True,
    )
    route: Route | RouteInParts
    if is_geometric and len(parts_of(trip)) > 1:
        route, outputs = follow_in_parts(trip, path)
    else:
        route = path.route(trip)
        (outputs,) = trip.follow([route])
    return Trajectory.of(trip, path, route, {name: x[:, 0] for name, x in outputs.items()})


def _for_each_input(places: Tensor, count: int, what: str) -> Tensor:
    """One place, or one for each input, as `[input, axis]`."""
    if len(places) not in (1, count):
        raise ValueError(f"There are {count} inputs, but {len(places)} {what}.")
    return places.expand(count, -1)
