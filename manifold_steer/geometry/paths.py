"""Ways from one place on a spline to another. All take a batch of pairs `[pair, axis]`."""

import torch
from torch import Tensor

from manifold_steer.geometry.domain import Direction, Domain
from manifold_steer.geometry.spline import Spline


def fractions(waypoints: int) -> Tensor:
    return torch.linspace(0, 1, waypoints, dtype=torch.float64)


def straight(
    domain: Domain, start: Tensor, end: Tensor, waypoints: int, direction: Direction = "shortest"
) -> Tensor:
    """Coordinates `[pair, waypoint, axis]` at an even pace, not wrapped at a circle's seam."""
    move = domain.difference(start, end, direction)
    return start[:, None] + fractions(waypoints)[:, None] * move[:, None]


def chord(points: Tensor) -> Tensor:
    """The straight line between the ends of paths `[pair, waypoint, dim]`."""
    return torch.lerp(points[:, :1], points[:, -1:], fractions(points.shape[1])[:, None])


def norm_matched(points: Tensor) -> Tensor:
    """The chord, pushed out at each waypoint to the path's own distance from the origin."""
    line = chord(points)
    return (
        line * points.norm(dim=-1, keepdim=True) / line.norm(dim=-1, keepdim=True).clamp_min(1e-30)
    )


def passed(domain: Domain, u: Tensor, nodes: Tensor, step: Tensor) -> Tensor:
    """`[pair, node]`: how far along each straight path u a node lies; NaN unless strictly on it."""
    move = (u[:, -1] - u[:, 0])[:, None] / step  # [pair, 1, axis]
    offset = domain.difference((u[:, :1] + u[:, -1:]) / 2, nodes) / step
    along = (offset * move).sum(-1) / move.square().sum(-1)
    aside = (offset - along[..., None] * move).norm(dim=-1)
    return torch.where((along.abs() < 0.5 - 1e-9) & (aside < 0.25), along + 0.5, torch.nan)


def polyline(spline: Spline, u: Tensor, nodes: Tensor, step: Tensor) -> Tensor:
    """Straight pieces `[pair, waypoint, dim]` through the nodes that straight paths u pass."""
    lines = []
    for way, when in zip(u, passed(spline.domain, u, nodes, step), strict=True):
        times, order = when[~when.isnan()].sort()
        corners = spline(torch.cat([way[:1], nodes[~when.isnan()][order], way[-1:]]))
        times = torch.cat([times.new_zeros(1), times, times.new_ones(1)])
        lines.append(resample(times, corners, len(way)))
    return torch.stack(lines)


def resample(times: Tensor, points: Tensor, count: int) -> Tensor:
    """Points `[..., n, dim]` at rising times `[..., n]` from 0, again at `count` even times."""
    wanted = fractions(count) * times[..., -1:]
    after = torch.searchsorted(times.contiguous(), wanted).clamp(1, times.shape[-1] - 1)
    t0, t1 = times.gather(-1, after - 1), times.gather(-1, after)
    a, b = (points.take_along_dim(i[..., None], dim=-2) for i in (after - 1, after))
    return torch.lerp(a, b, ((wanted - t0) / (t1 - t0).clamp_min(1e-300))[..., None])


def travelled(points: Tensor) -> Tensor:
    """The length `[..., waypoint]` covered so far along paths `[..., waypoint, dim]`."""
    return points.diff(dim=-2, prepend=points[..., :1, :]).norm(dim=-1).cumsum(-1)
