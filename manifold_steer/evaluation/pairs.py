"""The pairs of ends that a comparison steers between."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import Value
from manifold_steer.manifolds.support import check_supported, is_supported

Pairs = int | Sequence[tuple[Value, Value]]

_SPARE = 8  # times as many pairs are drawn, since a moved end may lie far from every example


def ends(space: Space, pairs: Pairs, axis: int | None, seed: int) -> tuple[Tensor, Tensor]:
    """Starts and ends `[pair, axis]`: those that are listed, or a sample of so many."""
    if isinstance(pairs, Sequence):
        return _listed(space, pairs)
    return _sampled(space, limits.count("pairs", pairs, 1), axis, seed)


def _listed(space: Space, pairs: Sequence[tuple[Value, Value]]) -> tuple[Tensor, Tensor]:
    if not pairs or any(isinstance(x, str | int | float) or len(x) != 2 for x in pairs):
        raise ValueError(f"pairs is a count, or a list of (start, end), not {pairs!r:.80}.")
    starts = torch.stack([space.coordinate(start) for start, _ in pairs])
    stops = torch.stack([space.coordinate(end) for _, end in pairs])
    for pair, distance in zip(pairs, space.domain.distance(starts, stops), strict=True):
        if distance == 0:
            raise ValueError(f"The pair {pair!r} goes nowhere.")
    check_supported(space, torch.cat([starts, stops]))
    return starts, stops


def _sampled(space: Space, count: int, axis: int | None, seed: int) -> tuple[Tensor, Tensor]:
    """A uniform sample of the pairs of values that differ along one axis."""
    generator = torch.Generator().manual_seed(seed)
    values, axes = space.coordinates.shape
    first, second = torch.triu_indices(values, values, 1)
    starts, stops = space.coordinates[first], space.coordinates[second]
    differs = starts != stops
    is_usable = differs.sum(dim=1) == 1
    if axis is not None:
        is_usable &= differs[:, axis]
    if is_usable.sum() < values / 2:  # scattered values: move the end level with the start
        drawn = torch.randint(axes, (len(starts), 1), generator=generator)
        stops = torch.where(torch.arange(axes) == (drawn if axis is None else axis), stops, starts)
        is_usable = (starts != stops).any(dim=1)
    candidates = is_usable.nonzero()[:, 0]
    tried = candidates[torch.randperm(len(candidates), generator=generator)[: _SPARE * count]]
    chosen = tried[is_supported(space, stops[tried])][:count].sort().values
    return starts[chosen], stops[chosen]
