"""What a path is: from a manifold and two ends to waypoints. A baseline is one too."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from einops import rearrange
from torch import Tensor

from manifold_steer import limits
from manifold_steer.geometry import paths
from manifold_steer.geometry.domain import Direction
from manifold_steer.manifolds import writes
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.part import Part
from manifold_steer.manifolds.paths.stretches import stretches
from manifold_steer.manifolds.writes import Destination, Write
from manifold_steer.running.interpolation import Stretch, run_smoothly
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs
from manifold_steer.running.runner import Runner


@dataclass(frozen=True)
class Route:
    """The waypoints of one path, for each pair of ends.

    Attributes:
        points: `[pair, waypoint, rank]`, in the manifold's subspace.
        coordinates: `[pair, waypoint, axis]`, what each waypoint asks for.
        places: where they lie on the path's own curve, if that is not at those coordinates.
        write: how they are written, if not by the trip's own write.
        intervention: the edits to make, for a path that is more than points to write.
        notes: figures that become further columns of a comparison's table.
        summary: those notes, in words.
    """

    points: Tensor
    coordinates: Tensor
    places: Tensor | None = None
    write: Write | None = None
    intervention: Intervention | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    summary: str = ""


@dataclass(frozen=True, kw_only=True)
class Trip:
    """The ends to travel between, and all else that the paths of one call share.

    Attributes:
        manifold: the fitted shape.
        parts: the manifold at each site that is written.
        runner: the model and the inputs, for a path that needs them.
        start, end: coordinates `[pair, axis]`.
        waypoints: how many to take, both ends included.
        write: how a waypoint enters an activation.
        own: the inputs' own coordinates `[input, axis]`, if the call has needed them.
        direction: which way to go round a circle.
        is_per_input: whether pair n is for input n alone. If not, every input takes every pair.
        seed: for a path that draws random numbers.
    """

    manifold: Manifold
    parts: Sequence[Part]
    runner: Runner
    start: Tensor
    end: Tensor
    waypoints: int
    write: Write
    own: Tensor | None = None
    direction: Direction = "shortest"
    is_per_input: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        limits.count("waypoints", self.waypoints, 2, limits.WAYPOINTS)
        for end in (self.start, self.end):
            self.manifold.spline(end)  # an error here names the end, and not a waypoint near it

    @cached_property
    def coordinates(self) -> Tensor:
        """`[pair, waypoint, axis]`, evenly spaced from each start to its end."""
        domain = self.manifold.space.domain
        return paths.straight(domain, self.start, self.end, self.waypoints, self.direction)

    @cached_property
    def points(self) -> Tensor:
        """The manifold at those coordinates, `[pair, waypoint, rank]`."""
        return self.manifold.spline(self.coordinates)

    def by_input(self, by_pair: Tensor) -> Tensor:
        """`[pair, waypoint, ...]` as an edit takes it: `[input, waypoint, ...]`, or one for all."""
        if self.is_per_input:
            return by_pair
        return rearrange(by_pair, "pair waypoint ... -> 1 (pair waypoint) ...")

    def intervention(self, route: Route) -> Intervention:
        """The edits that write a route's waypoints, pair after pair."""
        if route.intervention is not None:
            return route.intervention
        to = Destination(self.by_input(route.points), self.by_input(route.coordinates), self.own)
        return writes.intervention(self.parts, route.write or self.write, to)

    def follow(self, routes: Sequence[Route], drop: Sequence[str] = ()) -> list[Outputs]:
        """Run the model along each route. Outputs are `[input, pair, waypoint, ...]`.

        Where each input has its own pair, the second axis has size 1.
        """
        pairs = 1 if self.is_per_input else len(self.start)

        def by_pair(x: Tensor) -> Tensor:
            if x.shape[1] == 1:  # a route that writes nothing is run only once
                return x[:, None].expand(-1, pairs, self.waypoints, *x.shape[2:])
            return rearrange(x, "input (pair waypoint) ... -> input pair waypoint ...", pair=pairs)

        interventions = [self.intervention(route) for route in routes]
        smooth = [self._stretches(*pair) for pair in zip(routes, interventions, strict=True)]
        results = run_smoothly(self.runner, interventions, smooth, self.manifold.task.gives, drop)
        return [{name: by_pair(x) for name, x in outputs.items()} for outputs in results]

    def _stretches(self, route: Route, intervention: Intervention) -> list[Stretch]:
        places = route.coordinates if route.places is None else route.places
        return stretches(
            self.manifold.spline, places[:1] if self.is_per_input else places, intervention
        )


class Path(ABC):
    """A way from one place to another. Subclass it, and pass one to `steer` or `compare`.

    Attributes:
        name: of its row in a table.
        meaning: a few words on what it is, for the page.
        is_drawn: whether a comparison's page draws it, besides listing its scores.

    Example:
        >>> class Jump(ms.Path):
        ...     name = "jump"
        ...     meaning = "stays at the start for half of the way, then jumps to the end"
        ...
        ...     def route(self, trip):
        ...         ends = torch.linspace(0, 1, trip.waypoints).round().long() * -1
        ...         return ms.Route(trip.points[:, ends], trip.coordinates)
        >>> ms.compare(model, months, paths=["manifold", "linear", Jump()])
    """

    name: str
    meaning: str = ""
    is_drawn: bool = True

    @abstractmethod
    def route(self, trip: Trip) -> Route:
        """The waypoints between the trip's ends."""
