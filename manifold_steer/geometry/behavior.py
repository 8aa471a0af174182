"""The manifold of a model's natural outputs along a concept."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manifold_steer.geometry.nearest import nearest
from manifold_steer.geometry.spline import Spline


@dataclass(frozen=True, eq=False)
class Behavior:
    """A spline through each value's mean output.

    Distributions are splined in Hellinger coordinates: their square roots lie on a sphere, and the
    spline lies in its tangent plane at `pole`. Other outputs have no pole, and are splined as is.
    """

    spline: Spline
    pole: Tensor | None  # [output]

    @staticmethod
    def chart(means: Tensor) -> tuple[Tensor, Tensor | None]:
        """Mean outputs `[value, output]` as flat control points, and the pole if they have one."""
        if means.shape[1] < 2 or (means < 0).any() or ((means.sum(1) - 1).abs() > 1e-2).any():
            return means, None
        roots = _roots(means)
        pole = roots.mean(0) / roots.mean(0).norm()
        along = roots @ pole
        across = roots - along[:, None] * pole
        angle = torch.atan2(across.norm(dim=1), along)
        return across / torch.sinc(angle / torch.pi)[:, None], pole

    @property
    def is_distribution(self) -> bool:
        return self.pole is not None

    def embedded(self, u: Tensor) -> Tensor:
        """Points `[..., output]` in the space where distances are Euclidean: √p, or the output."""
        flat = self.spline.extended(u)
        if self.pole is None:
            return flat
        angle = flat.norm(dim=-1, keepdim=True)
        return (angle.cos() * self.pole + torch.sinc(angle / torch.pi) * flat).abs()

    def embed(self, outputs: Tensor) -> Tensor:
        """Outputs `[..., output]` in that same space."""
        outputs = outputs.cpu().double()
        return _roots(outputs) if self.is_distribution else outputs

    def __call__(self, u: Tensor) -> Tensor:
        """The natural output `[..., output]` at coordinates `[..., axis]`."""
        return self.embedded(u).square() if self.is_distribution else self.spline(u)

    def locate(self, outputs: Tensor) -> Tensor:
        """Coordinates `[..., axis]` of the nearest natural outputs."""
        return nearest(self.spline, self.embedded, self.embed(outputs), rounds=3)

    def gap(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`[...]`, with gradients: squared Hellinger distance, or else the mean squared error."""
        squares = (self.embed(outputs) - self.embed(targets)).square()
        return squares.sum(-1) / 2 if self.is_distribution else squares.mean(-1)

    def divergence(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """`[...]`: the Bhattacharyya distance −log Σ √(pq), or else the mean squared error."""
        gap = self.gap(outputs, targets)
        return -torch.log1p(-gap.clamp_max(1 - 1e-15)) if self.is_distribution else gap


def _roots(probabilities: Tensor) -> Tensor:
    roots = probabilities.clamp_min(1e-30).sqrt()  # the floor keeps the gradient finite at 0
    return roots / roots.norm(dim=-1, keepdim=True)
