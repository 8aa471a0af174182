"""The paper's baseline: the whole activation is replaced, between unprojected centroids."""

import torch

from manifold_steer.geometry.paths import fractions
from manifold_steer.manifolds.paths import Path, Route, Trip
from manifold_steer.running.edits import Replace
from manifold_steer.running.intervention import Intervention


class PaperLinear(Path):
    name = "paper-linear"
    meaning = "the paper's straight line, which replaces the whole activation"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        manifold = trip.manifold
        ends = manifold.space.nearest(torch.stack([trip.start, trip.end], dim=1))
        used, ends = ends.unique(return_inverse=True)
        centroids = manifold.centroids[used].double()
        # A waypoint is kept as its weight on each centroid, which is far smaller than its width.
        end_weights = torch.eye(len(used), dtype=torch.float64)[ends]  # [pair, 2, centroid]
        along = fractions(trip.waypoints)[:, None]
        weights = torch.lerp(end_weights[:, :1], end_weights[:, 1:], along)
        writes = []
        for part in trip.parts:
            directions = centroids[:, part.columns].T
            origin = torch.zeros_like(directions[:, 0])
            writes.append((part.site, Replace(trip.by_input(weights), origin, directions)))
        points = weights @ manifold.subspace.project(centroids)
        return Route(points, trip.coordinates, write="full", intervention=Intervention(writes))
