"""The rows of a comparison: our paths, and the baselines that a sceptic would ask for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manifold_steer.geometry import paths
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.steering.manifold import Manifold
from manifold_steer.steering.pullback import Pullback, as_path
from manifold_steer.steering.routes import PATHS, Route, route
from manifold_steer.steering.sweep import Sweeper
from manifold_steer.steering.writes import Edit


@dataclass(frozen=True)
class Trial:
    """What every arm shares."""

    manifold: Manifold
    sweeper: Sweeper
    start: Tensor  # [pair, axis]
    end: Tensor
    waypoints: int
    write: str
    own: Tensor | None  # [input, axis], for the "shift" write
    seed: int

    def route(self, path: str) -> Route:
        return route(self.manifold, path, self.start, self.end, self.waypoints)

    def written(self, way: Route) -> tuple[Route, Edit]:
        return way, self.manifold.edit(way.points.flatten(0, 1)[None], self.write, self.own)

    def arm(self, path: str | Pullback) -> tuple[Route, Edit]:
        """An arm's waypoints, and the edit that writes them all, pair after pair."""
        name, pullback = as_path(path)
        if name in BASELINES:
            return BASELINES[name](self)
        if name not in PATHS:
            raise ValueError(f"Unknown path {name!r}: choose {', '.join([*PATHS, *BASELINES])}.")
        way = self.route(name)
        if pullback:
            way = pullback.bend(
                self.manifold, self.sweeper, way, self.write, self.own, per_input=False
            )
        return self.written(way)


def norm_matched(trial: Trial) -> tuple[Route, Edit]:
    """The chord at the manifold's distance from the mean: is the chord merely too short?"""
    way = trial.route("manifold")
    return trial.written(replace(way, points=paths.norm_matched(way.points)))


def paper_linear(trial: Trial) -> tuple[Route, Edit]:
    """The paper's baseline: the whole activation is replaced, between unprojected centroids."""
    manifold = trial.manifold
    nodes, ends = manifold.space.nearest(torch.stack([trial.start, trial.end], 1)).unique(
        return_inverse=True
    )
    corners = manifold.centroids[nodes].double()
    blend = torch.eye(len(nodes), dtype=torch.float64)[ends]  # [pair, 2, corner]
    blend = torch.lerp(blend[:, :1], blend[:, 1:], paths.fractions(trial.waypoints)[:, None])
    frame = Subspace(torch.zeros_like(corners[0]), corners.T, corners.new_ones(len(nodes)))
    way = replace(trial.route("linear"), points=blend @ manifold.subspace.project(corners))
    return way, Edit("full", frame, blend.flatten(0, 1)[None])


def shuffled(trial: Trial) -> tuple[Route, Edit]:
    """The manifold fitted with the values' labels shuffled, between the same two centroids."""
    space, spline = trial.manifold.space, trial.manifold.spline
    generator = torch.Generator().manual_seed(trial.seed)
    places = space.coordinates[torch.randperm(len(space.values), generator=generator)]
    other = Spline(space.domain, places, spline(space.coordinates), spline.scale)
    ends = (places[space.nearest(u)] for u in (trial.start, trial.end))
    points = other(paths.straight(space.domain, next(ends), next(ends), trial.waypoints))
    return trial.written(replace(trial.route("linear"), points=points))


BASELINES: dict[str, Callable[[Trial], tuple[Route, Edit]]] = {
    "norm-matched": norm_matched,
    "paper-linear": paper_linear,
    "shuffled": shuffled,
}
