"""No write at all."""

import torch

from manifold_steer.manifolds.paths import Path, Route, Trip
from manifold_steer.running.intervention import Intervention


class Unsteered(Path):
    name = "unsteered"
    meaning = "no write: what each score is to begin with"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        at_the_mean = torch.zeros_like(trip.points)
        return Route(at_the_mean, trip.coordinates, intervention=Intervention())
