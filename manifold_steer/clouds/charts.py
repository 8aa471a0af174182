"""Coordinates from distances alone: angles from cohomology, and lengths from classical scaling.

`geodesic` is a square matrix of distances along the cloud, between its landmarks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from einops import einsum, rearrange
from scipy.spatial import KDTree
from scipy.spatial.distance import squareform
from torch import Tensor

from manifold_steer.clouds.correlation import pearson
from manifold_steer.clouds.distances import as_pairs
from manifold_steer.clouds.neighbours import nearest
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import Array, Index
from manifold_steer.geometry.scaling import gram, points_from_gram

PRIME = 47
"""The field of the cohomology: large enough that a cocycle's small integers survive in it."""

_LOCAL_NEIGHBOURS = 6
_HARMONICS = 3
"""How many harmonics of each angle are kept out of the open axes."""
_BLEND_RIDGE = 1e-2


class Loop(NamedTuple):
    """A loop that exists while points between `birth` and `death` apart are joined."""

    birth: float
    death: float
    cocycle: Index
    """The edges that cross a seam of the loop, as rows of (point, point, value modulo PRIME)."""


class Chart(NamedTuple):
    coordinates: Tensor  # [point, axis], circles first
    domain: Domain
    fit: float
    """The correlation of distance in these coordinates with distance along the cloud."""
    local_fit: float
    """The distance to a point's true neighbours, over that to its neighbours in the chart."""


def exist_together(loops: Sequence[Loop]) -> bool:
    """Whether there is a scale at which all of these loops exist."""
    return not loops or max(loop.birth for loop in loops) < min(loop.death for loop in loops)


def make_chart(geodesic: Array, dimension: int, loops: Sequence[Loop]) -> Chart:
    """An angle for each loop, and a length for each remaining dimension."""
    if loops:
        turns = _turns(geodesic, loops)
        # A loop fills in once points a third of its length apart are joined.
        radius = 3 * max(loop.death for loop in loops) / math.tau
    else:
        turns, radius = np.empty((len(geodesic), 0)), 1.0
    line_count = dimension - len(loops)
    lengths = _lengths(geodesic, line_count, turns)
    coordinates = torch.from_numpy(np.column_stack([math.tau * turns, lengths / radius]))
    domain = Domain((math.tau,) * len(loops) + (None,) * line_count)

    charted = _charted_distances(geodesic, coordinates, domain)
    fit = pearson(charted, as_pairs(geodesic)) or 0.0
    # A doughnut pressed flat keeps its long distances, but makes neighbours of top and bottom.
    to_true_neighbours = _mean_distance_to_neighbours(geodesic, chosen_by=geodesic)
    to_chart_neighbours = _mean_distance_to_neighbours(geodesic, chosen_by=squareform(charted))
    return Chart(coordinates, domain, fit, local_fit=to_true_neighbours / to_chart_neighbours)


def extend(chart: Chart, landmarks: Array, points: Array) -> Array:
    """Coordinates for all points, from the blend of near landmarks that best rebuilds each."""
    neighbour_count = 2 * chart.domain.ndim + 2
    _, neighbours = KDTree(landmarks).query(points, neighbour_count)
    offsets = landmarks[neighbours] - points[:, None]  # [point, neighbour, width]
    products = offsets @ offsets.swapaxes(1, 2)
    # On a curve or a sheet the neighbours are nearly dependent, so the blend needs a ridge.
    ridge = _BLEND_RIDGE * np.trace(products, axis1=1, axis2=2)
    products += ridge[:, None, None] * np.eye(neighbour_count)
    weights = torch.from_numpy(np.linalg.solve(products, np.ones((*neighbours.shape, 1))))

    # Moves from the nearest landmark are blended, since angles cannot be across a seam.
    places = chart.coordinates[neighbours]
    moves = chart.domain.difference(places[:, :1], places)
    blended_move = (weights * moves).sum(1) / weights.sum(1)
    return chart.domain.wrap(places[:, 0] + blended_move).numpy()


def _charted_distances(geodesic: Array, coordinates: Tensor, domain: Domain) -> Array:
    """Each pair's distance in the coordinates.

    A torus's circles differ in size, so each axis gets the scale that fits the cloud best.
    """
    squared_moves = domain.difference(coordinates[:, None], coordinates).square()
    by_axis = np.column_stack([as_pairs(moves.numpy()) for moves in squared_moves.unbind(-1)])
    squared_scales = np.linalg.lstsq(by_axis, as_pairs(geodesic) ** 2, rcond=None)[0]
    return np.sqrt(by_axis @ squared_scales.clip(min=0))


def _mean_distance_to_neighbours(geodesic: Array, chosen_by: Array) -> float:
    to_others = chosen_by.copy()
    np.fill_diagonal(to_others, np.inf)
    neighbours = nearest(to_others, _LOCAL_NEIGHBOURS)
    return float(np.take_along_axis(geodesic, neighbours, axis=1).mean())


def _lengths(geodesic: Array, count: int, turns: Array) -> Array:
    """The `count` longest open axes `[point, axis]` by Isomap, with the angles taken out."""
    waves = np.exp(1j * math.tau * turns[:, :, None] * np.arange(1, _HARMONICS + 1))
    waves = rearrange(waves, "point loop harmonic -> point (loop harmonic)")
    explained, _ = np.linalg.qr(np.column_stack([np.ones(len(turns)), waves.real, waves.imag]))
    keep_the_rest = np.eye(len(turns)) - explained @ explained.T
    return points_from_gram(keep_the_rest @ gram(geodesic) @ keep_the_rest, count)


def _turns(geodesic: Array, loops: Sequence[Loop]) -> Array:
    """Each point's angle round each loop, as a fraction of a turn, `[point, loop]`.

    A cocycle jumps by a whole turn at its loop's seam. Least squares spreads that jump over all
    short edges (de Silva, Morozov and Vejdemo-Johansson).
    """
    birth = max(loop.birth for loop in loops)
    death = min(loop.death for loop in loops)
    edges = geodesic < birth + (death - birth) / 4
    # Dividing by both ends' degrees stops the angle from dawdling where points are dense.
    degrees = edges.sum(axis=1)
    weights = edges / np.outer(degrees, degrees)

    jumps = np.stack([_jumps(loop.cocycle, len(geodesic)) for loop in loops])
    laplacian = np.diag(weights.sum(axis=1)) - weights
    turns = np.linalg.lstsq(laplacian, (weights * jumps).sum(axis=2).T, rcond=None)[0]
    if len(loops) == 2:
        steps = jumps + turns.T[:, None, :] - turns.T[:, :, None]
        products = einsum(steps, steps, weights, "a tail head, b tail head, tail head -> a b")
        turns = turns @ _shortest_basis(products).T
    return turns % 1


def _jumps(cocycle: Index, count: int) -> Array:
    """The whole turns `[point, point]` that a cocycle adds along each edge."""
    tails, heads, values = cocycle.T
    signed_values = (values + PRIME // 2) % PRIME - PRIME // 2
    jumps = np.zeros((count, count))
    jumps[tails, heads] = signed_values
    jumps[heads, tails] = -signed_values
    return jumps


def _shortest_basis(products: Array) -> Array:
    """Gauss's lattice reduction. A torus's cocycles may be α and α + β; this gives α and β."""

    def inner(a: Array, b: Array) -> float:
        return a @ products @ b

    shorter, longer = np.eye(2)
    while True:
        longer = longer - np.round(inner(shorter, longer) / inner(shorter, shorter)) * shorter
        if inner(longer, longer) >= inner(shorter, shorter):
            return np.array([shorter, longer])
        shorter, longer = longer, shorter
