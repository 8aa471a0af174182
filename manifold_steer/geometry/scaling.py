"""Classical multidimensional scaling: points in a flat space, from their distances alone."""

import numpy as np

from manifold_steer.geometry.points import Array


def classical_scaling(distances: Array, count: int) -> Array:
    """Points `[point, count]` with these distances, as nearly as a flat space allows."""
    return points_from_gram(gram(distances), count)


def gram(distances: Array) -> Array:
    """The inner products that centred points would have if these distances were straight."""
    squares = distances**2
    column_means = squares.mean(axis=0)
    row_means = squares.mean(axis=1, keepdims=True)
    return (column_means + row_means - squares - squares.mean()) / 2


def points_from_gram(inner_products: Array, count: int) -> Array:
    """Points `[point, count]` with these inner products, along their longest axes."""
    eigenvalues, eigenvectors = np.linalg.eigh(inner_products)
    # Distances that no flat space can hold give negative eigenvalues, which have no axis.
    points = eigenvectors * np.sqrt(eigenvalues.clip(min=0))
    longest_first = points[:, ::-1]
    return np.ascontiguousarray(longest_first[:, :count])
