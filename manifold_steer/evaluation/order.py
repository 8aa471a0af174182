"""A permutation test: do values that are declared near each other lie near each other?"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manifold_steer.evaluation.layout import Array, Layout, Panel, axis_gaps, centred

SHUFFLES = 1999
LEVEL = 0.05  # the p-value at or below which a test passes

# A test is run only if a perfect order would pass it with room to spare.
_HIGHEST_FLOOR = 0.04

Blocks = Callable[[Panel], NDArray[np.int64]]


@dataclass(frozen=True)
class Order:
    """The declared order of the values against shuffled orders.

    Attributes:
        closeness: how much nearer to each other the centroids of nearby values lie than under a
            shuffled order, as a share of their distance then. 0 is no order at all.
        p_value: the share of shuffled orders that bring them as near.
        values: how many values were compared with each other at a time.
        testable: False if there are so few that not even a perfect order could pass.
    """

    closeness: float
    p_value: float
    values: int
    testable: bool


def against_shuffles(
    layout: Layout, seed: int = 0, *, blocks: Blocks | None = None, axis: int | None = None
) -> Order:
    """Compare the declared order with shuffled ones, in each panel of values that share no cue.

    Args:
        blocks: gives `[value]` labels for a panel. Values then trade places only within a block.
        axis: count nearness along this axis alone.
    """
    size = len(layout.panels[0].points)
    if size < 4:
        return Order(closeness=0.0, p_value=1.0, values=size, testable=False)

    generator = np.random.default_rng(seed)
    observed, shuffled, closeness, floors = [], [], [], []
    for panel in layout.panels:
        labels = np.zeros(size, dtype=np.int64) if blocks is None else blocks(panel)
        orders = _shuffles_within(labels, generator)
        nearness = _nearness(panel, layout, axis)
        weights = centred(nearness)

        scores = _weighted_sums(weights, panel.distances, orders)
        score = (weights * panel.distances).sum()
        usual = (nearness * panel.distances).sum() + scores.mean() - score
        closeness.append((scores.mean() - score) / max(usual, 1e-300))

        # Where all distances are equal, the scores differ by rounding alone.
        spread = max(scores.std(), 1e-9 * usual, 1e-300)
        observed.append((score - scores.mean()) / spread)
        shuffled.append((scores - scores.mean()) / spread)

        # A shuffle that is a symmetry of the shape, such as a turn of a circle, always ties.
        matches = _weighted_sums(weights, weights, orders)
        floors.append(np.mean(matches >= (weights**2).sum() * (1 - 1e-9)))

    # The panels come from the same prompts, so they are not independent evidence. Their mean is
    # held against the shuffles of single panels, which errs on the safe side.
    nulls = np.concatenate(shuffled)
    as_near = np.sum(nulls <= np.mean(observed) + 1e-6)
    return Order(
        closeness=float(np.mean(closeness)),
        p_value=float((1 + as_near) / (1 + len(nulls))),
        values=size,
        testable=bool(np.mean(floors) <= _HIGHEST_FLOOR),
    )


def _nearness(panel: Panel, layout: Layout, axis: int | None) -> Array:
    """`[value, value]`: a weight that falls by a factor of e over half the mean declared gap.

    Next neighbours alone would be a weaker test: real models also group values in other ways, such
    as by their last digit.
    """
    gaps = axis_gaps(panel.coordinates, layout.domain)
    distances = np.sqrt((gaps**2).mean(-1)) if axis is None else gaps[..., axis]
    return np.exp(-2 * distances) * (1 - np.eye(len(gaps)))


def _shuffles_within(
    labels: NDArray[np.int64], generator: np.random.Generator
) -> NDArray[np.int64]:
    """`[shuffle, value]`: random permutations that keep each value among those of its label."""
    orders = np.empty((SHUFFLES, len(labels)), dtype=np.int64)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        orders[:, members] = generator.permuted(np.tile(members, (SHUFFLES, 1)), axis=1)
    return orders


def _weighted_sums(weights: Array, pairs: Array, orders: NDArray[np.int64]) -> Array:
    """`[shuffle]`: the weighted sum of a matrix of pairs, with its values put in each order."""
    sums = [
        np.einsum("ij,sij->s", weights, pairs[some[:, :, None], some[:, None, :]])
        for some in np.array_split(orders, 16)
    ]
    return np.concatenate(sums)
