"""The shortest path on the manifold."""

from manifold_steer.geometry.geodesic import geodesics
from manifold_steer.manifolds.paths.base import Path, Route, Trip


class Geodesic(Path):
    name = "geodesic"
    meaning = "the shortest way on the fitted shape, at constant speed"

    def route(self, trip: Trip) -> Route:
        spline = trip.manifold.spline
        coordinates = geodesics(spline, trip.start, trip.end, trip.waypoints, trip.direction)
        return Route(spline(coordinates), coordinates)
