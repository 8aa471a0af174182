"""Carrying a point that lies beside a spline along it, so that its offset turns with the curve."""

from dataclasses import dataclass

import torch
from einops import einsum, rearrange
from torch import Tensor

from manifold_steer.geometry.precision import Device, moved
from manifold_steer.geometry.spline import Spline

# A direction that holds this share of the first one's variance is turned half as far as the curve
# turns it.
_RIDGE = 0.003
# A direction that holds less than this share is mostly noise of the fit, and is not turned at all.
_LEAST_VARIANCE = 0.001
_MOST_COMPONENTS = 32
_PLACES_ON_A_CURVE, _PLACES_ON_A_SURFACE = 128, 576
_PLACES_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class Transport:
    """The linear maps that carry a spline along itself, one for each step.

    For a step s the map is fitted by ridge regression, so that it takes the spline's point at u to
    its point at u + s, for every u at once. Round a circle it is a rotation, and along a straight
    line a translation. It acts within the spline's first few principal components, and for a step
    of zero it is exactly the identity.
    """

    basis: Tensor  # [dim, component]
    curve: Spline  # within those components
    fractions: Tensor  # [place, axis]: where the maps are fitted, as shares of the range
    ridge: Tensor  # [component, component]

    @classmethod
    def along(cls, spline: Spline) -> "Transport":
        """The transport along a spline that is on the host."""
        spline = spline.through(spline.controls.detach())
        fractions = _even_fractions(spline.domain.ndim)
        points = spline(torch.lerp(spline.low, spline.high, fractions))
        _, sizes, directions = torch.linalg.svd(points - points.mean(dim=0), full_matrices=False)
        ridge = _RIDGE * sizes[0].square()
        is_strong = sizes.square() >= _LEAST_VARIANCE * sizes[0].square()
        count = min(int(is_strong.sum()), _MOST_COMPONENTS)
        basis = directions[:count].T
        identity = torch.eye(count, dtype=basis.dtype, device=basis.device)
        return cls(basis, spline.through(spline.controls @ basis), fractions, ridge * identity)

    def to(self, device: Device, dtype: torch.dtype = torch.float32) -> "Transport":
        """A copy that computes on this device, and never waits for it."""
        return Transport(
            basis=moved(self.basis, device, dtype),
            curve=self.curve.to(device, dtype),
            fractions=moved(self.fractions, device, dtype),
            ridge=moved(self.ridge, device, dtype),
        )

    def turn(self, offsets: Tensor, steps: Tensor) -> Tensor:
        """How offsets from the spline change when they are carried along it.

        Args:
            offsets: `[..., dim]`.
            steps: `[..., axis]`. The leading axes of the two broadcast.

        Returns:
            What to add to the offsets, `[..., dim]`.
        """
        listed = rearrange(steps.detach(), "... coordinate -> (...) 1 coordinate")
        batches = listed.split(_PLACES_AT_ONCE // len(self.fractions))
        changes = torch.cat([self._changes(batch) for batch in batches])
        changes = changes.view(*steps.shape[:-1], *changes.shape[1:])
        turned = einsum(offsets @ self.basis, changes, "... old, ... old new -> ... new")
        return turned @ self.basis.T

    def _changes(self, steps: Tensor) -> Tensor:
        """For steps `[step, 1, axis]`, each map less the identity, `[step, old, new]`."""
        low, high = starting_range(self.curve, steps)
        places = torch.lerp(low, high, self.fractions)
        points = self.curve.extended(places)
        moves = self.curve.extended(places + steps) - points
        centred = points - points.mean(dim=1, keepdim=True)
        return torch.linalg.solve_ex(centred.mT @ centred + self.ridge, centred.mT @ moves).result


def starting_range(spline: Spline, steps: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and the highest coordinates `[..., axis]` from which steps stay in range."""
    steps = torch.where(spline.closed, 0, steps)
    return spline.low - steps.clamp(max=0), spline.high - steps.clamp(min=0)


def _even_fractions(axes: int) -> Tensor:
    """Places `[place, axis]` that fill the unit cube evenly."""
    if axes > 2:  # a grid would be too coarse or too large
        sequence = torch.quasirandom.SobolEngine(axes, scramble=True, seed=0)
        return sequence.draw(_PLACES_ON_A_SURFACE, dtype=torch.float64).cpu()
    size = _PLACES_ON_A_CURVE if axes == 1 else round(_PLACES_ON_A_SURFACE**0.5)
    ticks = (torch.arange(size, dtype=torch.float64, device="cpu") + 0.5) / size
    return torch.cartesian_prod(*[ticks] * axes).reshape(-1, axes)
