"""Whether a cloud falls into separate pieces, by single linkage."""

import math
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from manifold_steer.geometry.points import Array, Index

GAP = 2.0
"""A gap between pieces is at least this many times the widest gap within one."""
STRAY = -1

_FEWEST_IN_A_PIECE = 3
_MOST_PIECES = 50
"""A group is a piece only if it holds at least one in this many of the points."""
_USUAL_GAP_QUANTILE = 0.9
_SMALLEST_GAP = 0.3
"""As a share of the cloud's radius. Sampling leaves gaps along a curve too, but smaller ones."""


class Pieces(NamedTuple):
    piece_of_point: Index
    """Numbered from 0. A point of no piece has STRAY."""
    widest_gap_within: float
    gap_ratio: float
    """The largest factor by which one gap exceeds the next smaller."""

    @property
    def number(self) -> int:
        return int(self.piece_of_point.max()) + 1


def find_pieces(points: Array, pair_distances: Array) -> Pieces:
    """The pieces of points `[point, width]`, whose distances `pdist` has given."""
    tree = linkage(pair_distances, "single")
    merged_groups, merge_gaps, merged_sizes = tree[:, :2].astype(int), tree[:, 2], tree[:, 3]
    fewest = max(_FEWEST_IN_A_PIECE, len(points) // _MOST_PIECES)

    # Strays join the tree late, and would hide a real gap. So only merges of large groups count.
    group_sizes = np.concatenate([np.ones(len(points)), merged_sizes])
    both_are_large = group_sizes[merged_groups].min(axis=1) >= fewest
    usual_gap = np.quantile(merge_gaps, _USUAL_GAP_QUANTILE)
    gaps = np.concatenate([[usual_gap], np.maximum(merge_gaps[both_are_large], usual_gap)])

    # ratios[i] says how much wider the next gap is than gaps[i].
    radius = math.sqrt(points.var(axis=0).sum())
    ratios = np.ones(len(gaps))
    ratios[:-1] = np.where(gaps[1:] > _SMALLEST_GAP * radius, gaps[1:] / gaps[:-1], 1)
    widest_within = gaps[ratios.argmax()] if ratios.max() > GAP else gaps[-1]

    cluster_of_point = fcluster(tree, GAP * widest_within, "distance")
    is_piece = np.bincount(cluster_of_point) >= fewest
    piece_of_cluster = np.where(is_piece, is_piece.cumsum() - 1, STRAY)
    return Pieces(piece_of_cluster[cluster_of_point], float(widest_within), float(ratios.max()))
