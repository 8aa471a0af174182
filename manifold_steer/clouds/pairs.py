"""Scores that compare distance in the coordinates with distance in the cloud.

As in the scores' names, "latent" distance is between coordinates, "linear" distance is straight
across the cloud, and "geodesic" distance is along the graph of nearest neighbours.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from manifold_steer.clouds.correlation import pearson, ranks
from manifold_steer.clouds.distances import Distances, as_pairs
from manifold_steer.clouds.neighbours import connectivity, nearest, neighbour_graph
from manifold_steer.geometry.points import Array, Index
from manifold_steer.progress import progress

RECALL_AT = (1, 3, 5)
TRUST_AT = 5
"""How many neighbours trustworthiness and continuity look at."""

_GEODESIC_SPEARMAN = "spearman_latent_vs_geodesic"


def neighbour_scores(latent: Distances, linear: Distances, tolerance: float) -> dict[str, float]:
    """Recall, trustworthiness and continuity.

    Latent distances within `tolerance` are tied. On a regular grid they tie everywhere, and
    breaking the ties arbitrarily would mark down a flawless curve.
    """
    count = len(latent)
    k = min(TRUST_AT, count - 1)
    latent_ranks = np.empty((count, k))  # of each point's neighbours in the cloud
    linear_ranks = np.empty((count, k))  # of each point's neighbours in the coordinates
    both = zip(latent.to_others(), linear.to_others(), strict=True)
    with progress(count, "Ranking neighbours") as bar:
        for (rows, latent_block), (_, linear_block) in both:
            in_cloud = nearest(linear_block, k)
            latent_ranks[rows] = _best_ranks(latent_block, in_cloud, tolerance)
            in_coordinates = _latent_neighbours(latent_block, linear_block, k, tolerance)
            linear_ranks[rows] = _best_ranks(linear_block, in_coordinates, tolerance=0)
            bar.update(len(latent_block))

    scores = {}
    for size in RECALL_AT:
        if size < count:
            scores[f"knn_recall_at_{size}"] = float((latent_ranks[:, :size] <= size).mean())
    # With fewer points, the usual formula for the worst case does not hold.
    if count > 2 * TRUST_AT:
        worst_excess = count * k * (2 * count - 3 * k - 1) / 2
        scores["trustworthiness"] = float(1 - (latent_ranks - k).clip(min=0).sum() / worst_excess)
        scores["continuity"] = float(1 - (linear_ranks - k).clip(min=0).sum() / worst_excess)
    return scores


def neighbour_graphs(linear: Distances, ks: Sequence[int]) -> dict[int, csr_array]:
    """For each k, the graph that joins each point to its k nearest."""
    most = min(max(ks), len(linear) - 1)
    neighbours = np.concatenate([nearest(block, most) for _, block in linear.to_others()])
    lengths = linear.between(np.arange(len(linear))[:, None], neighbours)
    return {k: neighbour_graph(neighbours, lengths, k) for k in ks}


def correlation_scores(
    latent: Array, linear: Array, graphs: dict[int, csr_array], sources: Index | None
) -> dict[str, Any]:
    """Correlations of latent distance with linear and geodesic distance, and the stress.

    `latent` and `linear` hold the distances of the pairs that `as_pairs` lists for `sources`.
    """
    latent_ranks = ranks(latent)

    def correlations(name: str, distances: Array) -> dict[str, float | None]:
        return {
            f"spearman_latent_vs_{name}": pearson(latent_ranks, ranks(distances)),
            f"pearson_latent_vs_{name}": pearson(latent, distances),
        }

    by_k: dict[int, dict[str, Any]] = {}
    with progress(len(graphs), "Measuring along graphs") as bar:
        for k, graph in graphs.items():
            by_k[k] = {**connectivity(graph), _GEODESIC_SPEARMAN: None}
            # Scoring only the reachable pairs would give a line in two pieces full marks.
            if by_k[k]["connected"]:
                by_k[k] |= correlations("geodesic", _geodesic_pairs(graph, sources))
            bar.update()

    def merit(k: int) -> float:
        spearman = by_k[k][_GEODESIC_SPEARMAN]
        return -math.inf if spearman is None else spearman

    best_k = max(by_k, key=merit)
    scores: dict[str, Any] = correlations("linear", linear) | by_k[best_k]
    scores["selected_geodesic_k"] = best_k
    scores["graph_by_k"] = by_k
    scores["stress_scaled"] = _stress(latent, linear)
    along_graph, straight = scores[_GEODESIC_SPEARMAN], scores["spearman_latent_vs_linear"]
    if along_graph is not None and straight is not None:
        scores["geodesic_gain"] = along_graph - straight
    return scores


def _geodesic_pairs(graph: csr_array, sources: Index | None) -> Array:
    return as_pairs(dijkstra(graph, directed=False, indices=sources), sources)


def _stress(latent: Array, linear: Array) -> float | None:
    """The relative residual of latent distance against the best multiple of linear distance."""
    squared_size = linear @ linear
    if squared_size == 0:
        return None
    best_multiple = latent @ linear / squared_size
    return float(np.linalg.norm(latent - best_multiple * linear) / np.linalg.norm(latent))


def _latent_neighbours(latent: Array, linear: Array, k: int, tolerance: float) -> Index:
    """Each row's k nearest by latent distance. A tie goes to the point nearer in the cloud."""
    kth_distance = np.partition(latent, k - 1)[:, k - 1, None]
    clearly_in = latent < kth_distance - tolerance
    clearly_out = latent > kth_distance + tolerance
    priority = np.where(clearly_in, -1, linear)
    priority[clearly_out] = np.inf
    return priority.argpartition(k - 1)[:, :k]


def _best_ranks(distances: Array, chosen: Index, tolerance: float) -> Array:
    """The rank of each chosen column `[row, k]` in its row, from 1, if it wins every tie."""
    own = np.take_along_axis(distances, chosen, axis=1) - tolerance
    return 1 + np.count_nonzero(distances[:, None] < own[..., None], axis=-1)
