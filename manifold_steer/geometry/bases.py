"""The two kinds of spline: cubic pieces along a curve, and a thin plate over a surface.

A basis depends on the knots alone. `fit` gives it together with the matrix that turns control
points into its coefficients, and its other methods evaluate the spline that has those coefficients.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.kernels import squared_distances, trend
from manifold_steer.geometry.precision import Device, moved


@dataclass(frozen=True, eq=False)
class Cubic:
    """Cubic pieces, natural on a line and periodic on a circle.

    Its coefficients are `[power, piece, dim]`, with the highest power first.
    """

    domain: Domain
    breaks: Tensor
    """Where the pieces start and end, in rising order, `[piece + 1]`."""

    @classmethod
    def fit(cls, domain: Domain, knots: Tensor) -> tuple["Cubic", Tensor]:
        # SciPy is slow to import, and `import manifold_steer` should be quick.
        from scipy.interpolate import CubicSpline

        (period,) = domain.periods
        first = knots.min()
        breaks, knot_at_break = (first + domain.wrap(knots - first))[:, 0].sort()
        if period:
            breaks = torch.cat([breaks, breaks[:1] + period])
            knot_at_break = torch.cat([knot_at_break, knot_at_break[:1]])

        # Column i is the spline that is 1 at knot i and 0 at the others.
        one_hot = np.eye(len(knots))[knot_at_break.numpy()]
        splines = CubicSpline(breaks.numpy(), one_hot, bc_type="periodic" if period else "natural")
        return cls(domain, breaks), torch.from_numpy(splines.c)

    def to(self, device: Device, dtype: torch.dtype) -> "Cubic":
        return replace(self, breaks=moved(self.breaks, device, dtype))

    def points(self, coordinates: Tensor, coefficients: Tensor) -> Tensor:
        piece, offset = self._find_piece(coordinates)
        # This is Horner's rule.
        points = coefficients[0][piece]
        for coefficient in coefficients[1:]:
            points = torch.addcmul(coefficient[piece], points, offset)
        return points

    def with_slopes(self, coordinates: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        piece, offset = self._find_piece(coordinates)
        cubic, quadratic, linear, constant = coefficients[:, piece]
        # The partial sums of Horner's rule are themselves the coefficients of the derivative.
        first_sum = torch.addcmul(quadratic, cubic, offset)
        second_sum = torch.addcmul(linear, first_sum, offset)
        points = torch.addcmul(constant, second_sum, offset)
        slopes = torch.addcmul(second_sum, torch.addcmul(first_sum, cubic, offset), offset)
        return points, slopes[..., None, :]

    def _find_piece(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Each coordinate's piece `[...]`, and how far into that piece it lies `[..., 1]`."""
        first = self.breaks[:1]
        unwrapped = first + self.domain.wrap(coordinates - first)
        piece = torch.bucketize(unwrapped[..., 0].contiguous(), self.breaks[1:-1], right=True)
        return piece, unwrapped - self.breaks[piece, None]


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """A sum of r² log r about each knot, and an affine trend.

    Circles are laid out in the plane, so they have no seam. Its coefficients are `[feature, dim]`,
    where the features are the knots' kernels and then the terms of the trend.
    """

    centre: Tensor
    unit: Tensor
    """Coordinates are measured from `centre` in multiples of this, `[axis]`."""
    domain: Domain
    """The domain in those units."""
    embedded_knots: Tensor

    @classmethod
    def fit(cls, domain: Domain, knots: Tensor, scale: Tensor) -> tuple["ThinPlate", Tensor]:
        centre = knots.mean(0)
        # Shrinking all axes alike leaves the spline as it is. With distances near 1 the kernels
        # are small, so that less is lost when they cancel in float32.
        radius = domain.scaled(scale).embed((knots - centre) / scale).norm(dim=1).max()
        unit = scale * radius
        scaled_domain = domain.scaled(unit)
        basis = cls(centre, unit, scaled_domain, scaled_domain.embed((knots - centre) / unit))

        # The spline passes through each control, and its kernels add nothing to the trend.
        passes_through = basis._features(knots)
        knot_count, feature_count = passes_through.shape
        term_count = feature_count - knot_count
        trends = passes_through[:, knot_count:]
        leaves_trend = torch.cat([trends.T, trends.new_zeros(term_count, term_count)], dim=1)
        equations = torch.cat([passes_through, leaves_trend])
        return basis, torch.linalg.inv(equations)[:, :knot_count]

    def to(self, device: Device, dtype: torch.dtype) -> "ThinPlate":
        return replace(
            self,
            centre=moved(self.centre, device, dtype),
            unit=moved(self.unit, device, dtype),
            embedded_knots=moved(self.embedded_knots, device, dtype),
        )

    def points(self, coordinates: Tensor, coefficients: Tensor) -> Tensor:
        return self._features(coordinates) @ coefficients

    def with_slopes(self, coordinates: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        scaled = (coordinates - self.centre) / self.unit
        embedded = self.domain.embed(scaled)
        squares = squared_distances(embedded, self.embedded_knots)
        logarithms = squares.log()
        features = torch.cat([squares * logarithms / 2, trend(self.domain, scaled)], dim=-1)

        # A kernel's gradient in the flat space is (log r² + 1) × (point − knot).
        tangents = self.domain.embed_slopes(scaled) / self.unit[:, None]  # [..., axis, column]
        away_from_knots = tangents @ embedded[..., None] - tangents @ self.embedded_knots.T
        kernel_slopes = rearrange(logarithms + 1, "... knot -> ... 1 knot") * away_from_knots
        constant_slope = torch.zeros_like(tangents[..., :1])
        feature_slopes = torch.cat([kernel_slopes, constant_slope, tangents], dim=-1)
        return features @ coefficients, feature_slopes @ coefficients

    def _features(self, coordinates: Tensor) -> Tensor:
        scaled = (coordinates - self.centre) / self.unit
        squares = squared_distances(self.domain.embed(scaled), self.embedded_knots)
        return torch.cat([squares * squares.log() / 2, trend(self.domain, scaled)], dim=-1)
