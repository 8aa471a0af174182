"""The path whose outputs follow the behavior manifold, found by descent."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.geometry import paths
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.spline import Spline
from manifold_steer.manifolds.paths.base import Path, Route, Trip
from manifold_steer.progress import progress
from manifold_steer.running.runner import Piece

_ROUND = 5  # iterations between two tests of convergence
_TRUE_VARIANCE = 0.99  # recovery looks along the directions that hold this share of the true path


@dataclass(frozen=True)
class Pullback(Path):
    """The path that is optimised so that the model's outputs along it look natural.

    It starts as the straight line, and is bent by a spline through some free vectors. L-BFGS
    minimises the summed squared Hellinger distance to the targets, averaged over the inputs.

    Args:
        targets: outputs to follow, `[target, output]` or `[pair, target, output]`, or how many to
            take along the behavior manifold.
        controls: the number of free vectors.
        components: how many of the leading principal components they may use.
        steps: the most iterations of L-BFGS.
        tolerance: it has converged once five iterations change the loss by less than this share.
        penalty: on the norm's departure from a straight blend of the ends' norms.

    Example:
        >>> ms.steer(model, days, ["See you on"], "Monday", "Friday", path=ms.Pullback(steps=20))
    """

    targets: Tensor | int = 20
    controls: int = 10
    components: int = 32
    steps: int = 250
    tolerance: float = 1e-3
    penalty: float = 0.0

    name = "pullback"
    meaning = "bent from the straight line until the outputs along it look natural"

    def __post_init__(self) -> None:
        limits.count("controls", self.controls, 2)
        limits.count("components", self.components, 1)
        limits.count("steps", self.steps, 1)

    def route(self, trip: Trip) -> Route:
        trip.runner.require_gradients()
        pairs = len(trip.start)
        curve = _BentChord(trip, self.controls, self.components)
        losses, has_converged = self._minimise(self._loss(trip, curve), curve.bends, pairs)
        points = curve.points(trip.waypoints).detach()
        notes = {
            "converged": has_converged and min(losses) < losses[0],
            "evaluations": len(losses),
            "chord_loss": losses[0] / pairs,
            "loss": min(losses) / pairs,
            "recovery": float(recovery(points, trip.points).mean()),
            "chord_recovery": float(recovery(paths.chord(trip.points), trip.points).mean()),
        }
        summary = (
            f"The pullback {'converged' if notes['converged'] else 'did NOT converge'} in "
            f"{notes['evaluations']} evaluations. Its recovery R² is {notes['recovery']:.2f}, and "
            f"the chord's is {notes['chord_recovery']:.2f}."
        )
        return Route(points, trip.coordinates, notes=notes, summary=summary)

    def _loss(self, trip: Trip, curve: "_BentChord") -> Callable[[], Tensor]:
        """A function that gives the loss of the curve as it is bent now, summed over the pairs."""
        targets = self._targets(trip)
        count, inputs = targets.shape[1], len(trip.runner.items)
        wanted = trip.by_input(targets).expand(inputs, -1, -1)
        inputs_per_pair = inputs if len(trip.by_input(targets)) == 1 else 1
        coordinates = _evenly_between(trip.coordinates, count)
        even_norms = paths.chord(curve.points(count).detach().norm(dim=-1, keepdim=True))

        def piece_loss(piece: Piece) -> Tensor:
            outputs = piece.outputs["behavior"]
            gaps = trip.manifold.behavior.gap(outputs, wanted[piece.rows, piece.waypoints])
            return gaps.sum() / inputs_per_pair

        def loss() -> Tensor:
            points = curve.points(count)
            intervention = trip.intervention(Route(points, coordinates))
            drift = (points.norm(dim=-1, keepdim=True) - even_norms).square().sum()
            return trip.runner.total_loss(intervention, piece_loss) + self.penalty * drift

        return loss

    def _minimise(
        self, loss: Callable[[], Tensor], bends: Tensor, pairs: int
    ) -> tuple[list[float], bool]:
        """Change `bends` in place. It returns every loss that it saw, and whether it converged."""
        losses: list[float] = []
        last_bends, last_gradient = torch.empty(0), torch.empty(0)

        def closure() -> float:
            nonlocal last_bends, last_gradient
            if not torch.equal(last_bends, bends):  # L-BFGS asks twice between two rounds
                value = loss()
                (last_gradient,) = torch.autograd.grad(value, bends)
                last_bends = bends.detach().clone()
                losses.append(float(value.detach()))
            # In units of one pair's loss on the chord, so that the optimiser suits any model.
            scale = pairs / max(losses[0], 1e-30)
            bends.grad = scale * last_gradient
            return scale * losses[-1]

        optimiser = torch.optim.LBFGS(
            [bends], max_iter=_ROUND, max_eval=3 * _ROUND, line_search_fn="strong_wolfe"
        )
        previous = math.inf
        with progress(self.steps, "pullback") as bar:
            for _ in range(math.ceil(self.steps / _ROUND)):
                optimiser.step(closure)
                bar.update(_ROUND)
                if previous - min(losses) <= self.tolerance * min(losses):
                    return losses, True
                previous = min(losses)
        return losses, False

    def _targets(self, trip: Trip) -> Tensor:
        """The outputs to follow, `[pair, target, output]`."""
        behavior = trip.manifold.behavior
        if isinstance(self.targets, int):
            return behavior(_evenly_between(trip.coordinates, self.targets))
        targets = torch.as_tensor(self.targets).cpu().double()
        size = behavior.spline.controls.shape[1]
        has_shape = targets.ndim in (2, 3) and targets.shape[-2] >= 2 and targets.shape[-1] == size
        if not has_shape or not targets.isfinite().all():
            raise ValueError(
                f"targets must be finite, of shape [2 or more, {size}], not {list(targets.shape)}."
            )
        return targets.expand(len(trip.start), -1, -1)


class _BentChord:
    """Each pair's straight line, plus a spline through free vectors that start at zero."""

    def __init__(self, trip: Trip, controls: int, components: int) -> None:
        manifold = trip.manifold
        self._ends = trip.points
        self._weights = Spline(
            Domain((None,)), paths.fractions(controls)[:, None], torch.eye(controls)
        )
        leading = manifold.subspace.variances.argsort(descending=True, stable=True)[:components]
        radius = manifold.spline.controls.std(dim=0).norm()  # so that a step of 1 suits any model
        self._directions = radius * torch.eye(manifold.subspace.rank, dtype=torch.float64)[leading]
        shape = (len(trip.start), controls, len(leading))
        self.bends = torch.zeros(shape, dtype=torch.float64, requires_grad=True)

    def points(self, count: int) -> Tensor:
        """`[pair, count, rank]`."""
        weights = self._weights(paths.fractions(count)[:, None])
        return _evenly_between(self._ends, count) + weights @ self.bends @ self._directions


def _evenly_between(path: Tensor, count: int) -> Tensor:
    """`count` points on the line between the ends of each path `[pair, waypoint, dim]`."""
    return torch.lerp(path[:, :1], path[:, -1:], paths.fractions(count)[:, None])


def recovery(found: Tensor, truth: Tensor) -> Tensor:
    """R² `[pair]` of paths `[pair, waypoint, dim]` as copies of the true ones.

    Both are projected on the true path's main directions. The residual is the distance to its
    nearest point, and the total is the found path's own variance.
    """
    centred = truth - truth.mean(dim=1, keepdim=True)
    _, spreads, directions = torch.linalg.svd(centred, full_matrices=False)
    variances = spreads.square()
    variance_before = variances.cumsum(dim=1) - variances
    is_kept = variance_before < _TRUE_VARIANCE * variances.sum(dim=1, keepdim=True)
    projection = directions.mT * is_kept[:, None]
    found, truth = found @ projection, truth @ projection
    dense_truth = paths.resample(paths.travelled(truth), truth, 1000)
    residual = torch.cdist(found, dense_truth).amin(dim=2).square().sum(dim=1)
    total = (found - found.mean(dim=1, keepdim=True)).square().sum(dim=(1, 2))
    return 1 - residual / total
