"""What every measure of a point cloud starts with: checked input, collapse and PCA."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from manifold_steer.geometry.subspace import Subspace

Array = NDArray[Any]
Index = NDArray[np.intp]
Data = Tensor | ArrayLike

COLLAPSE = 1e-5
"""Below this relative spread, float32 inference leaves rounding error and no geometry."""


def as_rows(data: Data, name: str, *, rows: int | None = None, nan: bool = False) -> Array:
    """Float64 `[row, column]` from a tensor on any device, an array or a list."""
    if isinstance(data, Tensor):
        data = data.detach().cpu().double().numpy()
    try:
        array = np.asarray(data, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(f"{name} must have the shape [row, column], not {array.shape}.")
    if rows is not None and len(array) != rows:
        raise ValueError(f"{name} has {len(array)} rows, but there are {rows} points.")
    array = array.reshape(len(array), -1)
    bad = np.flatnonzero((np.isinf(array) if nan else ~np.isfinite(array)).any(1))
    if len(bad):
        raise ValueError(f"{name} is not finite in {len(bad)} rows, first in row {bad[0]}.")
    # torch refuses reversed views and warns about read-only ones.
    return np.require(array, requirements=["C", "W"])


def relative_spread(points: Array) -> float:
    """RMS distance from the mean, over RMS norm."""
    norm = np.linalg.norm(points)
    return float(np.linalg.norm(points - points.mean(0)) / norm) if norm else 0.0


def principal(points: Array, rank: int, *others: Array) -> list[Array]:
    """The points, then the others, centred on the points and in at most `rank` of their axes."""
    if rank < 1:
        raise ValueError(f"rank must be at least 1, not {rank}.")
    if points.shape[1] <= rank:
        return [x - points.mean(0) for x in (points, *others)]
    subspace = Subspace.fit(torch.from_numpy(points), min(rank, len(points) - 1))
    return [subspace.project(torch.from_numpy(x)).numpy() for x in (points, *others)]


def blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of rows that keep each temporary `[row, column]` small enough for the cache."""
    size = max(1, 2**17 // columns)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
