"""Scores that compare latent distance with distance in the cloud, over pairs and neighbours.

`latent` and `linear` are square distance matrices, or their upper triangles where named `pairs`.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from manifold_steer.clouds.correlation import pearson, ranks, upper
from manifold_steer.clouds.neighbours import connectivity, nearest, without_self
from manifold_steer.geometry.points import Array, blocks

RECALL_AT = (1, 3, 5)
TRUST_AT = 5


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
        delta, d = without_self(latent, rows), without_self(linear, rows)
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


def _rank(values: Array, among: Array) -> Array:
    """The best rank that each of `[row, k]` would take in its row of `among`; the least is 1."""
    return 1 + np.count_nonzero(among[:, None] < values[..., None], axis=-1)
