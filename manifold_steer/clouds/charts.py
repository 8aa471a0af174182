"""Coordinates from distances alone: angles from cohomology, and lengths from classical scaling.

`geodesic` is a square matrix of distances along the cloud.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import squareform
from torch import Tensor

from manifold_steer.clouds.correlation import pearson, upper
from manifold_steer.clouds.neighbours import nearest
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.points import Array, Index
from manifold_steer.geometry.scaling import gram, points_from_gram

PRIME = 47
"""The field of the cohomology: large enough that a cocycle's small integers survive in it."""


class Chart(NamedTuple):
    coordinates: Tensor  # [point, axis], circles first
    domain: Domain
    fit: float
    """The correlation of distance in these coordinates with distance along the cloud."""
    local_fit: float
    """The distance to a point's true neighbours, over that to its neighbours in the chart."""


def chart(geodesic: Array, dimension: int, cocycles: list[Index], bars: Array) -> Chart:
    """An angle for each cocycle, alive over its `bars` row, and lengths for the other axes."""
    loops = len(cocycles)
    turns, unit = np.empty((len(geodesic), 0)), 1.0
    if loops:
        birth, death = bars[:, 0].max(), bars[:, 1].min()
        turns = _angles(geodesic, cocycles, birth + (death - birth) / 4)
        unit = 3 * bars[:, 1].max() / math.tau  # a loop fills in at a third of its length
    u = torch.tensor(np.c_[math.tau * turns, _lengths(geodesic, dimension - loops, turns) / unit])
    domain = Domain((math.tau,) * loops + (None,) * (dimension - loops))

    # A torus's circles differ in size, so each axis gets the scale that fits best.
    squares = np.stack([upper(a) for a in domain.difference(u[:, None], u).square().numpy().T], 1)
    charted = np.sqrt(squares @ np.linalg.lstsq(squares, upper(geodesic) ** 2)[0].clip(0))
    # A doughnut pressed flat keeps its long distances, but makes neighbours of top and bottom.
    true, claimed = (
        np.take_along_axis(geodesic, nearest(d, 6), 1).mean()
        for d in (geodesic, squareform(charted))
    )
    return Chart(u, domain, pearson(charted, upper(geodesic)) or 0.0, float(true / claimed))


def _lengths(geodesic: Array, count: int, turns: Array) -> Array:
    """The `count` longest open axes `[point, axis]` (Isomap), apart from the angles `turns`."""
    waves = np.exp(1j * math.tau * turns[:, :, None] * np.arange(1, 4)).reshape(len(turns), -1)
    basis = np.linalg.qr(np.c_[np.ones(len(turns)), waves.real, waves.imag])[0]
    rest = np.eye(len(turns)) - basis @ basis.T
    return points_from_gram(rest @ gram(geodesic) @ rest, count)


def _angles(geodesic: Array, cocycles: list[Index], scale: float) -> Array:
    """One angle for each cocycle, in turns, `[point, loop]`.

    A cocycle says which edges cross a seam of its loop. Least squares spreads that one jump of a
    whole turn over all edges shorter than `scale` (de Silva, Morozov and Vejdemo-Johansson).
    """
    edges = geodesic < scale
    # Dividing by both ends' degrees stops the angle from dawdling where points are dense.
    weights = edges / np.outer(edges.sum(1), edges.sum(1))
    jumps = np.zeros((len(cocycles), *geodesic.shape))
    for jump, (i, j, value) in zip(jumps, (c.T for c in cocycles), strict=True):
        jump[i, j] = (value + PRIME // 2) % PRIME - PRIME // 2
        jump[j, i] = -jump[i, j]
    laplacian = np.diag(weights.sum(1)) - weights
    turns = np.linalg.lstsq(laplacian, (weights * jumps).sum(2).T)[0]
    if len(cocycles) == 2:
        slopes = jumps + turns.T[:, None, :] - turns.T[:, :, None]
        turns = turns @ _shortest_basis(np.einsum("aij,bij,ij->ab", slopes, slopes, weights)).T
    return turns % 1


def _shortest_basis(inner: Array) -> Array:
    """Gauss's lattice reduction. A torus's cocycles may be α and α + β; this gives α and β."""
    a, b = np.eye(2)
    while True:
        b = b - np.round(a @ inner @ b / (a @ inner @ a)) * a
        if b @ inner @ b >= a @ inner @ a:
            return np.array([a, b])
        a, b = b, a


def extend(chart: Chart, landmarks: Array, points: Array) -> Array:
    """Coordinates for all points, from the blend of near landmarks that best rebuilds each."""
    near = KDTree(landmarks).query(points, 2 * chart.domain.ndim + 2)[1]
    offsets = landmarks[near] - points[:, None]  # [point, neighbour, width]
    local = offsets @ offsets.swapaxes(1, 2)
    # On a curve or a sheet the neighbours are nearly dependent, so the blend needs a ridge.
    local += 1e-2 * np.einsum("pkk->p", local)[:, None, None] * np.eye(near.shape[1])
    weights = torch.from_numpy(np.linalg.solve(local, np.ones((*near.shape, 1))))
    u = chart.coordinates[near]
    move = (weights * chart.domain.difference(u[:, :1], u)).sum(1) / weights.sum(1)
    return chart.domain.wrap(u[:, 0] + move).numpy()
