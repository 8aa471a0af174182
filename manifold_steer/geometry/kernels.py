"""Smoothing for every kind of spline, in closed form.

Each spline can be written as a trend, which costs no bending, plus one kernel function for each
knot. See Wahba, Spline Models for Observational Data (1990), chapters 2 and 4.
"""

import torch
from torch import Tensor

from manifold_steer.geometry.domain import Domain

_PENALTIES_TRIED = 200
_EXTRA_DECADES = 3
"""How far the penalties that are tried reach past those at which any mode is half removed."""


def kernel(domain: Domain, coordinates: Tensor, knots: Tensor) -> Tensor:
    """Each knot's kernel function `[..., knot]` at coordinates `[..., axis]`.

    On a curve, the bending that it measures is the integral of the squared second derivative.
    """
    if domain.ndim > 1:
        squares = squared_distances(domain.embed(coordinates), domain.embed(knots))
        return squares * squares.log() / 2
    (period,) = domain.periods
    distance = (coordinates - knots.T).abs()
    if period:
        turn = distance / period % 1
        return -(period**3) * (turn * (1 - turn)).square() / 24
    return distance**3 / 12


def squared_distances(points: Tensor, knots: Tensor) -> Tensor:
    """`[..., knot]` for points `[..., column]`. They are never 0, so each has a logarithm."""
    point_squares = points.square().sum(-1, keepdim=True)
    knot_squares = knots.square().sum(-1)
    return (point_squares + knot_squares - 2 * points @ knots.T).clamp_min(1e-30)


def trend(domain: Domain, coordinates: Tensor) -> Tensor:
    """The functions that cost no bending, `[..., term]`."""
    constant = torch.ones_like(coordinates[..., :1])
    if domain.kinds == ("circle",):
        return constant
    return torch.cat([constant, domain.embed(coordinates)], dim=-1)


def smooth(
    domain: Domain,
    knots: Tensor,
    points: Tensor,
    counts: Tensor,
    penalty: float | None = None,
    noise: Tensor | None = None,
) -> Tensor:
    """The smoothing spline's values at its knots. Interpolate them to get the rest of it.

    It minimises Σ count · ‖point − spline(knot)‖² + penalty · bending.

    Args:
        domain: The space that the knots lie in.
        knots: `[knot, axis]`.
        points: The noisy values, `[knot, dim]`.
        counts: How many examples each point is the mean of, `[knot]`.
        penalty: By default, one is picked for all dimensions.
        noise: A draw of the points' sampling noise, `[knot, dim]`. With it, only as much is
            smoothed as is noise. Without it, generalised cross-validation takes all that is rough
            for noise, including what is particular to one knot.

    Returns:
        The smoothed points, `[knot, dim]`.
    """
    root_weights = counts.double().sqrt()[:, None]
    modes, flexibility = _bending_modes(domain, knots, root_weights)
    # Cross-validation compares modes with each other, so it needs two.
    modes_needed = 2 if penalty is None else 1
    if penalty == 0 or len(flexibility) < modes_needed:
        return points

    amounts = modes.T @ (root_weights * points)  # [mode, dim]
    if penalty is None and noise is not None:
        penalty = _least_risk_penalty(amounts, modes.T @ (root_weights * noise), flexibility)
    elif penalty is None:
        penalty = _cross_validated_penalty(amounts, flexibility)
    share_removed = penalty / (penalty + flexibility)
    return points - modes @ (amounts * share_removed[:, None]) / root_weights


def _bending_modes(domain: Domain, knots: Tensor, root_weights: Tensor) -> tuple[Tensor, Tensor]:
    """The independent ways to bend `[knot, mode]`, and the flexibility of each `[mode]`.

    The modes are orthonormal under the weights. One unit of a mode costs 1 / flexibility of
    bending, and the stiffest mode comes first.
    """
    knots = knots - knots.mean(0)
    trends = trend(domain, knots) * root_weights
    beyond_trends = torch.linalg.qr(trends, mode="complete").Q[:, trends.shape[1] :]
    weighted_kernel = root_weights * kernel(domain, knots, knots) * root_weights.T
    flexibility, modes = torch.linalg.eigh(beyond_trends.T @ weighted_kernel @ beyond_trends)
    if len(flexibility):
        # Rounding can take the stiffest modes to zero or below.
        flexibility = flexibility.clamp_min(1e-15 * flexibility[-1])
    return beyond_trends @ modes, flexibility


def _cross_validated_penalty(amounts: Tensor, flexibility: Tensor) -> float:
    """The penalty with the least generalised cross-validation error."""
    penalties, share_removed = _candidates(flexibility)
    squared_residual = share_removed.square() @ amounts.square().sum(1)
    residual_freedom = share_removed.sum(1)
    error = squared_residual / residual_freedom.square()
    return float(penalties[error.argmin()])


def _least_risk_penalty(amounts: Tensor, noise: Tensor, flexibility: Tensor) -> float:
    """The penalty with the least expected distance from the noiseless points (Mallows' Cp)."""
    penalties, share_removed = _candidates(flexibility)
    squared_residual = share_removed.square() @ amounts.square().sum(1)
    noise_kept = (1 - share_removed) @ noise.square().sum(1)
    return float(penalties[(squared_residual + 2 * noise_kept).argmin()])


def _candidates(flexibility: Tensor) -> tuple[Tensor, Tensor]:
    """The penalties to try, and the share of each mode that each removes, `[penalty, mode]`."""
    lowest = float(flexibility[0].log10()) - _EXTRA_DECADES
    highest = float(flexibility[-1].log10()) + _EXTRA_DECADES
    penalties = torch.logspace(
        lowest, highest, _PENALTIES_TRIED, dtype=flexibility.dtype, device=flexibility.device
    )
    return penalties, penalties[:, None] / (penalties[:, None] + flexibility)
