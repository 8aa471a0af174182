"""The rows of a comparison: our paths, and the baselines that a sceptic would ask for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manifold_steer.evaluation.probes import PENALTIES, Probe
from manifold_steer.geometry import paths
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.pullback import Pullback, as_path
from manifold_steer.manifolds.routes import PATHS, Route, route
from manifold_steer.running.edits import Edit
from manifold_steer.running.runner import Sweeper

_LENS_RANK, _LENS_SHARE = 32, 0.99  # the most directions of the output, and of its variance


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

    def pushed(self, directions: Tensor, own: Tensor, asked: Tensor) -> tuple[Route, Edit]:
        """Add `directions @ (asked − own)` to each input, whatever the trial's write.

        They are `[width, r]`, `[input, r]` and `[pair, waypoint, r]`. The route is of input 0.
        """
        subspace = self.manifold.subspace
        frame = Subspace(torch.zeros_like(subspace.mean), directions, torch.ones_like(own[0]))
        points = subspace.project(self.sweeper.activations[0])
        points = points + (asked - own[0]) @ (directions.T @ subspace.basis)
        way = replace(self.route("manifold"), points=points)
        return way, Edit("shift", frame, asked.flatten(0, 1)[None], own)

    def redirected(self, directions: Tensor) -> tuple[Route, Edit]:
        """The manifold's own write, with each of its components sent along another direction."""
        manifold, h = self.manifold, self.sweeper.activations
        own = manifold.subspace.project(h) if self.own is None else manifold.spline(self.own)
        return self.pushed(directions, own, self.route("manifold").points)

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


def pooled(trial: Trial) -> tuple[Route, Edit]:
    """The manifold's move, averaged over the tokens and added to each."""
    if (width := trial.sweeper.adapter.token_width) is None:
        raise ValueError('The "pooled" path needs a site of many tokens, as a forecaster has.')
    basis = trial.manifold.subspace.basis.unflatten(0, (-1, width))  # [token, width, rank]
    return trial.redirected(basis.mean(0).repeat(len(basis), 1))


def off_manifold(trial: Trial) -> tuple[Route, Edit]:
    """A move as long as the manifold's, in random directions outside its subspace."""
    basis = trial.manifold.subspace.basis
    if 2 * basis.shape[1] > len(basis):
        raise ValueError('The "off-manifold" path needs a rank of at most half the width.')
    noise = torch.randn(basis.shape, generator=torch.Generator().manual_seed(trial.seed)).double()
    return trial.redirected(torch.linalg.qr(noise - basis @ (basis.T @ noise)).Q)


def probe(trial: Trial) -> tuple[Route, Edit]:
    """The shortest move after which a linear probe of the whole site reads the command.

    The penalty that reads best writes poorly, so it gets the one that lands nearest the manifold.
    """
    manifold, way = trial.manifold, trial.route("manifold")
    space, h = manifold.space, trial.sweeper.activations.double().numpy()

    def arm(penalty: float) -> tuple[Route, Edit]:
        fitted = Probe.fit(manifold.centroids, space.coordinates, space.domain, penalties=[penalty])
        own, asked = h @ fitted.weight + fitted.bias, space.domain.embed(way.coordinates)
        return trial.pushed(torch.from_numpy(fitted.direction).T, torch.from_numpy(own), asked)

    return min(map(arm, PENALTIES), key=lambda arm: float(torch.dist(arm[0].points, way.points)))


def jacobian(trial: Trial) -> tuple[Route, Edit]:
    """The shortest move that gives the commanded output, under the Jacobian averaged over inputs.

    The output is read along its manifold's principal directions: for a phase, a sine and a cosine.
    The angle itself would not do, since its gradient turns with the input and averages to nothing.
    """
    behavior, sweeper = trial.manifold.behavior, trial.sweeper
    sweeper.require_gradients()
    lens = Subspace.fit(behavior(trial.manifold.space.coordinates), _LENS_RANK)
    rank = int((lens.variances.cumsum(0) < _LENS_SHARE * lens.variances.sum()).sum()) + 1
    total, own = torch.zeros(rank, sweeper.activations.shape[1], dtype=torch.float64), []
    for item, h in zip(sweeper.items, sweeper.activations, strict=True):
        with torch.enable_grad():
            copies = h.repeat(1, rank, 1).requires_grad_()  # one for each row of the Jacobian
            outputs = sweeper.adapter.hook([item], sweeper.layer, sweeper.readout, copies)
            read = lens.project(outputs["behavior"][0])[:, :rank]
            total += torch.autograd.grad(read.trace(), copies)[0][0]
        own.append(read[0].detach())
    asked = lens.project(behavior(trial.route("manifold").coordinates))[..., :rank]
    return trial.pushed(torch.linalg.pinv(total / len(own)), torch.stack(own), asked)


def unsteered(trial: Trial) -> tuple[Route, Edit]:
    """No write: what each score is to begin with."""
    nothing = torch.zeros(len(trial.start), trial.waypoints, 1, dtype=torch.float64)
    own = nothing.new_zeros(len(trial.sweeper.items), 1)
    return trial.pushed(trial.manifold.subspace.basis[:, :1], own, nothing)


BASELINES: dict[str, Callable[[Trial], tuple[Route, Edit]]] = {
    "norm-matched": norm_matched,
    "paper-linear": paper_linear,
    "shuffled": shuffled,
    "pooled": pooled,
    "off-manifold": off_manifold,
    "probe": probe,
    "jacobian": jacobian,
    "unsteered": unsteered,
}
