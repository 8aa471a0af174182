"""Correlations over all pairs of a cloud's points, which run to tens of millions."""

import numpy as np
from scipy.spatial.distance import squareform

from manifold_steer.geometry.points import Array, blocks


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
