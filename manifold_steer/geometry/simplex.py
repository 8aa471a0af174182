"""Shortest paths among distributions, where straying from the behavior manifold has a price.

A distribution is held as its square roots, which lie on a unit sphere.
"""

import math

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.functional import normalize

from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry import paths
from manifold_steer.geometry.behavior import Behavior

_NODES = 160
"""The points of a path. With few, the straight pieces between them blur the distributions."""
_MANIFOLD_SAMPLES = 1200
_STEPS = 100
_LEARNING_RATE = 0.01
_LARGEST_ALPHA = 100


@cpu_by_default
@torch.enable_grad()
def cheapest(behavior: Behavior, start: Tensor, end: Tensor, alpha: float, count: int) -> Tensor:
    """The cheapest paths between the natural outputs at two places.

    Args:
        behavior: A curve of distributions.
        start, end: Coordinates `[pair, 1]`.
        alpha: Each unit of Hellinger length costs exp(alpha × the Hellinger distance to the
            manifold). So 0 gives the great circle, and a large alpha gives the manifold.
        count: How many evenly spaced points to give along each path.

    Returns:
        Distributions `[pair, count, output]`.
    """
    domain = behavior.spline.domain
    if not behavior.is_distribution or domain.ndim > 1:
        raise ValueError("This needs a curve whose behavior is a distribution.")
    if not 0 <= alpha <= _LARGEST_ALPHA:
        raise ValueError(f"alpha must be from 0 to {_LARGEST_ALPHA}, not {alpha!r}.")

    # Either of these guesses may lead to a local minimum, so both are relaxed.
    along_manifold = behavior.embedded(paths.straight(domain, start, end, 8 * _NODES))
    great_circle = normalize(paths.chord(along_manifold), dim=-1)
    guesses = _evenly_spaced(torch.cat([great_circle, along_manifold]), _NODES)
    manifold = behavior.embedded(behavior.spline.mesh(_MANIFOLD_SAMPLES))
    relaxed, costs = _relax(guesses, manifold, alpha)

    cheaper_guess = rearrange(costs, "(guess pair) -> guess pair", guess=2).argmin(0)
    rows = cheaper_guess * len(start) + torch.arange(len(start), device=costs.device)
    return _evenly_spaced(relaxed[rows], count).square()


def _relax(guesses: Tensor, manifold: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """The cheapest paths `[path, node, output]` that gradient descent meets, and their costs."""
    first, last = guesses[:, :1], guesses[:, -1:]
    inner = guesses[:, 1:-1].clone().requires_grad_()
    optimiser = torch.optim.Adam([inner], lr=_LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)

    best = guesses
    lowest_cost = _segment_costs(guesses, manifold, alpha).sum(1)
    for _ in range(_STEPS):
        roots = torch.cat([first, normalize(inner.abs(), dim=-1), last], dim=1)
        segment_costs = _segment_costs(roots, manifold, alpha)
        cost = segment_costs.detach().sum(1)
        best = torch.where((cost < lowest_cost)[:, None, None], roots.detach(), best)
        lowest_cost = torch.minimum(cost, lowest_cost)

        # Squares keep the nodes spread out, and the logarithm gives every path the same pace.
        loss = segment_costs.square().sum(1).log().sum()
        (inner.grad,) = torch.autograd.grad(loss, inner)
        optimiser.step()
        schedule.step()
    return best, lowest_cost


def _segment_costs(roots: Tensor, manifold: Tensor, alpha: float) -> Tensor:
    """The cost `[path, segment]` of each straight piece, given samples of the manifold."""
    middles = normalize(roots[:, 1:] + roots[:, :-1], dim=-1)
    # On a sphere the nearest sample has the largest inner product, and float32 can find it.
    nearest = manifold[(middles.detach().float() @ manifold.float().T).argmax(-1)]
    hellinger = (middles - nearest).norm(dim=-1) / math.sqrt(2)
    lengths = roots.diff(dim=1).norm(dim=-1)
    return (alpha * hellinger).exp() * lengths


def _evenly_spaced(roots: Tensor, count: int) -> Tensor:
    return normalize(paths.resample(paths.travelled(roots), roots, count), dim=-1)
