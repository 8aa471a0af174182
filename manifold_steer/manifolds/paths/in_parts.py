"""Following a path for a few inputs at a time, where each input has its own.

Such a path's waypoints take `[input, waypoint, rank]` numbers, which is far more than the outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.manifolds.paths.base import Path, Trip
from manifold_steer.manifolds.writes import Write
from manifold_steer.progress import progress
from manifold_steer.running.readout import Outputs

_NUMBERS = 2**23  # in the waypoints of one part: 64 MiB


@dataclass(frozen=True)
class RouteInParts:
    """Stands for a `Route` whose points are too many to keep. It works them out when asked."""

    path: Path
    trip: Trip
    coordinates: Tensor
    write: Write | None
    notes: dict[str, Any] = field(default_factory=dict)
    summary: str = ""

    @property
    def points(self) -> Tensor:
        trips = (_part(self.trip, rows) for rows in parts_of(self.trip))
        return torch.cat([self.path.route(trip).points for trip in trips])


def parts_of(trip: Trip) -> Sequence[slice]:
    """The pairs of each part."""
    size = max(1, _NUMBERS // (trip.waypoints * trip.manifold.subspace.rank))
    return [slice(first, first + size) for first in range(0, len(trip.start), size)]


def follow_in_parts(trip: Trip, path: Path) -> tuple[RouteInParts, Outputs]:
    """The route, and the outputs as `Trip.follow` gives them."""
    count = len(trip.start)
    outputs: Outputs = {}
    coordinates = []
    with progress(count, "inputs") as bar:
        for rows in parts_of(trip):
            part = _part(trip, rows)
            route = path.route(part)
            coordinates.append(route.coordinates)
            for name, x in part.follow([route])[0].items():
                if name not in outputs:
                    size = count * x[0].numel() * x.element_size()
                    limits.result_size(size)
                    outputs[name] = x.new_empty(count, *x.shape[1:])
                outputs[name][rows] = x
            bar.update(len(part.start))
    return RouteInParts(path, trip, torch.cat(coordinates), route.write), outputs


def _part(trip: Trip, rows: slice) -> Trip:
    return replace(
        trip,
        runner=trip.runner.part(rows),
        start=trip.start[rows],
        end=trip.end[rows],
        own=None if trip.own is None else trip.own[rows],
    )
