"""How faithfully a point cloud is laid out along known coordinates.

The scores are those of Aionoscope (arXiv 2607.00956). docs/scores.md defines them, and lists where
they depart from it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist

from manifold_steer.clouds import distances
from manifold_steer.clouds.axes import circle_scores, line_scores, projection_scores
from manifold_steer.clouds.distances import Distances
from manifold_steer.clouds.neighbours import connectivity, neighbour_graph
from manifold_steer.clouds.pairs import correlation_scores, neighbour_graphs, neighbour_scores
from manifold_steer.geometry.domain import Domain, Period
from manifold_steer.geometry.points import (
    COLLAPSE,
    Array,
    Data,
    Index,
    as_rows,
    principal,
    relative_spread,
)

Scores = dict[str, Any]

MOST_COORDINATES = 50_000
"""Every point is still compared with every other, which takes minutes at this size."""

_SAMPLED_SOURCES = 400
_TIE = 1e-6
"""Distances between coordinates tie if they differ by this share of the largest coordinate."""
_TINY = 1e-12
_SILHOUETTE_MEGABYTES = 256

_SHAPE_KEYS = (
    "spearman_latent_vs_linear",
    "pearson_latent_vs_linear",
    "stress_scaled",
    "spearman_latent_vs_geodesic",
    "pearson_latent_vs_geodesic",
    "geodesic_gain",
    "knn_recall_at_1",
    "knn_recall_at_3",
    "knn_recall_at_5",
    "trustworthiness",
    "continuity",
    "circular_order_score",
    "cycle_closure_ratio",
    "cycle_closure_error",
    "cycle_neighbor_wrap_score",
    "endpoint_separation",
    "monotone_order_score",
    "foldover_rate",
    "projection_mae",
    "projection_rmse",
    "projection_r2",
    "projection_pearson",
    "projection_circular_mae",
)
_CLASS_KEYS = ("class_count", "centroid_accuracy", "silhouette")
_COMMON_KEYS = (
    "connected",
    "graph_pieces",
    "finite_pair_fraction",
    "selected_geodesic_k",
    "graph_by_k",
    "mean_fiber_ratio",
    "median_fiber_ratio",
    "max_fiber_ratio",
    "between_to_within_snr",
)


class _Cloud(NamedTuple):
    points: Array  # [point, width]
    coordinates: Array  # [point, axis], or each point's class as [point, 1]


def score(
    points: Data,
    coordinates: Data,
    domain: str | Sequence[str] = "line",
    period: Period = None,
    rank: int = 64,
    *,
    validation: tuple[Data, Data] | None = None,
    k: int | Sequence[int] = (4, 6, 8),
    collapse_below: float = COLLAPSE,
) -> Scores:
    """Score how faithfully a cloud of points is laid out along coordinates that you know.

    With more than 10,000 distinct coordinates, the correlations and the stress are estimated from
    a fixed sample of pairs. More than 50,000 are refused.

    Args:
        points: `[row, width]`, as a tensor or an array, in any order. Rows with equal coordinates
            are averaged.
        coordinates: `[row]` or `[row, axis]`. For "components", each row's class.
        domain: "line", "circle", a tuple of those, or "components" for separate classes.
        period: The length of a full turn of each circle.
        rank: Wider points are reduced to this many principal components.
        validation: Other points and their coordinates, for the projection scores.
        k: How many neighbours each point has in the graph. Of several, the one whose graph is
            connected and keeps the order best is chosen.
        collapse_below: A cloud whose relative spread is no more than this is `collapsed`, and
            gets no scores. Raise it for activations in half precision.

    Returns:
        The scores by name, as docs/scores.md lists them. One that does not apply is None. With
        several axes, a score along an axis is a tuple, and needs a full grid of coordinates.

    Example:
        >>> points, turns = ms.signals.shape("circle")
        >>> ms.score(points, turns, "circle", period=1)["circular_order_score"] > 0.95
        True
    """
    ks = np.atleast_1d(k).tolist()
    if not ks or not all(isinstance(each, int) and each >= 1 for each in ks):
        raise ValueError(f"k must be one or more positive whole numbers, not {k!r}.")
    space = None if domain == "components" else Domain.of(domain, period)
    cloud = _checked_cloud(points, coordinates, space)
    held_out = _checked_validation(validation, cloud, space)
    grid, cell_of_point = _distinct_coordinates(cloud, space)

    spread = relative_spread(cloud.points)
    scores: Scores = {"collapsed": spread <= collapse_below, "relative_spread": spread}
    scores |= dict.fromkeys(_SHAPE_KEYS if space else _CLASS_KEYS)
    scores |= dict.fromkeys(_COMMON_KEYS)
    if scores["collapsed"]:
        return scores

    reduced, reduced_held_out = principal(cloud.points, rank, held_out.points)
    held_out = _Cloud(reduced_held_out, held_out.coordinates)
    centroids = _Cloud(_cell_means(reduced, cell_of_point), grid)
    scores |= _fiber_scores(reduced, cell_of_point, centroids.points)
    if space:
        return scores | _shape_scores(centroids, held_out, space, ks)
    scores["centroid_accuracy"] = _centroid_accuracy(centroids, held_out)
    return scores | _class_scores(reduced, cell_of_point, ks)


def _checked_cloud(points: Data, coordinates: Data, space: Domain | None, role: str = "") -> _Cloud:
    points = as_rows(points, f"{role}points")
    if space is None:
        classes = np.asarray(coordinates.cpu() if torch.is_tensor(coordinates) else coordinates)
        if classes.size != len(points):
            raise ValueError(f"{classes.size} {role}classes were given for {len(points)} points.")
        are_names = classes.dtype.kind in "OUS"  # objects, text or bytes
        if are_names:
            return _Cloud(points, classes.astype(str).reshape(-1, 1))
        return _Cloud(points, as_rows(classes, "classes"))

    coordinates = as_rows(coordinates, f"{role}coordinates", rows=len(points))
    if coordinates.shape[1] != space.ndim:
        raise ValueError(
            f"{role}coordinates have {coordinates.shape[1]} axes; the domain has {space.ndim}."
        )
    return _Cloud(points, space.wrap(torch.from_numpy(coordinates)).numpy())


def _checked_validation(
    validation: tuple[Data, Data] | None, cloud: _Cloud, space: Domain | None
) -> _Cloud:
    """The validation cloud, which has no rows if none was given."""
    if validation is None:
        return _Cloud(cloud.points[:0], cloud.coordinates[:0])
    if len(validation) != 2:
        raise ValueError("validation must be a pair: (points, coordinates).")
    held_out = _checked_cloud(*validation, space, role="validation ")
    width, held_out_width = cloud.points.shape[1], held_out.points.shape[1]
    if held_out_width != width:
        raise ValueError(f"points have width {width}, but validation points {held_out_width}.")
    return held_out


def _distinct_coordinates(cloud: _Cloud, space: Domain | None) -> tuple[Array, Index]:
    """The distinct coordinates in sorted order, and which of them each point has."""
    grid, cell_of_point = np.unique(cloud.coordinates, axis=0, return_inverse=True)
    if len(grid) < 2:
        raise ValueError("All coordinates are equal: a score needs at least 2 distinct ones.")
    if space and len(grid) > MOST_COORDINATES:
        raise ValueError(
            f"There are {len(grid):,} distinct coordinates, and the limit is {MOST_COORDINATES:,}. "
            "Score a sample of the points, or round the coordinates so that near ones are averaged."
        )
    return grid, cell_of_point.ravel()


def _cell_means(rows: Array, cell_of_row: Index) -> Array:
    counts = np.bincount(cell_of_row)
    by_cell = rows[cell_of_row.argsort(kind="stable")]
    cell_starts = counts.cumsum() - counts
    return np.add.reduceat(by_cell, cell_starts) / counts[:, None]


def _fiber_scores(points: Array, cell_of_point: Index, centroids: Array) -> Scores:
    """The scatter of repeats at one coordinate, against the scatter of the centroids."""
    if np.bincount(cell_of_point).min() < 2:
        return {}
    within = _cell_means((points - centroids[cell_of_point]) ** 2, cell_of_point).sum(axis=1)
    between = ((centroids - centroids.mean(axis=0)) ** 2).sum(axis=1)
    ratios = within / np.maximum(between, _TINY)
    return {
        "mean_fiber_ratio": float(ratios.mean()),
        "median_fiber_ratio": float(np.median(ratios)),
        "max_fiber_ratio": float(ratios.max()),
        "between_to_within_snr": float(between.mean() / max(within.mean(), _TINY)),
    }


def _shape_scores(centroids: _Cloud, held_out: _Cloud, space: Domain, ks: list[int]) -> Scores:
    latent = Distances(centroids.coordinates, space)
    linear = Distances(centroids.points)
    tolerance = _TIE * np.abs(centroids.coordinates).max()
    scores: Scores = neighbour_scores(latent, linear, tolerance)
    scores |= _axis_scores(centroids, held_out, space, linear)
    graphs = neighbour_graphs(linear, ks)

    # The sorts to come set the peak of memory, so the square matrices are freed first.
    sources = _sampled_sources(len(latent))
    latent_pairs = latent.pairs(sources)
    del latent
    linear_pairs = linear.pairs(sources)
    del linear
    scores |= correlation_scores(latent_pairs, linear_pairs, graphs, sources)
    if all(space.periods):
        scores["circular_order_score"] = scores["spearman_latent_vs_geodesic"]
    return scores


def _sampled_sources(count: int) -> Index | None:
    """The points whose distances to all others stand in for all pairs, or None to use all pairs."""
    if count <= distances.MOST_STORED:
        return None
    # The points are sorted by coordinate, so one from each stretch covers the whole range.
    edges = np.linspace(0, count, _SAMPLED_SOURCES + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _axis_scores(centroids: _Cloud, held_out: _Cloud, space: Domain, linear: Distances) -> Scores:
    grid = centroids.coordinates
    shape = [len(np.unique(ticks)) for ticks in grid.T]
    is_full_grid = math.prod(shape) == len(grid) and min(shape) >= 2
    if not is_full_grid:
        return {}

    # The coordinates are sorted, so their rows reshape into the grid.
    indices = np.arange(len(grid)).reshape(shape)
    by_axis = []
    for axis, period in enumerate(space.periods):
        lines = indices.swapaxes(axis, -1).reshape(-1, shape[axis])
        if period:
            lines = np.hstack([lines, lines[:, :1]])
            scores = circle_scores(linear, lines)
        else:
            scores = line_scores(linear, lines)
        if len(held_out.points):
            scores |= projection_scores(
                centroids=centroids.points,
                ticks=grid[:, [axis]],
                lines=lines,
                axis=Domain((period,)),
                points=held_out.points,
                truth=held_out.coordinates[:, [axis]],
            )
        by_axis.append(scores)

    if space.ndim == 1:
        return by_axis[0]
    keys = {key for scores in by_axis for key in scores}
    return {key: tuple(scores.get(key) for scores in by_axis) for key in keys}


def _centroid_accuracy(centroids: _Cloud, held_out: _Cloud) -> float | None:
    """The share of held-out points whose nearest centroid is their own class's."""
    if len(held_out.points) == 0:
        return None
    classes, true_classes = centroids.coordinates[:, 0], held_out.coordinates[:, 0]
    unknown = set(true_classes.tolist()) - set(classes.tolist())
    if unknown:
        raise ValueError(f"The validation classes {sorted(unknown)} have no points.")
    nearest_centroid = cdist(held_out.points, centroids.points).argmin(axis=1)
    return float(np.mean(classes[nearest_centroid] == true_classes))


def _class_scores(points: Array, class_of_point: Index, ks: list[int]) -> Scores:
    # scikit-learn takes a second to load, and the other domains never need it.
    from sklearn import config_context
    from sklearn.metrics import silhouette_score
    from sklearn.neighbors import NearestNeighbors

    class_count = int(class_of_point.max()) + 1
    search = NearestNeighbors(n_neighbors=min(max(ks), len(points) - 1)).fit(points)
    lengths, neighbours = search.kneighbors()
    by_k = {k: connectivity(neighbour_graph(neighbours, lengths, k)) for k in ks}
    best_k = min(by_k, key=lambda k: abs(by_k[k]["graph_pieces"] - class_count))

    silhouette = None
    if class_count < len(points):
        with config_context(working_memory=_SILHOUETTE_MEGABYTES):
            silhouette = float(silhouette_score(points, class_of_point))
    return {
        **by_k[best_k],
        "class_count": class_count,
        "silhouette": silhouette,
        "selected_geodesic_k": best_k,
        "graph_by_k": by_k,
    }
