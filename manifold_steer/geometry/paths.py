"""Building blocks of paths from one place on a spline to another.

Each takes a batch of paths: as their ends `[pair, axis]`, as coordinates `[pair, waypoint, axis]`,
or as points `[pair, waypoint, dim]`.
"""

import torch
from torch import Tensor

from manifold_steer.geometry.domain import Direction, Domain
from manifold_steer.geometry.spline import Spline

_ON_PATH = 0.25
"""A node lies on a path if it is within this many grid steps of it."""


def fractions(waypoints: int) -> Tensor:
    """Even steps from 0 to 1, in float64 on the CPU."""
    return torch.linspace(0, 1, waypoints, dtype=torch.float64, device="cpu")


def straight(
    domain: Domain, start: Tensor, end: Tensor, waypoints: int, direction: Direction = "shortest"
) -> Tensor:
    """Coordinates `[pair, waypoint, axis]` at an even pace, not wrapped at a circle's seam."""
    move = domain.difference(start, end, direction)
    return start[:, None] + fractions(waypoints)[:, None] * move[:, None]


def chord(points: Tensor) -> Tensor:
    """The straight line between the ends of paths `[pair, waypoint, dim]`."""
    first, last = points[:, :1], points[:, -1:]
    return torch.lerp(first, last, fractions(points.shape[1])[:, None])


def norm_matched(points: Tensor) -> Tensor:
    """The chord, pushed out at each waypoint to the path's own distance from the origin."""
    line = chord(points)
    path_norm = points.norm(dim=-1, keepdim=True)
    line_norm = line.norm(dim=-1, keepdim=True).clamp_min(1e-30)
    return line * path_norm / line_norm


def passed(domain: Domain, coordinates: Tensor, nodes: Tensor, step: Tensor) -> Tensor:
    """How far along each straight path each node lies.

    Args:
        domain: The space that the paths cross.
        coordinates: Straight paths, `[pair, waypoint, axis]`.
        nodes: `[node, axis]`.
        step: The usual distance between neighbouring nodes along each axis, `[axis]`.

    Returns:
        Fractions `[pair, node]`. They are NaN for a node that is off the path, or at an end of it.
    """
    start, end = coordinates[:, :1], coordinates[:, -1:]
    move = (end - start) / step
    # Measured from the middle, the short way round a circle always stays on the path.
    from_middle = domain.difference((start + end) / 2, nodes) / step
    along = (from_middle * move).sum(-1) / move.square().sum(-1)
    aside = (from_middle - along[..., None] * move).norm(dim=-1)
    between_ends = along.abs() < 0.5 - 1e-9
    return torch.where(between_ends & (aside < _ON_PATH), along + 0.5, torch.nan)


def polyline(spline: Spline, coordinates: Tensor, nodes: Tensor, step: Tensor) -> Tensor:
    """Straight pieces `[pair, waypoint, dim]` through the nodes that straight paths pass."""
    lines = []
    node_times = passed(spline.domain, coordinates, nodes, step)
    for path, node_time in zip(coordinates, node_times, strict=True):
        is_passed = ~node_time.isnan()
        times, by_time = node_time[is_passed].sort()
        corners = torch.cat([path[:1], nodes[is_passed][by_time], path[-1:]])
        times = torch.cat([times.new_zeros(1), times, times.new_ones(1)])
        lines.append(resample(times, spline(corners), len(path)))
    return torch.stack(lines)


def resample(times: Tensor, points: Tensor, count: int) -> Tensor:
    """Interpolate points `[..., n, dim]` at `count` evenly spaced times.

    The points' own times `[..., n]` rise from 0.
    """
    wanted = fractions(count) * times[..., -1:]
    after = torch.searchsorted(times.contiguous(), wanted).clamp(1, times.shape[-1] - 1)
    before = after - 1
    time_before, time_after = times.gather(-1, before), times.gather(-1, after)
    share = (wanted - time_before) / (time_after - time_before).clamp_min(1e-300)
    point_before = points.take_along_dim(before[..., None], dim=-2)
    point_after = points.take_along_dim(after[..., None], dim=-2)
    return torch.lerp(point_before, point_after, share[..., None])


def travelled(points: Tensor) -> Tensor:
    """The length `[..., waypoint]` covered so far along paths `[..., waypoint, dim]`."""
    steps = points.diff(dim=-2, prepend=points[..., :1, :])
    return steps.norm(dim=-1).cumsum(-1)
