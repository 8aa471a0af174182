"""What the baselines that add a vector share.

They push at the manifold's first site alone. The model carries a push on to its later layers, so
pushing at each would overshoot.
"""

from torch import Tensor

from manifold_steer.manifolds.paths import Route, Trip
from manifold_steer.running.edits import Add
from manifold_steer.running.intervention import Intervention


def first_site_activations(trip: Trip) -> Tensor:
    """The unsteered activations `[input, width]` that a push is added to."""
    return trip.runner.activations[:, trip.parts[0].columns]


def pushed(trip: Trip, *, directions: Tensor, own: Tensor, asked: Tensor) -> Route:
    """Add `directions @ (asked − own)` to each input, whatever the trip's write.

    These are `[width, r]`, `[input, r]` and `[pair, waypoint, r]`. The route's points are those of
    the first input.
    """
    part = trip.parts[0]
    points = trip.manifold.subspace.project(trip.runner.activations[0]).repeat(*asked.shape[:2], 1)
    points[..., part.components] += (asked - own[0]) @ (directions.T @ part.subspace.basis)
    edit = Add(trip.by_input(asked), directions, anchors=own)
    intervention = Intervention([(part.site, edit)])
    return Route(points, trip.coordinates, write="shift", intervention=intervention)


def redirected(trip: Trip, directions: Tensor) -> Route:
    """The manifold's own write, with each of its components sent along another direction."""
    part = trip.parts[0]
    if trip.own is None:
        own = part.subspace.project(first_site_activations(trip))
    else:
        own = part.spline(trip.own)
    return pushed(trip, directions=directions, own=own, asked=trip.points[..., part.components])
