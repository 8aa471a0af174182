"""Scores along one axis of a grid: closure, spread, order, and projection of unseen points.

`lines` is `[line, step]`: the centroids' indices along each grid line that follows the axis. A
curve has one line. Round a circle, each line ends with its first point again.
"""

import itertools
import math

import numpy as np
import torch

from manifold_steer.clouds.correlation import pearson
from manifold_steer.clouds.distances import Distances
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import Array, Index, blocks

MOST_TRIPLES = 200_000


def circle_scores(linear: Distances, lines: Index) -> dict[str, float | None]:
    """Whether the last point of each ring comes back to its first."""
    rings = lines[:, :-1]
    first, last = rings[:, 0], rings[:, -1]
    closing_gap = linear.between(first, last)

    def other_end_is_a_neighbour(end: Index) -> Array:
        # Only the end itself and one more point of its ring may be closer than the other end.
        is_closer = linear.between(end[:, None], rings) < closing_gap[:, None]
        return is_closer.sum(axis=1) <= 2

    wraps = [other_end_is_a_neighbour(first), other_end_is_a_neighbour(last)]
    ratio = _in_steps(closing_gap.mean(), _median_step(linear, lines))
    return {
        "cycle_closure_ratio": ratio,
        "cycle_closure_error": None if ratio is None else abs(ratio - 1),
        "cycle_neighbor_wrap_score": float(np.mean(wraps)),
    }


def line_scores(linear: Distances, lines: Index) -> dict[str, float | None]:
    """Whether each line spreads out, or folds back on itself."""
    step = _median_step(linear, lines)
    end_to_end = linear.between(lines[:, 0], lines[:, -1]).mean()
    scores = {"endpoint_separation": _in_steps(end_to_end, step)}
    if lines.shape[1] < 3:
        return scores

    triples = _triples(lines.shape[1])
    in_order, folded = [], []
    for line in lines:
        along_line = linear.among(line)
        in_order.append(_share_in_order(along_line, triples))
        folded.append(_share_folded(along_line, step))
    scores["monotone_order_score"] = float(np.mean(in_order))
    scores["foldover_rate"] = float(np.mean(folded))
    return scores


def projection_scores(
    *, centroids: Array, ticks: Array, lines: Index, axis: Domain, points: Array, truth: Array
) -> dict[str, float | None]:
    """Read each point's coordinate off the nearest place on the lines, and score that reading.

    Args:
        centroids: `[centroid, width]`.
        ticks: Each centroid's coordinate on this axis, `[centroid, 1]`.
        lines: The grid lines that follow this axis.
        axis: The domain of this axis alone.
        points: Points that the centroids were not made from, `[point, width]`.
        truth: Their coordinates on this axis, `[point, 1]`.
    """
    starts, ends = lines[:, :-1].ravel(), lines[:, 1:].ravel()
    segment, fraction = _nearest_segments(points, centroids[starts], centroids[ends])
    start_tick = torch.from_numpy(ticks[starts[segment]])
    end_tick = torch.from_numpy(ticks[ends[segment]])
    span = axis.difference(start_tick, end_tick, "increasing")
    reading = start_tick + torch.from_numpy(fraction[:, None]) * span
    errors = axis.distance(reading, torch.from_numpy(truth)).numpy()

    mean_error, mean_squared_error = float(errors.mean()), float(np.mean(errors**2))
    scores: dict[str, float | None] = {
        "projection_mae": mean_error,
        "projection_rmse": math.sqrt(mean_squared_error),
    }
    if axis.kinds == ("circle",):
        scores["projection_circular_mae"] = mean_error
        return scores
    varies = np.ptp(truth) > 0
    scores["projection_r2"] = float(1 - mean_squared_error / truth.var()) if varies else None
    scores["projection_pearson"] = pearson(reading.numpy()[:, 0], truth[:, 0])
    return scores


def _nearest_segments(points: Array, starts: Array, ends: Array) -> tuple[Index, Array]:
    """Each point's nearest segment, and the fraction along it at which the nearest place lies."""
    spans = ends - starts
    squared_lengths = (spans**2).sum(axis=1)
    divisors = np.where(squared_lengths > 0, squared_lengths, 1)
    start_along_span = (starts * spans).sum(axis=1)
    squared_starts = (starts**2).sum(axis=1)

    segments, fractions = [], []
    for rows in blocks(len(points), len(starts)):
        along = points[rows] @ spans.T - start_along_span
        fraction = (along / divisors).clip(0, 1)
        # These squared distances lack the point's own squared norm, which all segments share.
        to_start = squared_starts - 2 * points[rows] @ starts.T
        to_segment = to_start + fraction * (fraction * squared_lengths - 2 * along)
        best = to_segment.argmin(axis=1)
        segments.append(best)
        fractions.append(fraction[np.arange(len(best)), best])
    return np.concatenate(segments), np.concatenate(fractions)


def _share_in_order(line: Distances, triples: Index) -> float:
    """The share of triples of a line's points whose outer two lie farthest apart."""
    first, middle, last = triples.T
    longer_part = np.maximum(line.between(first, middle), line.between(middle, last))
    return float(np.mean(line.between(first, last) >= longer_part))


def _share_folded(line: Distances, step: float) -> float:
    """The share of pairs of a line's points that are not adjacent, yet closer than a step."""
    close_pairs = 0
    for rows, distances in line.to_others():
        close_pairs += int(np.count_nonzero(np.triu(distances < step, k=rows.start + 2)))
    return close_pairs / math.comb(len(line) - 1, 2)


def _median_step(linear: Distances, lines: Index) -> float:
    return float(np.median(linear.between(lines[:, :-1], lines[:, 1:])))


def _in_steps(distance: float, step: float) -> float | None:
    return float(distance / step) if step else None


def _triples(count: int) -> Index:
    """All rising triples of indices, or the published protocol's sample where they are too many."""
    if math.comb(count, 3) <= MOST_TRIPLES:
        return np.array(list(itertools.combinations(range(count), 3)))
    generator = np.random.default_rng(0)
    triples = np.empty((0, 3), dtype=np.intp)
    while len(triples) < MOST_TRIPLES:
        drawn = np.sort(generator.integers(0, count, (MOST_TRIPLES - len(triples), 3)))
        all_differ = np.diff(drawn).all(axis=1)
        triples = np.concatenate([triples, drawn[all_differ]])
    return triples
