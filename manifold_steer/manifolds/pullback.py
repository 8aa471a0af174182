"""The path whose outputs follow the behavior manifold, found by descent through replay."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.geometry import paths
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.spline import Spline
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.routes import Route
from manifold_steer.progress import progress
from manifold_steer.running.runner import Piece, Sweeper


@dataclass(frozen=True)
class Pullback:
    """The settings of the "pullback" path. Pass one as `path` to change them.

    The path is a natural cubic spline through `controls` free vectors in the first `components`
    principal components. It starts as the chord, and L-BFGS minimises the summed squared Hellinger
    distance to the targets, averaged over the inputs.

    Args:
        targets: outputs to follow, `[target, output]` or `[pair, target, output]`, or how many to
            take along the behavior manifold.
        steps: the most iterations of L-BFGS.
        tolerance: it has converged once five iterations change the loss by less than this share.
        penalty: on the norm's departure from a straight blend of the ends' norms.
    """

    targets: Tensor | int = 20
    controls: int = 10
    components: int = 32
    steps: int = 250
    tolerance: float = 1e-3
    penalty: float = 0.0

    def __post_init__(self) -> None:
        for name, least in (("controls", 2), ("components", 1), ("steps", 1)):
            limits.count(name, getattr(self, name), least)

    def bend(
        self,
        manifold: Manifold,
        sweeper: Sweeper,
        chord: Route,
        write: str,
        own: Tensor | None,
        per_input: bool,
    ) -> Route:
        """Optimise all pairs together. With `per_input`, pair i is input i's alone."""
        goals = self._goals(manifold, chord)  # [pair, target, output]
        pairs, count = goals.shape[:2]
        knots = paths.fractions(self.controls)[:, None]
        basis = Spline(Domain((None,)), knots, torch.eye(self.controls))
        unit = manifold.spline.controls.std(0).norm()  # so that a step of 1 suits any model
        free = torch.zeros(
            pairs, self.controls, min(self.components, chord.points.shape[-1]), dtype=torch.float64
        )

        def points(waypoints: int) -> Tensor:
            t = paths.fractions(waypoints)[:, None]
            bow = torch.nn.functional.pad(
                basis(t) @ free, (0, chord.points.shape[-1] - free.shape[-1])
            )
            return torch.lerp(chord.points[:, :1], chord.points[:, -1:], t) + unit * bow

        def laid_out(x: Tensor) -> Tensor:
            return x if per_input else x.flatten(0, 1)[None]

        wanted = laid_out(goals).expand(len(sweeper.items), -1, -1)
        sharing = len(sweeper.items) if len(laid_out(goals)) == 1 else 1
        norms = paths.chord(points(count).norm(dim=-1, keepdim=True))
        free.requires_grad_()

        def loss(piece: Piece) -> Tensor:
            rows, ks, outputs = piece
            return manifold.behavior.gap(outputs["behavior"], wanted[rows, ks]).sum() / sharing

        losses: list[float] = []
        last: list[Tensor] = []

        def closure() -> float:
            """The loss as a multiple of the chord's for one pair, so that its scale is moot."""
            if not (last and torch.equal(last[0], free)):  # L-BFGS asks twice between rounds
                x = points(count)
                value, gradient = sweeper.descend(manifold.edit(laid_out(x), write, own), loss)
                drift = self.penalty * (x.norm(dim=-1, keepdim=True) - norms).square().sum()
                (slope,) = torch.autograd.grad((laid_out(x) * gradient).sum() + drift, free)
                losses.append(value + float(drift.detach()))
                last[:] = free.detach().clone(), slope
            scale = pairs / max(losses[0], 1e-30)
            free.grad = scale * last[1]
            return scale * losses[-1]

        optimiser = torch.optim.LBFGS(
            [free], max_iter=5, max_eval=15, line_search_fn="strong_wolfe"
        )
        converged, before = False, math.inf
        with progress(self.steps, "pullback") as bar:
            for _ in range(math.ceil(self.steps / 5)):
                optimiser.step(closure)
                bar.update(5)
                if converged := before - min(losses) <= self.tolerance * min(losses):
                    break
                before = min(losses)

        found, truth = points(chord.points.shape[1]).detach(), manifold.spline(chord.coordinates)
        notes = {
            "converged": converged and min(losses) < losses[0],
            "evaluations": len(losses),
            "chord_loss": losses[0] / pairs,
            "loss": min(losses) / pairs,
            "recovery": float(recovery(found, truth).mean()),
            "chord_recovery": float(recovery(chord.points, truth).mean()),
        }
        return Route(found, chord.coordinates, notes)

    def _goals(self, manifold: Manifold, chord: Route) -> Tensor:
        u = chord.coordinates
        if isinstance(self.targets, int):
            return manifold.behavior(
                torch.lerp(u[:, :1], u[:, -1:], paths.fractions(self.targets)[:, None])
            )
        goals, size = (
            torch.as_tensor(self.targets).double().cpu(),
            manifold.behavior.spline.controls.shape[1],
        )
        if (
            goals.ndim not in (2, 3)
            or goals.shape[-1] != size
            or goals.shape[-2] < 2
            or not goals.isfinite().all()
        ):
            raise ValueError(
                f"targets must be finite, of shape [2 or more, {size}], not {list(goals.shape)}."
            )
        return goals.expand(len(u), -1, -1)


def as_path(path: str | Pullback) -> tuple[str, Pullback | None]:
    """A path's name, and its settings if it is the pullback."""
    if isinstance(path, Pullback):
        return "pullback", path
    return path, Pullback() if path == "pullback" else None


def recovery(found: Tensor, truth: Tensor) -> Tensor:
    """R² `[pair]` of paths `[pair, waypoint, dim]` as copies of the true ones.

    Both are projected on the directions that hold 99% of the true path's variance. The residual is
    the distance to its nearest point, and the total is the found path's own variance.
    """
    _, spreads, directions = torch.linalg.svd(
        truth - truth.mean(1, keepdim=True), full_matrices=False
    )
    variances = spreads.square()
    kept = variances.cumsum(1) - variances < 0.99 * variances.sum(1, keepdim=True)
    found, truth = (x @ directions.mT * kept[:, None] for x in (found, truth))
    dense = paths.resample(paths.travelled(truth), truth, 1000)
    residual = torch.cdist(found, dense).amin(2).square().sum(1)
    return 1 - residual / (found - found.mean(1, keepdim=True)).square().sum((1, 2))
