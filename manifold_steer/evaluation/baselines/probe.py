"""The shortest move after which a linear probe of the whole site reads the command."""

import torch

from manifold_steer.evaluation.baselines.pushes import first_site_activations, pushed
from manifold_steer.evaluation.probes import PENALTIES, Probe
from manifold_steer.manifolds.paths import Path, Route, Trip


class AlongProbe(Path):
    name = "probe"
    meaning = "the shortest move after which a linear probe reads the command"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        """The penalty that reads best writes poorly, so take the one that lands nearest."""
        routes = [_route(trip, penalty) for penalty in PENALTIES]
        return min(routes, key=lambda route: float(torch.dist(route.points, trip.points)))


def _route(trip: Trip, penalty: float) -> Route:
    space = trip.manifold.space
    centroids = trip.manifold.centroids[:, trip.parts[0].columns]
    probe = Probe.fit(centroids, space.coordinates, space.domain, penalties=[penalty])
    readings = first_site_activations(trip).double().numpy() @ probe.weight + probe.bias
    return pushed(
        trip,
        directions=torch.from_numpy(probe.direction).T,
        own=torch.from_numpy(readings),
        asked=space.domain.embed(trip.coordinates),
    )
