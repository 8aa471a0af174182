"""Scores that compare latent distance with distance in the cloud, over pairs and neighbours.

`latent` and `linear` are square distance matrices, or their upper triangles where named `pairs`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial.distance import squareform

from manifold_steer.evaluation.points import Array, Index, blocks, neighbour_graph

RECALL_AT = (1, 3, 5)
TRUST_AT = 5


def upper(square: Array) -> Array:
    return squareform(square, checks=False)


def ranks(values: Array) -> Array:
    """Ranks with ties averaged: `scipy.stats.rankdata` in a fraction of its time and memory.

    Averaging makes the order within a tie irrelevant, so the faster unstable sort serves.
    """
    order = values.argsort()
    result = values[order]
    edges = np.flatnonzero(np.concatenate([[True], result[1:] != result[:-1], [True]]))
    for part in blocks(len(edges) - 1, 1):
        runs = edges[part.start : part.stop + 1]
        means = (runs[:-1] + runs[1:] + 1) / 2
        result[order[runs[0] : runs[-1]]] = np.repeat(means, np.diff(runs))
    return result


def pearson(a: Array, b: Array) -> float | None:
    if len(a) < 3 or np.ptp(a) == 0 or np.ptp(b) == 0:
        return None
    a, b = a - a.mean(), b - b.mean()
    return float(np.clip(a @ b / np.sqrt(a @ a) / np.sqrt(b @ b), -1, 1))


def nearest(distances: Array, k: int) -> Index:
    """Each point's k nearest others, nearest first, `[point, k]`."""
    found = []
    for rows in blocks(*distances.shape):
        block = _without_self(distances, rows)
        near = block.argpartition(k - 1)[:, :k]
        found.append(np.take_along_axis(near, np.take_along_axis(block, near, 1).argsort(), 1))
    return np.concatenate(found)


def graphs(linear: Array, ks: Sequence[int]) -> dict[int, csr_array]:
    near = nearest(linear, min(max(ks), len(linear) - 1))
    lengths = np.take_along_axis(linear, near, 1)
    return {k: neighbour_graph(near[:, :k], lengths[:, :k]) for k in ks}


def connectivity(graph: csr_array) -> dict[str, Any]:
    pieces, labels = connected_components(graph, directed=False)
    sizes, n = np.bincount(labels), len(labels)
    return {
        "connected": bool(pieces == 1),
        "graph_pieces": int(pieces),
        "finite_pair_fraction": float(sizes @ (sizes - 1) / (n * (n - 1))),
    }


def neighbour_scores(latent: Array, linear: Array, tolerance: float) -> dict[str, float]:
    """Recall, trustworthiness and continuity.

    Latent distances within `tolerance` are tied. On a regular grid they tie everywhere, and
    breaking the ties arbitrarily would mark down a flawless curve.
    """
    n = len(latent)
    k = min(TRUST_AT, n - 1)
    near = nearest(linear, k)
    latent_ranks, linear_ranks = np.empty((2, n, k))
    for rows in blocks(n, n):
        delta, d = _without_self(latent, rows), _without_self(linear, rows)
        latent_ranks[rows] = _rank(np.take_along_axis(delta, near[rows], 1) - tolerance, delta)
        # Of the points tied for the last places by latent distance, the nearest ones take them.
        last = np.partition(delta, k - 1)[:, k - 1 : k]
        claim = np.where(delta < last - tolerance, -1, d)
        claim[delta > last + tolerance] = np.inf
        linear_ranks[rows] = _rank(np.take_along_axis(d, claim.argpartition(k - 1)[:, :k], 1), d)

    scores = {
        f"knn_recall_at_{at}": float((latent_ranks[:, :at] <= at).mean())
        for at in RECALL_AT
        if at < n
    }
    if n > 2 * TRUST_AT:  # with fewer points the normaliser is not the worst case
        worst = n * k * (2 * n - 3 * k - 1) / 2
        for name, found in (("trustworthiness", latent_ranks), ("continuity", linear_ranks)):
            scores[name] = float(1 - (found - k).clip(0).sum() / worst)
    return scores


def order_scores(
    latent_pairs: Array, linear_pairs: Array, graph_by_k: dict[int, csr_array]
) -> dict[str, Any]:
    """Correlations of latent distance with straight-line distance and distance along the graph."""
    latent_ranks = ranks(latent_pairs)

    def correlations(name: str, pairs: Array) -> dict[str, float | None]:
        return {
            f"spearman_latent_vs_{name}": pearson(latent_ranks, ranks(pairs)),
            f"pearson_latent_vs_{name}": pearson(latent_pairs, pairs),
        }

    key = "spearman_latent_vs_geodesic"
    by_k: dict[int, dict[str, Any]]
    by_k = {k: connectivity(graph) | {key: None} for k, graph in graph_by_k.items()}
    for k, graph in graph_by_k.items():
        # Scoring only the reachable pairs would give a line in two pieces full marks.
        if by_k[k]["connected"]:
            by_k[k] |= correlations("geodesic", upper(dijkstra(graph, directed=False)))
    chosen = max(by_k, key=lambda k: -np.inf if by_k[k][key] is None else by_k[k][key])

    scores: dict[str, Any] = correlations("linear", linear_pairs) | by_k[chosen]
    scores |= {"selected_geodesic_k": chosen, "graph_by_k": by_k}
    if scores[key] is not None and scores["spearman_latent_vs_linear"] is not None:
        scores["geodesic_gain"] = scores[key] - scores["spearman_latent_vs_linear"]
    if size := linear_pairs @ linear_pairs:
        residual = latent_pairs - latent_pairs @ linear_pairs / size * linear_pairs
        scores["stress_scaled"] = float(np.linalg.norm(residual) / np.linalg.norm(latent_pairs))
    return scores


def _without_self(distances: Array, rows: slice) -> Array:
    block = distances[rows].copy()
    np.fill_diagonal(block[:, rows], np.inf)
    return block


def _rank(values: Array, among: Array) -> Array:
    """The best rank that each of `[row, k]` would take in its row of `among`; the least is 1."""
    return 1 + np.count_nonzero(among[:, None] < values[..., None], axis=-1)
