"""How faithfully a point cloud is laid out along known coordinates.

The scores are those of Aionoscope (arXiv 2607.00956); docs/scores.md defines them, and lists where
they depart from it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import cdist, pdist, squareform

from manifold_steer.clouds import axes as cloud_axes
from manifold_steer.clouds import neighbours
from manifold_steer.clouds import pairs as cloud_pairs
from manifold_steer.clouds.correlation import upper
from manifold_steer.geometry.domain import Domain, Period
from manifold_steer.geometry.points import (
    COLLAPSE,
    Array,
    Data,
    Index,
    as_rows,
    blocks,
    principal,
    relative_spread,
)

Scores = dict[str, Any]

_GRAPH = ("connected", "graph_pieces", "finite_pair_fraction", "selected_geodesic_k", "graph_by_k")
_FIBERS = ("mean_fiber_ratio", "median_fiber_ratio", "max_fiber_ratio", "between_to_within_snr")
_CLASSES = ("class_count", "centroid_accuracy", "silhouette")
_SHAPE = (
    *("spearman_latent_vs_linear", "pearson_latent_vs_linear", "stress_scaled"),
    *("spearman_latent_vs_geodesic", "pearson_latent_vs_geodesic", "geodesic_gain"),
    *("knn_recall_at_1", "knn_recall_at_3", "knn_recall_at_5", "trustworthiness", "continuity"),
    *("circular_order_score", "cycle_closure_ratio", "cycle_closure_error"),
    *("cycle_neighbor_wrap_score", "endpoint_separation", "monotone_order_score", "foldover_rate"),
    *("projection_mae", "projection_rmse", "projection_r2", "projection_pearson"),
    "projection_circular_mae",
)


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
    """Geometry scores by name. Every key is always there, and is None where it does not apply.

    Args:
        points: `[row, width]`, in any order. Rows with equal coordinates are averaged.
        coordinates: `[row]` or `[row, axis]`; for `"components"`, each row's class.
        domain: `"line"`, `"circle"`, a tuple of them, or `"components"` for separate classes.
            With several axes, a score along an axis is a tuple, and needs a full product grid.
        period: Of each circle.
        rank: Wider points are reduced to this many principal components.
        validation: Other points and their coordinates, for the projection scores.
        k: Neighbours in the graph. Of several, the connected one with the best order is chosen.
        collapse_below: The relative spread under which the cloud is `collapsed` and not scored.
    """
    ks = np.atleast_1d(k).tolist()
    if not ks or not all(isinstance(each, int) and each >= 1 for each in ks):
        raise ValueError(f"k must be one or more positive whole numbers, not {k!r}.")
    if validation is not None and len(validation) != 2:
        raise ValueError("validation must be a pair: (points, coordinates).")
    space = None if domain == "components" else Domain.of(domain, period)
    x, u = _checked(points, coordinates, space)
    held, truth = (
        (x[:0], u[:0]) if validation is None else _checked(*validation, space, "validation ")
    )
    if held.shape[1] != x.shape[1]:
        raise ValueError(f"points have width {x.shape[1]}, but validation points {held.shape[1]}.")
    grid, cell = np.unique(u, axis=0, return_inverse=True)
    if len(grid) < 2:
        raise ValueError("All coordinates are equal: a score needs at least 2 distinct ones.")

    spread = relative_spread(x)
    scores: Scores = {"collapsed": spread <= collapse_below, "relative_spread": spread}
    scores |= dict.fromkeys((*(_SHAPE if space else _CLASSES), *_GRAPH, *_FIBERS))
    if scores["collapsed"]:
        return scores

    x, held = principal(x, rank, held)
    cell = cell.ravel()
    centroids = _average(x, cell)
    scores |= _fiber_scores(x, cell, centroids)
    if space:
        return scores | _shape_scores(centroids, grid, space, ks, held, truth)
    if len(held):
        if unknown := set(truth[:, 0].tolist()) - set(grid[:, 0].tolist()):
            raise ValueError(f"The validation classes {sorted(unknown)} have no points.")
        scores["centroid_accuracy"] = float(
            np.mean(grid[cdist(held, centroids).argmin(1)] == truth)
        )
    return scores | _class_scores(x, cell, ks)


def _checked(
    points: Data, coordinates: Data, space: Domain | None, role: str = ""
) -> tuple[Array, Any]:
    x = as_rows(points, f"{role}points")
    if space is None:
        classes = np.asarray(coordinates.cpu() if torch.is_tensor(coordinates) else coordinates)
        if classes.size != len(x):
            raise ValueError(f"{classes.size} {role}classes were given for {len(x)} points.")
        names = classes.dtype.kind in "OUS"
        return x, classes.astype(str).reshape(-1, 1) if names else as_rows(classes, "classes")
    u = as_rows(coordinates, f"{role}coordinates", rows=len(x))
    if u.shape[1] != space.ndim:
        raise ValueError(f"{role}coordinates have {u.shape[1]} axes; the domain has {space.ndim}.")
    return x, space.wrap(torch.from_numpy(u)).numpy()


def _average(rows: Array, cell: Index) -> Array:
    counts = np.bincount(cell)
    sums = np.add.reduceat(rows[cell.argsort(kind="stable")], counts.cumsum() - counts)
    return sums / counts[:, None]


def _fiber_scores(x: Array, cell: Index, centroids: Array) -> Scores:
    if np.bincount(cell).min() < 2:
        return {}
    within = _average((x - centroids[cell]) ** 2, cell).sum(1)
    between = ((centroids - centroids.mean(0)) ** 2).sum(1)
    ratios = within / np.maximum(between, 1e-12)
    found = (
        ratios.mean(),
        np.median(ratios),
        ratios.max(),
        between.mean() / max(within.mean(), 1e-12),
    )
    return dict(zip(_FIBERS, map(float, found), strict=True))


def _shape_scores(
    centroids: Array, grid: Array, space: Domain, ks: list[int], held: Array, truth: Array
) -> Scores:
    n, u = len(grid), torch.from_numpy(grid)
    latent, linear = np.empty((n, n)), squareform(pdist(centroids))
    for rows in blocks(n, n):
        latent[rows] = space.distance(u[rows, None], u).numpy()
    scores: Scores = cloud_pairs.neighbour_scores(latent, linear, 1e-6 * np.abs(grid).max())
    scores |= _axis_scores(centroids, grid, space, linear, held, truth)
    near = neighbours.nearest(linear, min(max(ks), n - 1))
    graphs = neighbours.graphs(near, np.take_along_axis(linear, near, 1), ks)
    # Rebinding frees each square before the sorts, which set the peak of memory.
    latent = upper(latent)
    linear = upper(linear)
    scores |= cloud_pairs.order_scores(latent, linear, graphs)
    if all(space.periods):
        scores["circular_order_score"] = scores["spearman_latent_vs_geodesic"]
    return scores


def _axis_scores(
    centroids: Array, grid: Array, space: Domain, linear: Array, held: Array, truth: Array
) -> Scores:
    shape = [len(np.unique(ticks)) for ticks in grid.T]
    if math.prod(shape) != len(grid) or min(shape) < 2:
        return {}
    by_axis = []
    for a, period in enumerate(space.periods):
        # The grid is sorted, so its rows reshape into the product.
        lines = np.arange(len(grid)).reshape(shape).swapaxes(a, -1).reshape(-1, shape[a])
        if period:
            lines = np.hstack([lines, lines[:, :1]])
        found = (cloud_axes.circle_scores if period else cloud_axes.line_scores)(linear, lines)
        if len(held):
            found |= cloud_axes.projection_scores(
                centroids, grid[:, [a]], lines, Domain((period,)), held, truth[:, [a]]
            )
        by_axis.append(found)
    if space.ndim == 1:
        return by_axis[0]
    return {key: tuple(found.get(key) for found in by_axis) for key in set().union(*by_axis)}


def _class_scores(x: Array, cell: Index, ks: list[int]) -> Scores:
    # Imported here: scikit-learn takes a second to load, and the other domains never need it.
    from sklearn.metrics import silhouette_score
    from sklearn.neighbors import NearestNeighbors

    classes = int(cell.max()) + 1
    lengths, near = NearestNeighbors().fit(x).kneighbors(n_neighbors=min(max(ks), len(x) - 1))
    by_k = {k: neighbours.connectivity(g) for k, g in neighbours.graphs(near, lengths, ks).items()}
    chosen = min(by_k, key=lambda k: abs(by_k[k]["graph_pieces"] - classes))
    return by_k[chosen] | {
        "class_count": classes,
        "silhouette": float(silhouette_score(x, cell)) if classes < len(x) else None,
        "selected_geodesic_k": chosen,
        "graph_by_k": by_k,
    }
