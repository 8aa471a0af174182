"""The straight line, which is what a steering vector follows."""

from manifold_steer.geometry.paths import chord
from manifold_steer.manifolds.paths.base import Path, Route, Trip


class Linear(Path):
    name = "linear"
    meaning = "the straight line between the same two ends, as a steering vector goes"

    def route(self, trip: Trip) -> Route:
        return Route(chord(trip.points), trip.coordinates)
