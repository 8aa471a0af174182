"""The nearest place on a spline, or on any smooth image of one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from manifold_steer.geometry.spline import Spline

Surface = Callable[[Tensor], Tensor]  # [..., axis] to [..., dim]


def tangents(spline: "Spline", surface: Surface, u: Tensor, at: Tensor) -> Tensor:
    """Slopes `[..., axis, dim]` at coordinates u, where the surface has the points `at`."""
    h = 1e-7 * (spline.high - spline.low)
    return (surface(u[..., None, :] + h.diag()) - at[..., None, :]) / h[:, None]


def nearest(spline: "Spline", surface: Surface, points: Tensor, rounds: int = 12) -> Tensor:
    """Coordinates `[..., axis]` for points `[..., dim]`: the best sample, then Gauss-Newton."""
    samples = spline.samples
    table = surface(samples)
    centre = table.mean(0)
    halves = (table - centre).square().sum(1) / 2
    found = []
    flat = points.detach().cpu().double().reshape(-1, points.shape[-1])
    for chunk in flat.split(max(1, 2**21 // max(table.shape))):
        best = torch.addmm(halves, chunk - centre, (table - centre).T, alpha=-1).argmin(1)
        found.append(_descend(spline, surface, chunk, samples[best], table[best], rounds))
    hair = 1e-6 * (spline.high - spline.low)  # so that a circle's first value is not its end
    u = spline.low + (spline.domain.wrap(torch.cat(found) - spline.low + hair) - hair).clamp_min(0)
    return u.reshape(*points.shape[:-1], -1)


def _descend(
    spline: "Spline", surface: Surface, points: Tensor, u: Tensor, at: Tensor, rounds: int
) -> Tensor:
    """Far from a curved surface a Gauss-Newton step has the wrong length, so fit a parabola."""
    result, rows = u.clone(), torch.arange(len(u))
    for _ in range(rounds):
        slopes, miss = tangents(spline, surface, u, at), points - at
        pull = (slopes * miss[:, None]).sum(-1)  # [point, axis]
        free = spline.clamp(u + 1e-9 * (spline.high - spline.low) * pull.sign()) != u
        slopes = slopes * free[..., None]
        metric = slopes @ slopes.mT
        metric = metric + (1e-9 * metric.diagonal(0, 1, 2) + 1e-30).diag_embed()
        step = spline.clamp(u + torch.linalg.solve(metric, pull * free)) - u
        before, gain = miss.square().sum(-1), (pull * step).sum(-1)
        bend = (points - surface(u + step)).square().sum(-1) - before + 2 * gain
        length = (gain / bend.clamp_min(1e-300)).clamp(0, 4)[:, None]
        moved = spline.clamp(u + length * step)
        there = surface(moved)
        after = (points - there).square().sum(-1)
        result[rows[after < before]] = moved[after < before]
        going = after < before * (1 - 1e-9)
        if not going.any():
            break
        rows, points, u, at = rows[going], points[going], moved[going], there[going]
    return result
