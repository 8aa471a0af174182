"""Which places on a surface have examples near enough for the spline to be trusted there."""

import math

import torch
from torch import Tensor

from manifold_steer.concepts.space import Space

# A hole among the examples is bridged from all sides, so it may be this many times wider than
# the margin beyond their edge.
_HOLE_OVER_MARGIN = 4


def is_supported(space: Space, places: Tensor) -> Tensor:
    """`[place]` for coordinates `[place, axis]`.

    The range of each axis makes a box, and the examples may fill only part of it: a car is never
    both at the wall and fast. A curve has no such corners, so all of its range is supported.
    """
    if space.domain.ndim == 1 or space.categorical:
        return torch.ones(len(places), dtype=torch.bool)
    in_steps = space.domain.scaled(space.step)
    nodes = in_steps.embed(space.coordinates / space.step)
    gaps = torch.cdist(in_steps.embed(places / space.step), nodes).amin(dim=1)
    if (gaps <= 1).all():
        return gaps <= 1

    between_nodes = torch.cdist(nodes, nodes).fill_diagonal_(math.inf).amin(dim=1)
    margin = max(1.0, float(between_nodes.quantile(0.9))) * (1 + 1e-6)
    is_inside = _is_surrounded(space, places)
    return gaps <= torch.where(is_inside, _HOLE_OVER_MARGIN * margin, margin)


def check_supported(space: Space, places: Tensor) -> None:
    """Raise if one of the coordinates `[place, axis]` is far from every example."""
    far = places[~is_supported(space, places)]
    if len(far):
        nearest = space.coordinates[space.nearest(far[0])]
        raise ValueError(
            f"The place {_spelled(far[0])} is far from every fitted example, so the manifold there "
            f"would be a guess. The nearest lies at {_spelled(nearest)}."
        )


def _is_surrounded(space: Space, places: Tensor) -> Tensor:
    """Whether each place lies in the convex hull of the values, along the axes that are lines."""
    from scipy.spatial import Delaunay

    lines = [axis for axis, period in enumerate(space.domain.periods) if period is None]
    if len(lines) < 2:
        return torch.ones(len(places), dtype=torch.bool)
    hull = Delaunay((space.coordinates / space.step)[:, lines].unique(dim=0).numpy())
    return torch.from_numpy(hull.find_simplex((places / space.step)[:, lines].numpy()) >= 0)


def _spelled(place: Tensor) -> str:
    return f"({', '.join(f'{x:.3g}' for x in place.tolist())})"
