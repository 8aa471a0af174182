"""The manifold as it would be with the values' labels shuffled."""

import torch

from manifold_steer.geometry.paths import straight
from manifold_steer.geometry.spline import Spline
from manifold_steer.manifolds.paths import Path, Route, Trip


class Shuffled(Path):
    name = "shuffled"
    meaning = "a curve through the values in a random order, between the same two: would any do?"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        space, spline = trip.manifold.space, trip.manifold.spline
        generator = torch.Generator().manual_seed(trip.seed)
        places = space.coordinates[torch.randperm(len(space.values), generator=generator)]
        shuffled = Spline(space.domain, places, spline(space.coordinates), spline.scale)
        start, end = places[space.nearest(trip.start)], places[space.nearest(trip.end)]
        on_the_way = straight(space.domain, start, end, trip.waypoints)
        return Route(shuffled(on_the_way), trip.coordinates, places=on_the_way)
