"""The manifold of a model's natural outputs along a concept."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manifold_steer.geometry.nearest import SampleTable, nearest
from manifold_steer.geometry.precision import on_host
from manifold_steer.geometry.spline import Spline

_SUM_TOLERANCE = 1e-2
"""Outputs that sum to 1 within this are taken for probabilities. Half precision errs by less."""
_SEARCH_STEPS = 4
_SLOPE_STEP = 1e-7
"""The share of the range over which a slope is measured."""


@dataclass(frozen=True, eq=False)
class Behavior:
    """A spline through each value's mean output.

    The square roots of a distribution lie on a unit sphere, where straight distance is Hellinger
    distance. A spline of distributions is fitted in the plane that touches this sphere at `pole`,
    and wrapped back onto it, so that every point of it is a distribution too. Other outputs have no
    pole, and are splined as they are.
    """

    spline: Spline
    pole: Tensor | None  # [output]

    @staticmethod
    def chart(means: Tensor) -> tuple[Tensor, Tensor | None]:
        """Mean outputs `[value, output]` as flat control points, and the pole if they have one."""
        if not _are_distributions(means):
            return means, None
        roots = _square_roots(means)
        pole = roots.mean(0) / roots.mean(0).norm()
        along_pole = roots @ pole
        across_pole = roots - along_pole[:, None] * pole
        angle = torch.atan2(across_pole.norm(dim=1), along_pole)
        # In the plane, a point's distance from the pole is its angle on the sphere.
        return across_pole / _sine_over_angle(angle)[:, None], pole

    @property
    def is_distribution(self) -> bool:
        return self.pole is not None

    def __call__(self, coordinates: Tensor) -> Tensor:
        """The natural output `[..., output]` at coordinates `[..., axis]`."""
        if self.is_distribution:
            return self.embedded(coordinates).square()
        return self.spline(coordinates)

    def embedded(self, coordinates: Tensor) -> Tensor:
        """The natural output at coordinates `[..., axis]`, in the space of `embed`."""
        return self.from_chart(self.spline.extended(coordinates))

    def from_chart(self, flat: Tensor) -> Tensor:
        """Points `[..., output]` of the spline's own flat space, in the space of `embed`."""
        if self.pole is None:
            return flat
        angle = flat.norm(dim=-1, keepdim=True)
        return (angle.cos() * self.pole + _sine_over_angle(angle) * flat).abs()

    def embed(self, outputs: Tensor) -> Tensor:
        """Outputs `[..., output]` where distances are Euclidean: √p, or the output itself."""
        outputs = on_host(outputs)
        return _square_roots(outputs) if self.is_distribution else outputs

    def locate(self, outputs: Tensor) -> Tensor:
        """Coordinates `[..., axis]` of the nearest natural outputs."""
        samples = self.spline.samples
        return nearest(
            self.spline,
            self._embedded_with_slopes,
            SampleTable.of(samples, self.embedded(samples)),
            self.embed(outputs.detach()),
            steps=_SEARCH_STEPS,
            stop_early=True,
        )

    def gap(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`[...]`, with gradients: squared Hellinger distance, or else the mean squared error."""
        squares = (self.embed(outputs) - self.embed(targets)).square()
        return squares.sum(-1) / 2 if self.is_distribution else squares.mean(-1)

    def divergence(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`[...]`: the Bhattacharyya distance −log Σ √(pq), or else the mean squared error."""
        gap = self.gap(outputs, targets)
        if not self.is_distribution:
            return gap
        # Distributions with nothing in common would be infinitely far apart.
        return -torch.log1p(-gap.clamp_max(1 - 1e-15))

    def _embedded_with_slopes(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        flat, flat_slopes = self.spline.with_slopes(coordinates)
        if self.pole is None:
            return flat, flat_slopes
        points = self.from_chart(flat)
        step = _SLOPE_STEP * (self.spline.high - self.spline.low)[:, None]
        ahead = self.from_chart(flat[..., None, :] + step * flat_slopes)
        return points, (ahead - points[..., None, :]) / step


def _are_distributions(outputs: Tensor) -> bool:
    if outputs.shape[1] < 2 or (outputs < 0).any():
        return False
    return not ((outputs.sum(1) - 1).abs() > _SUM_TOLERANCE).any()


def _square_roots(probabilities: Tensor) -> Tensor:
    # The floor keeps the gradient finite at a probability of 0.
    roots = probabilities.clamp_min(1e-30).sqrt()
    return roots / roots.norm(dim=-1, keepdim=True)


def _sine_over_angle(angle: Tensor) -> Tensor:
    """sin(angle) / angle, which is 1 at an angle of 0."""
    return torch.sinc(angle / torch.pi)
