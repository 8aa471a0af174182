"""Each point's nearest others in a square matrix of distances, and the graphs that join them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from manifold_steer.geometry.points import Array, Index, blocks


def nearest(distances: Array, k: int) -> Index:
    """Each point's k nearest others, nearest first, `[point, k]`."""
    found = []
    for rows in blocks(*distances.shape):
        block = without_self(distances, rows)
        near = block.argpartition(k - 1)[:, :k]
        found.append(np.take_along_axis(near, np.take_along_axis(block, near, 1).argsort(), 1))
    return np.concatenate(found)


def without_self(distances: Array, rows: slice) -> Array:
    block = distances[rows].copy()
    np.fill_diagonal(block[:, rows], np.inf)
    return block


def graphs(near: Index, lengths: Array, ks: Sequence[int]) -> dict[int, csr_array]:
    """For each k, edges from each point to the first k of `[point, neighbour]`, read as undirected.

    They are left one-sided because sparse arithmetic would drop the edges of length zero.
    """
    n, found = len(near), {}
    for k in ks:
        ends = near[:, :k].astype(np.int32)
        starts = np.arange(n + 1, dtype=np.int32) * ends.shape[1]
        found[k] = csr_array((lengths[:, :k].ravel(), ends.ravel(), starts), shape=(n, n))
    return found


def reach_graph(linear: Array, k: int, reach: float) -> csr_array:
    """Join each point, both ways, to its k nearest and to any within reach."""
    near = linear <= np.maximum(np.partition(linear, k)[:, k : k + 1], reach)
    edges = np.nonzero(near | near.T)
    return csr_array((linear[edges], np.array(edges, dtype=np.int32)), shape=linear.shape)


def connectivity(graph: csr_array) -> dict[str, Any]:
    pieces, labels = connected_components(graph, directed=False)
    sizes, n = np.bincount(labels), len(labels)
    return {
        "connected": bool(pieces == 1),
        "graph_pieces": int(pieces),
        "finite_pair_fraction": float(sizes @ (sizes - 1) / (n * (n - 1))),
    }
