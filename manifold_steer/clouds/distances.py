"""Distances between all points of a cloud, without holding them all where they are too many."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.spatial.distance import pdist, squareform

from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import Array, Index, blocks

MOST_STORED = 10_000
"""With more points than this, distances are computed whenever they are asked for."""


class Distances:
    """Distances between points `[point, width]`: straight ones, or those of a domain."""

    def __init__(self, points: Array, domain: Domain | None = None) -> None:
        self._points = points
        self._domain = domain
        self._squared_norms = (points**2).sum(axis=1)
        self._square: Array | None = None
        if len(points) <= MOST_STORED:
            self._square = self._all()

    def __len__(self) -> int:
        return len(self._points)

    def rows(self, rows: slice | Index) -> Array:
        """A new array `[row, point]` of the distances from some points to every point."""
        if self._square is not None:
            return self._square[rows].copy()
        if self._domain is not None:
            points = torch.from_numpy(self._points)
            return self._domain.distance(points[rows, None], points).numpy()
        # One matrix product is several times faster than taking differences.
        squares = self._points[rows] @ self._points.T
        squares *= -2
        squares += self._squared_norms[rows, None] + self._squared_norms
        return np.sqrt(squares.clip(min=0))

    def to_others(self) -> Iterator[tuple[slice, Array]]:
        """All rows, a block at a time, with each point infinitely far from itself."""
        for rows in blocks(len(self), len(self)):
            block = self.rows(rows)
            np.fill_diagonal(block[:, rows], np.inf)
            yield rows, block

    def between(self, first: Index, second: Index) -> Array:
        """The distances between points whose indices broadcast together."""
        if self._square is not None:
            return self._square[first, second]
        starts, ends = self._points[first], self._points[second]
        if self._domain is not None:
            return self._domain.distance(torch.from_numpy(starts), torch.from_numpy(ends)).numpy()
        return np.linalg.norm(ends - starts, axis=-1)

    def among(self, chosen: Index) -> "Distances":
        """The distances among some of the points, in the order given."""
        if np.array_equal(chosen, np.arange(len(self))):
            return self
        return Distances(self._points[chosen], self._domain)

    def pairs(self, sources: Index | None) -> Array:
        """The distances of the pairs that `as_pairs` lists."""
        if sources is not None:
            return as_pairs(self.rows(sources), sources)
        return as_pairs(self._all() if self._square is None else self._square)

    def _all(self) -> Array:
        if self._domain is None:
            return squareform(pdist(self._points))
        square = np.empty((len(self), len(self)))
        for rows in blocks(len(self), len(self)):
            square[rows] = self.rows(rows)
        return square


def as_pairs(distances: Array, sources: Index | None = None) -> Array:
    """A flat list of distances between different points.

    Without sources, `distances` is square and each pair comes once. With them, it has a row for
    each source, which is paired with every other point.
    """
    if sources is None:
        return squareform(distances, checks=False)
    is_other = sources[:, None] != np.arange(distances.shape[1])
    return distances[is_other]
