"""Whether the declared order of the values is in the activations, or any order would do."""

from dataclasses import dataclass

import torch

from manifold_steer.geometry.kernels import leaving_out
from manifold_steer.manifolds.manifold import Manifold


@dataclass(frozen=True)
class Order:
    """Two scores of the centroids, each beside its mean over shuffled orders. Lower is better."""

    leave_one_out: float  # squared miss of each centroid by the others' spline, over their variance
    leave_one_out_shuffled: float
    leave_one_out_p: float
    path_length: float  # mean distance between neighbours, over that between any two
    path_length_shuffled: float
    path_length_p: float

    @property
    def p_value(self) -> float:
        """Either test may show it, so the better one's is doubled."""
        return min(1.0, 2 * min(self.leave_one_out_p, self.path_length_p))


def order(manifold: Manifold, seed: int = 0) -> Order:
    space, points = manifold.space, manifold.subspace.project(manifold.centroids)
    count, knots, points = len(points), space.coordinates, points - points.mean(0)
    misses = leaving_out(space.domain.scaled(space.step), knots / space.step).nan_to_num()
    steps = space.steps_between(knots[:, None], knots).fill_diagonal_(torch.inf)
    neighbours = (steps <= 1.01 * steps.amin(1, keepdim=True).clamp_min(1)).double()
    gram, distances = points @ points.T, torch.cdist(points, points)

    # Each score is a weighted sum of a pairwise matrix, so a shuffle only permutes that matrix.
    weights = torch.stack(
        [
            misses.T @ misses / gram.trace(),
            neighbours / neighbours.sum() * count * (count - 1) / distances.sum(),
        ]
    )
    pairwise, generator = torch.stack([gram, distances]), torch.Generator().manual_seed(seed)
    shuffles = [
        torch.randperm(count, generator=generator) for _ in range(999 if count <= 64 else 99)
    ]
    ours, *others = (
        (weights * pairwise[:, p][:, :, p]).sum((1, 2)) for p in [torch.arange(count), *shuffles]
    )
    nulls = torch.stack(others)
    p = (1 + (nulls <= ours * (1 + 1e-9)).sum(0)) / (1 + len(nulls))
    return Order(*torch.stack([ours, nulls.mean(0), p], dim=1).flatten().tolist())
