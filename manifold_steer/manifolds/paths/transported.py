"""The manifold's own path under the "transport" write, as a row to set beside the usual write."""

from manifold_steer.manifolds.paths.base import Path, Route, Trip


class Transported(Path):
    name = "transport"
    meaning = "along the fitted shape too, but the input's offset from it is kept and turned"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        return Route(trip.points, trip.coordinates, write="transport")
