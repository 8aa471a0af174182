"""Straight pieces from centroid to centroid."""

from manifold_steer.geometry.paths import polyline
from manifold_steer.manifolds.paths.base import Path, Route, Trip


class Polyline(Path):
    name = "polyline"
    meaning = "straight pieces through the values on the way: does the bend between them matter?"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        space = trip.manifold.space
        points = polyline(trip.manifold.spline, trip.coordinates, space.coordinates, space.step)
        return Route(points, trip.coordinates)
