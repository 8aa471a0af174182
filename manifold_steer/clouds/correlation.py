"""Correlations over all pairs of a cloud's points, which run to tens of millions."""

import numpy as np

from manifold_steer.geometry.points import Array, blocks


def ranks(values: Array) -> Array:
    """Ranks with ties averaged: `scipy.stats.rankdata` in a fraction of its time and memory."""
    # Averaging makes the order within a tie irrelevant, so the faster unstable sort serves.
    by_value = values.argsort()
    sorted_values = values[by_value]
    differs = sorted_values[1:] != sorted_values[:-1]
    tie_edges = np.flatnonzero(np.concatenate([[True], differs, [True]]))

    # The sorted values are no longer needed, so their memory takes the result.
    result = sorted_values
    for ties in blocks(len(tie_edges) - 1, 1):
        edges = tie_edges[ties.start : ties.stop + 1]
        mean_ranks = (edges[:-1] + edges[1:] + 1) / 2
        result[by_value[edges[0] : edges[-1]]] = np.repeat(mean_ranks, np.diff(edges))
    return result


def pearson(a: Array, b: Array) -> float | None:
    """Pearson's r, or None if there are fewer than 3 values or either side is constant."""
    if len(a) < 3 or np.ptp(a) == 0 or np.ptp(b) == 0:
        return None
    a, b = a - a.mean(), b - b.mean()
    correlation = a @ b / np.sqrt(a @ a) / np.sqrt(b @ b)
    return float(np.clip(correlation, -1, 1))
