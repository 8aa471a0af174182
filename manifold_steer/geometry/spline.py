"""Interpolating splines over a domain: cubic on a line or circle, thin-plate on a surface."""

import copy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.kernels import kernel, trend
from manifold_steer.geometry.nearest import nearest


class Spline:
    """The smoothest map from a domain that passes through control points, in float64.

    It is linear in the controls, so the solve is done once for the knots, and gradients reach the
    controls through one product. Evaluating it needs torch alone.

    Args:
        knots: `[knot, axis]`, distinct, in any order.
        controls: `[knot, dim]`.
        scale: `[axis]`, the length that counts as one unit along each axis of a surface.
    """

    def __init__(
        self, domain: Domain, knots: Tensor, controls: Tensor, scale: Tensor | None = None
    ) -> None:
        self.domain, self.knots = domain, knots.double()
        self.scale = torch.ones_like(self.knots[0]) if scale is None else scale
        self._pieces = _Cubic(self) if domain.ndim == 1 else _ThinPlate(self)
        self.controls = controls.double()
        self._coefficients = self._pieces.solve @ self.controls

        # A circle's range is one turn from its first knot.
        self.closed = torch.tensor([bool(period) for period in domain.periods])
        turns = self.knots.new_tensor([period or 0.0 for period in domain.periods])
        self.low = self.knots.amin(0)
        self.high = torch.where(self.closed, self.low + turns, self.knots.amax(0))

    def through(self, controls: Tensor) -> "Spline":
        """The spline through other controls at the same knots."""
        other = copy.copy(self)
        other.controls = controls.double()
        other._coefficients = self._pieces.solve @ other.controls
        return other

    def __call__(self, u: Tensor) -> Tensor:
        """Points `[..., dim]` at coordinates `[..., axis]`, which must lie in the fitted range."""
        outside = ((u - self.clamp(u)).abs() > 1e-6 * (self.high - self.low)).nonzero()
        if len(outside):
            axis = int(outside[0, -1])
            raise ValueError(
                f"The coordinate {u[tuple(outside[0])]:g} lies outside the fitted range, "
                f"{self.low[axis]:g} to {self.high[axis]:g}."
            )
        return self.extended(u)

    def extended(self, u: Tensor) -> Tensor:
        """As a call, but unchecked: for slopes at the very edge."""
        return self._pieces(u.double(), self._coefficients)

    def clamp(self, u: Tensor) -> Tensor:
        """The nearest coordinates inside the range of each open axis."""
        return torch.where(self.closed, u, u.clamp(self.low, self.high))

    def mesh(self, size: int) -> Tensor:
        """An even grid `[size, ..., size, axis]` over the range, both ends included."""
        t = torch.linspace(0, 1, size, dtype=torch.float64)
        axes = [torch.lerp(low, high, t) for low, high in zip(self.low, self.high, strict=True)]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)

    @cached_property
    def samples(self) -> Tensor:
        """Coordinates `[sample, axis]` dense enough that a search from the best one is local."""
        if isinstance(self._pieces, _Cubic):
            ticks = self._pieces.ticks
            t = torch.linspace(0, 1, max(4, min(32, 2048 // len(ticks))) + 1, dtype=torch.float64)
            return torch.lerp(ticks[:-1, None], ticks[1:, None], t).flatten().unique()[:, None]
        size = int(min(36 * len(self.knots), 4096) ** (1 / self.domain.ndim)) + 1
        return torch.cat([self.knots, self.mesh(size).flatten(0, -2)])

    def locate(self, points: Tensor) -> Tensor:
        """Coordinates `[..., axis]` of the nearest places on the spline to points `[..., dim]`."""
        return nearest(self, self.extended, points)


class _Cubic:
    """Natural on a line, periodic on a circle."""

    def __init__(self, spline: Spline) -> None:
        from scipy.interpolate import CubicSpline

        self.domain, (period,) = spline.domain, spline.domain.periods
        self.origin = spline.knots.amin(0)
        ticks, order = self._unrolled(spline.knots)[:, 0].sort()
        if period:
            ticks, order = torch.cat([ticks, ticks[:1] + period]), torch.cat([order, order[:1]])
        unit = np.eye(len(spline.knots))[order.numpy()]
        basis = CubicSpline(ticks.numpy(), unit, bc_type="periodic" if period else "natural")
        self.ticks = ticks
        self.solve = torch.from_numpy(basis.c)  # [power, piece, knot]

    def _unrolled(self, u: Tensor) -> Tensor:
        return self.origin + self.domain.wrap(u - self.origin)

    def __call__(self, u: Tensor, coefficients: Tensor) -> Tensor:
        u = self._unrolled(u)
        piece = torch.bucketize(u[..., 0].contiguous(), self.ticks[1:-1], right=True)
        offset = u - self.ticks[piece, None]
        result = coefficients[0][piece]
        for power in coefficients[1:]:
            result = torch.addcmul(power[piece], result, offset)
        return result


class _ThinPlate:
    """r² log r and an affine part. Circles are laid out in the plane, so they have no seam."""

    def __init__(self, spline: Spline) -> None:
        self.centre, self.scale = spline.knots.mean(0), spline.scale
        self.domain = spline.domain.scaled(self.scale)
        self.knots = (spline.knots - self.centre) / self.scale
        top = self._features(spline.knots)
        count, size = top.shape
        bottom = torch.cat([top[:, count:].T, top.new_zeros(size - count, size - count)], dim=1)
        self.solve = torch.linalg.inv(torch.cat([top, bottom]))[:, :count]  # [feature, knot]

    def _features(self, u: Tensor) -> Tensor:
        u = (u - self.centre) / self.scale
        return torch.cat([kernel(self.domain, u, self.knots), trend(self.domain, u)], dim=-1)

    def __call__(self, u: Tensor, coefficients: Tensor) -> Tensor:
        return self._features(u) @ coefficients
