"""The straight line, pushed out to the manifold's distance from the mean."""

from manifold_steer.geometry.paths import norm_matched
from manifold_steer.manifolds.paths import Path, Route, Trip


class NormMatched(Path):
    name = "norm-matched"
    meaning = "the straight line at the manifold's distance from the mean: is it merely too short?"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        return Route(norm_matched(trip.points), trip.coordinates)
