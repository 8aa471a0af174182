"""Each point's nearest neighbours, and the graphs that join them.

The graphs have 32-bit indices, the only ones that SciPy's searches take before version 1.15.
"""

from typing import TypedDict

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from manifold_steer.geometry.points import Array, Index


class Connectivity(TypedDict):
    connected: bool
    graph_pieces: int
    finite_pair_fraction: float


def nearest(to_others: Array, count: int) -> Index:
    """The columns `[row, count]` of each row's smallest distances, nearest first."""
    unsorted = to_others.argpartition(count - 1)[:, :count]
    by_distance = np.take_along_axis(to_others, unsorted, axis=1).argsort()
    return np.take_along_axis(unsorted, by_distance, axis=1)


def neighbour_graph(neighbours: Index, lengths: Array, k: int) -> csr_array:
    """Edges from each point to the first k of its neighbours `[point, neighbour]`.

    Read it as undirected. It is left one-sided because making it symmetric by sparse arithmetic
    would drop the edges of length zero.
    """
    count = len(neighbours)
    heads = neighbours[:, :k].astype(np.int32)
    row_starts = np.arange(count + 1, dtype=np.int32) * heads.shape[1]
    return csr_array((lengths[:, :k].ravel(), heads.ravel(), row_starts), shape=(count, count))


def reach_graph(distances: Array, k: int, reach: float) -> csr_array:
    """Join each point, both ways, to its k nearest and to any others within reach."""
    kth_distance = np.partition(distances, k)[:, k, None]
    is_near = distances <= np.maximum(kth_distance, reach)
    edges = np.nonzero(is_near | is_near.T)
    return csr_array((distances[edges], np.array(edges, dtype=np.int32)), shape=distances.shape)


def connectivity(graph: csr_array) -> Connectivity:
    """How many pieces a graph has, and the share of pairs of points that lie in the same one."""
    pieces, piece_of_point = connected_components(graph, directed=False)
    sizes, count = np.bincount(piece_of_point), len(piece_of_point)
    return {
        "connected": bool(pieces == 1),
        "graph_pieces": int(pieces),
        "finite_pair_fraction": float(sizes @ (sizes - 1) / (count * (count - 1))),
    }
