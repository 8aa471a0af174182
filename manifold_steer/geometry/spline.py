"""Interpolating splines over a domain: cubic on a line or circle, thin-plate on a surface."""

import copy
from functools import cached_property

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.geometry.bases import Cubic, ThinPlate
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.nearest import SampleTable, nearest
from manifold_steer.geometry.precision import Device, moved, on_host, without_autocast

_RANGE_TOLERANCE = 1e-6
"""A coordinate may lie this share of the range outside it, as rounding can put it there."""

_CURVE_SAMPLES = 2048
_FEWEST_SAMPLES_A_PIECE, _MOST_SAMPLES_A_PIECE = 4, 32
_SURFACE_SAMPLES = 4096
_SURFACE_SAMPLES_A_KNOT = 36

_MOST_SEARCH_STEPS = 30
_FIXED_STEPS_ON_A_CURVE, _FIXED_STEPS_ON_A_SURFACE = 4, 10


class Spline:
    """The smoothest map from a domain that passes through control points.

    It is fitted in float64 on the CPU, and `to` gives a copy for use beside a model. The spline is
    linear in its controls, so the equations are solved once for the knots, and gradients reach the
    controls through one product.

    Args:
        domain: The space that the knots lie in.
        knots: Distinct coordinates in any order, `[knot, axis]`.
        controls: The point that the spline passes through at each knot, `[knot, dim]`.
        scale: On a surface, the length that counts as one unit along each axis, `[axis]`.
        extent: Further coordinates `[place, axis]` that the range takes in. A knot at the mean of
            a bin stands for labels on both sides of it.

    Attributes:
        closed: Whether each axis is a circle, `[axis]`.
        low, high: The ends of the fitted range, `[axis]`. A circle's range is one turn from its
            first knot.
    """

    def __init__(
        self,
        domain: Domain,
        knots: Tensor,
        controls: Tensor,
        scale: Tensor | None = None,
        extent: Tensor | None = None,
    ) -> None:
        self.domain = domain
        self.knots = on_host(knots)
        self.controls = on_host(controls)
        self.scale = torch.ones_like(self.knots[0]) if scale is None else on_host(scale)

        self._basis: Cubic | ThinPlate
        if domain.ndim == 1:
            self._basis, self._solver = Cubic.fit(domain, self.knots)
        else:
            self._basis, self._solver = ThinPlate.fit(domain, self.knots, self.scale)
        self._coefficients = self._solver @ self.controls
        self._table: SampleTable | None = None

        periods = self.knots.new_tensor([period or 0.0 for period in domain.periods])
        self.closed = periods > 0
        covered = self.knots if extent is None else torch.cat([self.knots, on_host(extent)])
        self.low = torch.where(self.closed, self.knots.amin(0), covered.amin(0))
        self.high = torch.where(self.closed, self.low + periods, covered.amax(0))

    def through(self, controls: Tensor) -> "Spline":
        """The spline through other controls `[knot, dim]` at the same knots."""
        other = copy.copy(self)
        other.controls = self._converted(controls)
        other._coefficients = self._converted(self._solver @ on_host(controls))
        other._table = None
        return other

    def to(self, device: Device, dtype: torch.dtype = torch.float32) -> "Spline":
        """A copy that computes on this device, in float32 or float64.

        The copy's `extended`, `with_slopes`, `clamp` and `locate` send nothing to the host and
        never wait for it, so they suit each token of a generation. Make the copy once and keep it.
        Calling it does wait, because a call checks the range.
        """
        other = copy.copy(self)
        other.knots = moved(self.knots, device, dtype)
        other.controls = moved(self.controls, device, dtype)
        other.scale = moved(self.scale, device, dtype)
        other.low = moved(self.low, device, dtype)
        other.high = moved(self.high, device, dtype)
        other.closed = self.closed.to(device)
        other.samples = moved(self.samples, device, dtype)
        other._basis = self._basis.to(device, dtype)
        other._coefficients = moved(self._coefficients, device, dtype)
        other._table = self._sample_table().to(device, dtype)
        return other

    def __call__(self, coordinates: Tensor) -> Tensor:
        """Points `[..., dim]` at coordinates `[..., axis]`, which must lie in the fitted range."""
        coordinates = self._converted(coordinates)
        self.check_range(coordinates)
        return self.extended(coordinates)

    def check_range(self, coordinates: Tensor) -> None:
        """Raise if any of the coordinates `[..., axis]` lies outside the fitted range."""
        excess = (coordinates - self.clamp(coordinates)).abs()
        outside = (excess > _RANGE_TOLERANCE * (self.high - self.low)).nonzero()
        if len(outside):
            first = tuple(outside[0].tolist())
            axis = first[-1]
            raise ValueError(
                f"The coordinate {coordinates[first]:g} lies outside the fitted range, "
                f"{self.low[axis]:g} to {self.high[axis]:g}."
            )

    def extended(self, coordinates: Tensor) -> Tensor:
        """Points `[..., dim]` as a call gives them, but with no check of the range."""
        with without_autocast(self.knots):
            return self._basis.points(self._converted(coordinates), self._coefficients)

    def with_slopes(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Points `[..., dim]` and their derivatives `[..., axis, dim]`, with no check."""
        with without_autocast(self.knots):
            return self._basis.with_slopes(self._converted(coordinates), self._coefficients)

    def clamp(self, coordinates: Tensor) -> Tensor:
        """The nearest coordinates inside the range of each line. Circles are left as they are."""
        return torch.where(self.closed, coordinates, coordinates.clamp(self.low, self.high))

    def can_move(self, coordinates: Tensor, push: Tensor) -> Tensor:
        """`[..., axis]`: False where a coordinate is at an end of its line and is pushed out."""
        has_room = torch.where(push > 0, coordinates < self.high, coordinates > self.low)
        return self.closed | has_room

    def mesh(self, size: int) -> Tensor:
        """An even grid `[size, ..., size, axis]` over the range, with both ends included."""
        fractions = self._fractions(size)
        ranges = zip(self.low, self.high, strict=True)
        ticks = [torch.lerp(low, high, fractions) for low, high in ranges]
        return torch.stack(torch.meshgrid(*ticks, indexing="ij"), dim=-1)

    @cached_property
    def samples(self) -> Tensor:
        """Coordinates `[sample, axis]`, so dense that a search from the best one is short."""
        if isinstance(self._basis, Cubic):
            breaks = self._basis.breaks
            per_piece = _CURVE_SAMPLES // len(breaks)
            per_piece = max(_FEWEST_SAMPLES_A_PIECE, min(per_piece, _MOST_SAMPLES_A_PIECE))
            along = torch.lerp(breaks[:-1, None], breaks[1:, None], self._fractions(per_piece + 1))
            return along.unique()[:, None]
        count = min(_SURFACE_SAMPLES_A_KNOT * len(self.knots), _SURFACE_SAMPLES)
        mesh = self.mesh(int(count ** (1 / self.domain.ndim)) + 1)
        return torch.cat([self.knots, rearrange(mesh, "... coordinate -> (...) coordinate")])

    def locate(self, points: Tensor) -> Tensor:
        """Coordinates `[..., axis]` of the nearest places on the spline to points `[..., dim]`.

        In float64 on the CPU each point is refined until it settles. On any other copy, asking
        whether it has settled would wait for the device, so the number of steps is fixed.
        """
        can_stop_early = self.knots.is_cpu and self.knots.dtype == torch.float64
        if can_stop_early:
            steps = _MOST_SEARCH_STEPS
        elif self.domain.ndim == 1:
            steps = _FIXED_STEPS_ON_A_CURVE
        else:
            steps = _FIXED_STEPS_ON_A_SURFACE
        return nearest(
            self,
            self.with_slopes,
            self._sample_table(),
            self._converted(points.detach()),
            steps=steps,
            stop_early=can_stop_early,
        )

    def _sample_table(self) -> SampleTable:
        if self._table is None:
            self._table = SampleTable.of(self.samples, self.extended(self.samples).detach())
        return self._table

    def _converted(self, tensor: Tensor) -> Tensor:
        return moved(tensor, self.knots.device, self.knots.dtype)

    def _fractions(self, count: int) -> Tensor:
        return torch.linspace(0, 1, count, dtype=self.knots.dtype, device=self.knots.device)
