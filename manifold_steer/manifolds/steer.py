"""Steering inputs along one path."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from manifold_steer.concepts.concept import Position
from manifold_steer.geometry.domain import Direction
from manifold_steer.manifolds.manifold import Manifold, along, per_row
from manifold_steer.manifolds.pullback import Pullback, as_path
from manifold_steer.manifolds.routes import Route, route
from manifold_steer.running.adapter import Adapter, Outputs


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory:
    """What a model gave at each waypoint. Tensors are on the CPU."""

    manifold: Manifold
    path: str
    write: str
    engine: str  # "replay" or "hook"
    inputs: list[Any]  # as the model saw them: for a language model, token ids
    route: Route
    results: Outputs  # all that the readout gave, `[input, waypoint, ...]`

    @property
    def probs(self) -> Tensor:
        """`[input, waypoint, values + other]`."""
        if not self.manifold.behavior.is_distribution:
            raise AttributeError("This model's outputs are not probabilities; see `.outputs`.")
        return self.results["behavior"]

    @property
    def outputs(self) -> Tensor:
        """`[input, waypoint, ...]`: median forecasts, frames, or what the readout returns."""
        return self.results.get("outputs", self.results["behavior"])

    @property
    def quantiles(self) -> Tensor:
        """`[input, waypoint, quantile, step]`, of a forecaster."""
        if "quantiles" not in self.results:
            raise AttributeError("Only a forecaster has quantiles.")
        return self.results["quantiles"]

    @property
    def points(self) -> Tensor:
        """`[waypoint, width]`, with `[input]` in front when each input has a path of its own."""
        return self.manifold.subspace.lift(self.route.points).float().squeeze(0)

    @property
    def coordinates(self) -> Tensor:
        """The commanded coordinates, shaped as `points`: `[waypoint]`, or `[waypoint, axis]`."""
        spline = self.manifold.spline
        u = spline.low + spline.domain.wrap(self.route.coordinates - spline.low)
        return u.squeeze(-1).squeeze(0)

    @property
    def reached(self) -> Tensor:
        """The coordinates that the outputs express: `[input, waypoint]`, then any `[axis]`."""
        return self.manifold.read(self.results).squeeze(-1)

    @property
    def notes(self) -> dict[str, Any]:
        """Of a pullback: whether it converged, and its recovery R² beside the chord's."""
        return self.route.notes

    @property
    def summary(self) -> str:
        """The notes of a pullback, in words."""
        if not (notes := self.notes):
            return ""
        return (
            f"The pullback {'converged' if notes['converged'] else 'did NOT converge'} in "
            f"{notes['evaluations']} evaluations. Its recovery R² is {notes['recovery']:.2f}, and "
            f"the chord's is {notes['chord_recovery']:.2f}."
        )

    def plot(self) -> Any:
        """A plotly figure of the outputs along the path."""
        from manifold_steer.report.figures import trajectory

        return trajectory(self)

    def __repr__(self) -> str:
        inputs, waypoints = self.results["behavior"].shape[:2]
        return (
            f"Trajectory({self.manifold.name!r}, {self.path} path, {self.write} write, "
            f"{inputs} inputs × {waypoints} waypoints, on {self.engine}) {self.summary}"
        ).strip()


def steer(
    adapter: Adapter,
    manifold: Manifold,
    inputs: Any,
    start: Any,
    end: Any,
    path: str | Pullback,
    write: str,
    waypoints: int,
    position: Position,
    direction: Direction,
    axis: int | str | None,
    coordinates: Any,
    targets: Tensor | None,
) -> Trajectory:
    """See `manifold_steer.steer`."""
    path, pullback = as_path(path)
    if targets is not None:
        if pullback is None:
            raise ValueError('targets are for path="pullback".')
        pullback = replace(pullback, targets=targets)
    sweeper, axis = manifold.on(adapter, inputs, position), manifold.space.axis(axis)
    count, own = len(sweeper.items), None
    if coordinates is not None:
        own = per_row(manifold.space.several(coordinates), count, "coordinates")
    elif write == "shift" or axis is not None or start is None:
        own = manifold.place(sweeper.activations)

    def at(where: Any) -> Tensor:
        return along(manifold.space.several(where, axis), axis, own)

    ends = own if start is None and own is not None else at(start), at(end)
    if any(len(u) > 1 for u in ends):
        ends = per_row(ends[0], count, "starts"), per_row(ends[1], count, "ends")
    if direction != "shortest" and not manifold.space.domain.difference(*ends, direction).any():
        raise ValueError(
            f"{start!r} and {end!r} are one place, so the path would not move. "
            "For a whole turn of a circle, steer its two halves."
        )
    way = route(manifold, path, *ends, waypoints, direction)
    if pullback:
        way = pullback.bend(manifold, sweeper, way, write, own, per_input=True)
    (results,) = sweeper([manifold.edit(way.points, write, own)])
    data = [item.data for item in sweeper.items]
    return Trajectory(manifold, path, write, sweeper.engine, data, way, results)
