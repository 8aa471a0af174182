"""What every measure of a point cloud starts with: checked input, collapse and PCA."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from manifold_steer.geometry.precision import on_host
from manifold_steer.geometry.subspace import Subspace

Array = NDArray[Any]
Index = NDArray[np.intp]
Data = Tensor | ArrayLike

COLLAPSE = 1e-5
"""Below this relative spread, float32 inference leaves rounding error and no geometry."""

_NUMBERS_IN_CACHE = 2**17


def as_rows(data: Data, name: str, *, rows: int | None = None, nan: bool = False) -> Array:
    """Check a user's numbers, and give them as float64 `[row, column]`.

    Args:
        data: A tensor on any device, an array or a list. With one axis, it is one column.
        name: What to call it in an error.
        rows: The number of rows that it must have.
        nan: Whether it may hold NaN. It may never hold infinity.
    """
    if isinstance(data, Tensor):
        data = on_host(data.detach()).numpy()
    try:
        array = np.asarray(data, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must have the shape [row, column], not {array.shape}.")
    if rows is not None and len(array) != rows:
        raise ValueError(f"{name} has {len(array)} rows, but there are {rows} points.")

    array = array.reshape(len(array), -1)
    is_bad = np.isinf(array) if nan else ~np.isfinite(array)
    bad_rows = np.flatnonzero(is_bad.any(axis=1))
    if len(bad_rows):
        raise ValueError(
            f"{name} is not finite in {len(bad_rows)} rows, first in row {bad_rows[0]}."
        )
    # torch refuses reversed views, and warns about read-only ones.
    return np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE"])


def relative_spread(points: Array) -> float:
    """The points' root mean square distance from their mean, over that from the origin."""
    size = np.linalg.norm(points)
    if size == 0:
        return 0.0
    return float(np.linalg.norm(points - points.mean(axis=0)) / size)


def principal(points: Array, rank: int, *others: Array) -> list[Array]:
    """The points, and then each of the others, in at most `rank` principal axes of the points."""
    if rank < 1:
        raise ValueError(f"rank must be at least 1, not {rank}.")
    clouds = (points, *others)
    if points.shape[1] <= rank:
        mean = points.mean(axis=0)
        return [cloud - mean for cloud in clouds]
    subspace = Subspace.fit(torch.from_numpy(points), min(rank, len(points) - 1))
    return [subspace.project(torch.from_numpy(cloud)).numpy() for cloud in clouds]


def blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of rows that keep each temporary `[row, column]` small enough for the CPU's cache."""
    size = max(1, _NUMBERS_IN_CACHE // columns)
    for start in range(0, rows, size):
        yield slice(start, min(start + size, rows))
