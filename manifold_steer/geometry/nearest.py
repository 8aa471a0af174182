"""The nearest place on a spline, or on any smooth image of one.

The search starts from the nearest of many samples, and refines it by Gauss-Newton steps. A step
never reads a tensor's values on the host, so the same search runs on any device without waiting.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from manifold_steer.geometry.precision import Device, moved, without_autocast

if TYPE_CHECKING:
    from manifold_steer.geometry.spline import Spline

Surface = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From coordinates `[..., axis]` to points `[..., dim]` and their slopes `[..., axis, dim]`."""

_NUMBERS_AT_ONCE = 2**21
"""Points are searched for in chunks, so that no temporary holds many more numbers than this."""
_LONGEST_STRIDE = 4.0
_SETTLED = 1e-7
"""A search has settled once its step is shorter than this share of the range."""
_SEAM = 1e-6
"""A place this share of a turn short of a circle's first value counts as that value."""
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class SampleTable:
    """Points on a surface, kept in the form in which one product finds the nearest of them."""

    coordinates: Tensor  # [sample, axis]
    centre: Tensor  # [dim]
    offsets: Tensor  # [sample, dim], from the centre
    half_squares: Tensor  # [sample], half of each offset's squared length

    @classmethod
    def of(cls, coordinates: Tensor, points: Tensor) -> "SampleTable":
        centre = points.mean(0)
        offsets = points - centre
        return cls(coordinates, centre, offsets, offsets.square().sum(1) / 2)

    def to(self, device: Device, dtype: torch.dtype) -> "SampleTable":
        tensors = {name: moved(tensor, device, dtype) for name, tensor in vars(self).items()}
        return SampleTable(**tensors)

    def nearest(self, points: Tensor) -> Tensor:
        """The coordinates `[point, axis]` of the nearest sample to each of `[point, dim]`."""
        # This is half of the squared distance, less a term that all samples share.
        ranking = torch.addmm(self.half_squares, points - self.centre, self.offsets.T, alpha=-1)
        return self.coordinates[ranking.argmin(1)]


@torch.no_grad()
def nearest(
    spline: "Spline",
    surface: Surface,
    table: SampleTable,
    points: Tensor,
    *,
    steps: int,
    stop_early: bool,
) -> Tensor:
    """The coordinates `[..., axis]` of the nearest places on a surface to points `[..., dim]`.

    Args:
        spline: Gives the domain and the range to search.
        surface: The spline itself, or a smooth image of it.
        table: Samples of that surface.
        points: On the table's device and in its dtype.
        steps: The most steps to take from the nearest sample.
        stop_early: Leave each point once it has settled. This waits for the device.
    """
    chunk_size = max(1, _NUMBERS_AT_ONCE // max(table.offsets.shape))
    found = []
    with without_autocast(points):
        for targets in points.reshape(-1, points.shape[-1]).split(chunk_size):
            start = table.nearest(targets)
            found.append(_refine(spline, surface, targets, start, steps, stop_early))
    coordinates = _within_one_turn(spline, torch.cat(found))
    return coordinates.reshape(*points.shape[:-1], spline.domain.ndim)


@dataclass(frozen=True, eq=False)
class _Guess:
    """A place for each target, and what a step from it needs to know."""

    coordinates: Tensor  # [point, axis]
    error: Tensor  # [point, 1], the squared distance to the target
    pull: Tensor  # [point, axis], the downhill gradient of half of that error
    metric: Tensor  # [point, axis, axis], the products of the surface's slopes

    @classmethod
    def at(cls, coordinates: Tensor, surface: Surface, targets: Tensor) -> "_Guess":
        points, slopes = surface(coordinates)
        miss = targets - points
        return cls(
            coordinates,
            error=miss.square().sum(-1, keepdim=True),
            pull=(slopes * miss[:, None]).sum(-1),
            metric=(slopes[:, :, None] * slopes[:, None]).sum(-1),
        )

    def replaced_where(self, chosen: Tensor, other: "_Guess") -> "_Guess":
        """The other guess where `chosen` `[point, 1]` is true, and this one elsewhere."""
        return _Guess(
            torch.where(chosen, other.coordinates, self.coordinates),
            torch.where(chosen, other.error, self.error),
            torch.where(chosen, other.pull, self.pull),
            torch.where(chosen[..., None], other.metric, self.metric),
        )

    def __getitem__(self, rows: Tensor) -> "_Guess":
        return _Guess(self.coordinates[rows], self.error[rows], self.pull[rows], self.metric[rows])


def _refine(
    spline: "Spline", surface: Surface, targets: Tensor, start: Tensor, steps: int, stop_early: bool
) -> Tensor:
    """Walk downhill from coordinates `[point, axis]` to the nearest places to the targets."""
    # Close to the answer, two errors differ by less than their rounding, and the slopes are the
    # better guide. So a step is kept unless it is clearly worse.
    clearly_worse = 1 + torch.finfo(targets.dtype).eps ** 0.5
    guess = _Guess.at(start, surface, targets)
    stride = torch.ones_like(guess.error)
    found = start.clone()
    rows = torch.arange(len(start), device=start.device)

    for _ in range(steps):
        ahead = spline.clamp(guess.coordinates + stride * _gauss_newton_step(spline, guess))
        if stop_early:
            step_size = (ahead - guess.coordinates).abs() / (spline.high - spline.low)
            moving = step_size.amax(-1) > _SETTLED
            if not moving.all():
                found[rows] = torch.where(moving[:, None], guess.coordinates, ahead)
                rows, targets, stride = rows[moving], targets[moving], stride[moving]
                guess, ahead = guess[moving], ahead[moving]
            if len(rows) == 0:
                break
        trial = _Guess.at(ahead, surface, targets)
        kept = trial.error <= guess.error * clearly_worse
        best_stride = _best_stride(guess, trial)
        stride = torch.where(kept, best_stride, torch.minimum(best_stride, stride / 2))
        guess = guess.replaced_where(kept, trial)

    return found.index_copy(0, rows, guess.coordinates)


def _gauss_newton_step(spline: "Spline", guess: _Guess) -> Tensor:
    """The move `[point, axis]` to the nearest place, if the surface were flat."""
    if spline.domain.ndim == 1:
        return guess.pull / (guess.metric[..., 0] + _TINY)

    # An axis that is pressed against an end of its range takes no part.
    free = spline.can_move(guess.coordinates, guess.pull)
    metric = guess.metric * free[:, :, None] * free[:, None]
    # Damping keeps the equations solvable where two slopes are parallel or one is zero.
    damping = 100 * torch.finfo(metric.dtype).eps * metric.diagonal(dim1=1, dim2=2) + _TINY
    return _solve(metric + damping.diag_embed(), guess.pull * free)


def _best_stride(before: _Guess, after: _Guess) -> Tensor:
    """What to multiply the next Gauss-Newton step by, `[point, 1]`.

    Far from a curved surface that step has the wrong length. The last move shows by how much: the
    pull along it fell by more, or by less, than it would have on a flat surface.
    """
    move = after.coordinates - before.coordinates
    fall_if_flat = (move * (after.metric * move[:, None]).sum(-1)).sum(-1, keepdim=True)
    fall = (move * (before.pull - after.pull)).sum(-1, keepdim=True)
    stride = (fall_if_flat + _TINY) / (fall.clamp_min(0) + _TINY)
    return stride.clamp_max(_LONGEST_STRIDE)


def _solve(matrices: Tensor, right_sides: Tensor) -> Tensor:
    """Solve small positive definite systems `[point, axis, axis]` by Gauss-Jordan elimination.

    `torch.linalg.solve` would wait for the device, to learn whether any matrix is singular.
    """
    equations = torch.cat([matrices, right_sides[..., None]], dim=-1)
    for axis in range(right_sides.shape[-1]):
        pivot_row = equations[:, axis] / equations[:, axis, axis, None]
        equations = equations - equations[:, :, axis, None] * pivot_row[:, None]
        equations[:, axis] = pivot_row
    return equations[..., -1]


def _within_one_turn(spline: "Spline", coordinates: Tensor) -> Tensor:
    """Wrap each circle into the spline's range. Its first value is never given as its end."""
    seam = _SEAM * (spline.high - spline.low)
    from_low = spline.domain.wrap(coordinates - spline.low + seam) - seam
    return spline.low + from_low.clamp_min(0)
