"""The named paths, as points of a manifold's subspace."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from manifold_steer import limits
from manifold_steer.geometry import paths
from manifold_steer.geometry.domain import Direction
from manifold_steer.geometry.geodesic import geodesics
from manifold_steer.manifolds.manifold import Manifold

PATHS = ("manifold", "linear", "polyline", "geodesic", "pullback")


@dataclass(frozen=True)
class Route:
    points: Tensor  # [pair, waypoint, rank]
    coordinates: Tensor  # [pair, waypoint, axis]: what each waypoint asks for
    notes: dict[str, Any] = field(default_factory=dict)  # of an optimised path


def route(
    manifold: Manifold,
    path: str,
    start: Tensor,
    end: Tensor,
    waypoints: int,
    direction: Direction = "shortest",
) -> Route:
    """A path that needs no model, between coordinates `[pair, axis]`.

    "pullback" gives the chord, from which `Pullback.bend` starts.
    """
    if path not in PATHS:
        raise ValueError(f"Unknown path {path!r}: choose {', '.join(PATHS)}.")
    waypoints = limits.count("waypoints", waypoints, 2, limits.WAYPOINTS)
    spline, space = manifold.spline, manifold.space
    spline(start), spline(end)  # an error here names the end itself, not a waypoint near it
    if path == "geodesic":
        u = geodesics(spline, start, end, waypoints, direction)
    else:
        u = paths.straight(space.domain, start, end, waypoints, direction)
    if path == "polyline":
        return Route(paths.polyline(spline, u, space.coordinates, space.step), u)
    return Route(spline(u) if path in ("manifold", "geodesic") else paths.chord(spline(u)), u)
