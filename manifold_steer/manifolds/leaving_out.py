"""Keeping some values' examples out of a fit."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import Value, plain


def values_left_out(space: Space, leave_out: Value | Sequence[Value]) -> Tensor:
    """`[value]`: whether each is left out. A continuous label stands for its whole bin."""
    listed = leave_out.tolist() if hasattr(leave_out, "tolist") else leave_out
    is_one = isinstance(listed, str | int | float) or (
        isinstance(listed, tuple) and listed in space.index
    )
    is_out = torch.zeros(len(space.values), dtype=torch.bool)
    for value in [listed] if is_one else listed:  # type: ignore[union-attr]
        is_out[_index(space, plain(value))] = True
    if is_out.any():
        _check_bridged(space, is_out)
    return is_out


def _index(space: Space, value: Value) -> int:
    if value in space.index:
        return space.index[value]
    if space.continuous and not isinstance(value, str):
        place = space.coordinate(value)
        nearest = int(space.nearest(place))
        gap = space.domain.difference(place, space.coordinates[nearest]).abs()
        # Without bins, a label may differ from its node by rounding alone.
        if (gap <= (1e-3 * space.step if space.cell is None else space.cell)).all():
            return nearest
    raise space.unknown(value)


def _check_bridged(space: Space, is_out: Tensor) -> None:
    """Raise unless a spline through the other values passes each one that is left out."""
    kept = [value for value, out in zip(space.values, is_out.tolist(), strict=True) if not out]
    if len(kept) < 2:
        raise ValueError(f"leave_out leaves {len(kept)} of the values, and a fit needs 2.")
    if space.categorical:
        raise ValueError("Categories have no order, so nothing predicts one that is left out.")
    places = space.coordinates[~is_out]
    Space(tuple(kept), places, space.domain, space.continuous).checked()
    is_line = torch.tensor([period is None for period in space.domain.periods])
    is_beyond = (space.coordinates < places.amin(0)) | (space.coordinates > places.amax(0))
    ends = (is_beyond & is_line).any(dim=1).nonzero()
    if len(ends):
        raise ValueError(
            f"{space.values[int(ends[0])]!r} cannot be left out: it lies beyond all of the fitted "
            "values, and nothing is extrapolated."
        )
