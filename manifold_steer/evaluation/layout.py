"""Centroids beside their declared coordinates: all that the tests of order and shape look at."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from manifold_steer.geometry.domain import Domain
from manifold_steer.manifolds.cues import words_of
from manifold_steer.manifolds.manifold import Manifold

Array = NDArray[np.float64]

_MOST_VALUES = 64  # in one panel; more are pooled, which also averages their noise away
_MOST_PANELS = 8


@dataclass(frozen=True, eq=False)
class Panel:
    """Centroids whose prompts share no cue word. If the order is invented, any could be any."""

    points: Array  # [value, dim]
    coordinates: Array  # [value, axis]

    @cached_property
    def distances(self) -> Array:
        """`[value, value]`, between the centroids."""
        from scipy.spatial.distance import pdist, squareform

        return squareform(pdist(self.points))


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each value's activations lie, and where the concept says that the value belongs.

    Args:
        points: `[value, dim]`, the centroids.
        coordinates: `[value, axis]`, their declared places.
        domain: the declared shape.
        noise: `[value, dim]`, a draw of the centroids' sampling noise, if there is one.
        cue_free_points: the centroids of the prompts with the fewest cue words, if these differ.
        sets: `[value]`, numbers of sets within which no cue word is shared. By default, one set.
        cues: "removed" by the two above; "context" where the prompt is meant to teach the
            order, as a graph's walk is; "unknown" where the prompts were not recorded.
        ordered: False for categories, whose coordinates mean nothing.
    """

    points: Tensor
    coordinates: Tensor
    domain: Domain
    noise: Tensor | None = None
    cue_free_points: Tensor | None = None
    sets: Tensor | None = None
    cues: Literal["removed", "context", "unknown"] = "removed"
    ordered: bool = True

    @classmethod
    def of(cls, manifold: Manifold) -> "Layout":
        """The layout of the values that a manifold was fitted on."""
        space, evidence, is_fitted = manifold.space, manifold.evidence, manifold.is_fitted
        layout = cls(
            points=manifold.subspace.project(manifold.centroids[is_fitted]),
            coordinates=space.coordinates[is_fitted],
            domain=space.domain,
            ordered=not space.categorical,
        )
        if evidence is None:  # an older file, whose inputs can have had cues only if they had words
            inputs = [example for example, _ in manifold.held_out]
            is_wordless = bool(inputs) and not any(words_of(example) for example in inputs)
            return layout if is_wordless else replace(layout, cues="unknown")

        def fitted_rows(rows: Tensor | None) -> Tensor | None:
            return None if rows is None else rows[is_fitted]

        return replace(
            layout,
            noise=fitted_rows(evidence.noise),
            cue_free_points=fitted_rows(evidence.cue_free_points),
            sets=fitted_rows(evidence.sets),
            cues="context" if evidence.in_context else "removed",
        )

    @property
    def is_thinned(self) -> bool:
        """Whether shared cue words keep some values from being compared with each other."""
        return self.sets is not None and len(self.sets.unique()) > 1

    @cached_property
    def panels(self) -> list[Panel]:
        """The largest sets of values that share no cue word."""
        points = self.points if self.cue_free_points is None else self.cue_free_points
        sets = torch.zeros(len(points)) if self.sets is None else self.sets
        numbers, sizes = sets.unique(return_counts=True)
        largest = numbers[sizes == sizes.max()][:_MOST_PANELS]
        panels = [
            Panel(
                points=points[sets == number].double().numpy(),
                coordinates=self.coordinates[sets == number].double().numpy(),
            )
            for number in largest
        ]
        return [_pooled(panel, self.domain) for panel in panels]


def axis_gaps(coordinates: Array, domain: Domain) -> Array:
    """`[value, value, axis]`: declared distances along each axis, over their mean on that axis."""
    places = torch.from_numpy(coordinates)
    gaps = domain.difference(places[:, None], places).abs().numpy()
    pairs = max(1, len(gaps) * (len(gaps) - 1))
    means = gaps.sum((0, 1)) / pairs
    return gaps / np.where(means > 0, means, 1.0)


def centred(matrix: Array) -> Array:
    """A symmetric matrix of pairs, less the part that each value adds to all of its pairs.

    A value that lies far from all others, as a rare word does, says nothing about the order. This
    is the U-centring of Székely and Rizzo, and needs at least three values.
    """
    size = len(matrix)
    off_diagonal = 1 - np.eye(size)
    matrix = matrix * off_diagonal
    rows = matrix.sum(1) / (size - 2)
    overall = rows.sum() / (size - 1)
    return (matrix - rows[:, None] - rows + overall) * off_diagonal


def _pooled(panel: Panel, domain: Domain) -> Panel:
    """Average a large panel's centroids around anchors that are spread over the domain."""
    if len(panel.points) <= _MOST_VALUES:
        return panel
    places = torch.from_numpy(panel.coordinates)
    spans = (places.amax(0) - places.amin(0)).clamp_min(1e-300)

    def distances_from(anchor: int) -> Tensor:
        return (domain.difference(places[anchor], places) / spans).norm(dim=-1)

    anchors = [0]
    distances = [distances_from(0)]
    while len(anchors) < _MOST_VALUES:
        anchors.append(int(torch.stack(distances).amin(0).argmax()))
        distances.append(distances_from(anchors[-1]))
    nearest = torch.stack(distances).argmin(0).numpy()
    means = [panel.points[nearest == pool].mean(0) for pool in range(_MOST_VALUES)]
    return Panel(points=np.stack(means), coordinates=panel.coordinates[anchors])
