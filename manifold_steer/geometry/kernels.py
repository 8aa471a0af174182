"""Each spline as a kernel and a trend, the form in which smoothing and leaving out are closed.

Wahba, Spline Models for Observational Data (1990), chapters 2 and 4.
"""

import torch
from torch import Tensor

from manifold_steer.geometry.domain import Domain


def kernel(domain: Domain, u: Tensor, knots: Tensor) -> Tensor:
    """`[..., knot]` for coordinates `[..., axis]`. On a curve it measures the integral of s''²."""
    if domain.ndim > 1:
        a, b = domain.embed(u), domain.embed(knots)
        squared = (a.square().sum(-1, keepdim=True) + b.square().sum(-1) - 2 * a @ b.T).clamp_min(
            1e-30
        )
        return squared * squared.log() / 2
    (period,) = domain.periods
    gap = (u - knots.T).abs()
    if period:
        turn = gap / period % 1
        return -(period**3) * (turn * (1 - turn)).square() / 24
    return gap**3 / 12


def trend(domain: Domain, u: Tensor) -> Tensor:
    """`[..., term]`: the functions that cost no bending."""
    ones = torch.ones_like(u[..., :1])
    return ones if domain.kinds == ("circle",) else torch.cat([ones, domain.embed(u)], dim=-1)


def _modes(domain: Domain, knots: Tensor, root_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Ways to bend `[knot, mode]`, orthonormal under the weights, and the ease of each `[mode]`."""
    knots = knots - knots.mean(0)
    free = trend(domain, knots) * root_weights
    rest = torch.linalg.qr(free, mode="complete").Q[:, free.shape[1] :]
    weighted = root_weights * kernel(domain, knots, knots) * root_weights.T
    ease, modes = torch.linalg.eigh(rest.T @ weighted @ rest)
    return rest @ modes, ease.clamp_min(1e-15 * ease[-1]) if len(ease) else ease


def smooth(
    domain: Domain, knots: Tensor, points: Tensor, counts: Tensor, penalty: float | None = None
) -> Tensor:
    """The smoothing spline's values `[knot, dim]` at its knots; interpolate them to get the rest.

    It minimises Σ count · ‖point − s(knot)‖² + penalty · bending. Without a penalty, generalised
    cross-validation picks one for all dimensions.
    """
    root = counts.double().sqrt()[:, None]
    modes, ease = _modes(domain, knots, root)
    if penalty == 0 or len(ease) < (2 if penalty is None else 1):
        return points
    amounts = modes.T @ (root * points)  # [mode, dim]
    if penalty is None:
        low, high = float(ease[0].log10()) - 3, float(ease[-1].log10()) + 3
        tried = torch.logspace(low, high, 200, dtype=torch.float64)[:, None]
        removed = tried / (tried + ease)  # [penalty, mode]
        risk = removed.square() @ amounts.square().sum(1) / removed.sum(1).square()
        penalty = float(tried[risk.argmin()])
    return points - modes @ (amounts * (penalty / (penalty + ease))[:, None]) / root


def leaving_out(domain: Domain, knots: Tensor) -> Tensor:
    """The matrix `[knot, knot]` that takes controls to each one's miss by the others' spline."""
    modes, ease = _modes(domain, knots, torch.ones_like(knots[:, :1]))
    bending = modes / ease @ modes.T
    return bending / bending.diagonal()[:, None]
