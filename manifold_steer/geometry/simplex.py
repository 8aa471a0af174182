"""Shortest paths among distributions, where straying from the behavior manifold has a price."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from manifold_steer.geometry import paths
from manifold_steer.geometry.behavior import Behavior

_NODES = 160  # on a path; with few, the straight pieces between them blur the distributions
_SAMPLES = 1200  # of the manifold, among which the nearest is taken
_STEPS = 100


@torch.enable_grad()
def cheapest(behavior: Behavior, start: Tensor, end: Tensor, alpha: float, count: int) -> Tensor:
    """Distributions `[pair, count, output]` between coordinates `[pair, 1]`, evenly spaced.

    Each unit of Hellinger length costs exp(alpha × the Hellinger distance to the manifold). So 0
    gives the great circle, and a large alpha the manifold. Both of those are relaxed by descent,
    since either may be a local minimum, and the cheaper is kept.
    """
    domain = behavior.spline.domain
    if not behavior.is_distribution or domain.ndim > 1:
        raise ValueError("This needs a curve whose behavior is a distribution.")
    if not 0 <= alpha <= 100:
        raise ValueError(f"alpha must be from 0 to 100, not {alpha!r}.")
    table = behavior.embedded(behavior.spline.mesh(_SAMPLES))
    along = behavior.embedded(paths.straight(domain, start, end, 8 * _NODES))
    guesses = _even(torch.cat([normalize(paths.chord(along), dim=-1), along]), _NODES)

    def costs(roots: Tensor) -> Tensor:
        """Of each segment, `[path, segment]`."""
        middles = normalize(roots[:, 1:] + roots[:, :-1], dim=-1)
        nearest = table[(middles.detach().float() @ table.float().T).argmax(-1)]
        distance = (middles - nearest).norm(dim=-1) / 2**0.5
        return (alpha * distance).exp() * roots.diff(dim=1).norm(dim=-1)

    inner = guesses[:, 1:-1].clone().requires_grad_()
    optimiser = torch.optim.Adam([inner], 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    best, lowest = guesses, costs(guesses).sum(1)
    for _ in range(_STEPS):
        roots = torch.cat([guesses[:, :1], normalize(inner.abs(), dim=-1), guesses[:, -1:]], 1)
        cost = costs(roots)
        total = cost.detach().sum(1)
        best = torch.where((total < lowest)[:, None, None], roots.detach(), best)
        lowest = torch.minimum(total, lowest)
        # Squares keep the nodes spread out, and the logarithm gives every path the same pace.
        (inner.grad,) = torch.autograd.grad(cost.square().sum(1).log().sum(), inner)
        optimiser.step()
        schedule.step()
    rows = lowest.view(2, -1).argmin(0) * len(start) + torch.arange(len(start))
    return _even(best[rows], count).square()


def _even(roots: Tensor, count: int) -> Tensor:
    return normalize(paths.resample(paths.travelled(roots), roots, count), dim=-1)
