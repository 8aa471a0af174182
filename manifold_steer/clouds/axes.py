"""Scores along one axis of a grid: closure, spread, order, and projection of unseen points.

`lines` is `[line, step]`: the centroids' indices along each grid line that follows the axis. A
curve has one line. Round a circle, each line ends with its first point again.
"""

import itertools
import math

import numpy as np
import torch

from manifold_steer.clouds.correlation import pearson
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import Array, Index, blocks

TRIPLES = 200_000


def circle_scores(linear: Array, lines: Index) -> dict[str, float | None]:
    first, last = lines[:, 0], lines[:, -2]
    ring = lines[:, :-1]
    # Among the two nearest of its own ring: only the point itself and one other may be closer.
    wraps = [
        (linear[a[:, None], ring] < linear[a, b][:, None]).sum(1) <= 2
        for a, b in ((first, last), (last, first))
    ]
    ratio = _in_steps(linear[first, last].mean(), _step(linear, lines))
    return {
        "cycle_closure_ratio": ratio,
        "cycle_closure_error": None if ratio is None else abs(ratio - 1),
        "cycle_neighbor_wrap_score": float(np.mean(wraps)),
    }


def line_scores(linear: Array, lines: Index) -> dict[str, float | None]:
    step, n = _step(linear, lines), lines.shape[1]
    scores = {"endpoint_separation": _in_steps(linear[lines[:, 0], lines[:, -1]].mean(), step)}
    if n >= 3:
        triples = _triples(n).T
        ordered, folded = [], []
        for line in lines:
            a, b, c = line[triples]
            ordered.append(np.mean(linear[a, c] >= np.maximum(linear[a, b], linear[b, c])))
            close = np.triu(linear[np.ix_(line, line)] < step, 2)
            folded.append(np.count_nonzero(close) / math.comb(n - 1, 2))
        scores["monotone_order_score"] = float(np.mean(ordered))
        scores["foldover_rate"] = float(np.mean(folded))
    return scores


def projection_scores(
    centroids: Array, ticks: Array, lines: Index, axis: Domain, points: Array, truth: Array
) -> dict[str, float | None]:
    """Read each point's coordinate off the nearest place on the lines, and compare with `truth`.

    `ticks` is each centroid's coordinate on the axis; it and `truth` are `[point, 1]`.
    """
    starts, ends = lines[:, :-1].ravel(), lines[:, 1:].ravel()
    segment, fraction = _project(points, centroids[starts], centroids[ends])
    start, end = (torch.from_numpy(ticks[index[segment]]) for index in (starts, ends))
    found = start + torch.from_numpy(fraction[:, None]) * axis.difference(start, end, "increasing")
    error = axis.distance(found, torch.from_numpy(truth)).numpy()

    mae, mse = float(error.mean()), float(np.mean(error**2))
    scores: dict[str, float | None] = {"projection_mae": mae, "projection_rmse": math.sqrt(mse)}
    if axis.periods[0]:
        return scores | {"projection_circular_mae": mae}
    return scores | {
        "projection_r2": float(1 - mse / truth.var()) if np.ptp(truth) else None,
        "projection_pearson": pearson(found.numpy()[:, 0], truth[:, 0]),
    }


def _project(points: Array, starts: Array, ends: Array) -> tuple[Index, Array]:
    """Each point's nearest segment, and how far along it the nearest place lies."""
    spans = ends - starts
    lengths, offsets, norms = (spans**2).sum(1), (starts * spans).sum(1), (starts**2).sum(1)
    segments, fractions = [], []
    for rows in blocks(len(points), len(starts)):
        along = points[rows] @ spans.T - offsets
        t = (along / np.where(lengths > 0, lengths, 1)).clip(0, 1)
        # The squared distance, less the point's own squared norm, which all segments share.
        best = (norms - 2 * points[rows] @ starts.T + t * (t * lengths - 2 * along)).argmin(1)
        segments.append(best)
        fractions.append(t[np.arange(len(t)), best])
    return np.concatenate(segments), np.concatenate(fractions)


def _step(linear: Array, lines: Index) -> float:
    return float(np.median(linear[lines[:, :-1], lines[:, 1:]]))


def _in_steps(distance: float, step: float) -> float | None:
    return float(distance / step) if step else None


def _triples(n: int) -> Index:
    """All i < j < l, or, where they are too many, the published protocol's sample of them."""
    if math.comb(n, 3) <= TRIPLES:
        return np.array(list(itertools.combinations(range(n), 3)))
    rng = np.random.default_rng(0)
    kept = np.empty((0, 3), dtype=np.intp)
    while len(kept) < TRIPLES:
        drawn = np.sort(rng.integers(0, n, (TRIPLES - len(kept), 3)))
        kept = np.concatenate([kept, drawn[np.diff(drawn).all(1)]])
    return kept
