"""The path along the manifold itself."""

from manifold_steer.manifolds.paths.base import Path, Route, Trip


class Along(Path):
    name = "manifold"
    meaning = "along the fitted shape, at even steps in the concept"

    def route(self, trip: Trip) -> Route:
        return Route(trip.points, trip.coordinates)
