"""Other shapes that the centroids might have, and whether the declared one fits better."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from manifold_steer.evaluation.layout import Array, Layout, Panel, axis_gaps, centred
from manifold_steer.evaluation.order import LEVEL, Order, against_shuffles
from manifold_steer.geometry.domain import Domain

# One fit is clearly better than another if it lowers the squared error by this many times the
# variance of a residual. With normal residuals, a wrong shape does so at most 4% of the time.
_CLEAR_GAIN = 3.0

# A rival that was picked from many must also leave at most this share of the other's misfit.
_CLEAR_RATIO = 0.75

# The order inside clusters, or along one axis, must be at least this share of the whole order.
_LEAST_SHARE = 0.05

_MOST_CLUSTERS = 4
_MOST_CUTS = 24


@dataclass(frozen=True)
class Rival:
    """Another shape, and how it fits beside the declared one."""

    name: str
    fits: Literal["worse", "as well", "better"]


@dataclass(frozen=True)
class Misfit:
    """The share of the variance among the centroids' distances that a shape leaves unexplained."""

    share: float
    freedom: int  # the degrees of freedom of the residuals

    def beats(self, other: "Misfit") -> bool:
        """Whether this fit is better by more than noise would make it."""
        residual_variance = max(self.share, 1e-9) / self.freedom
        return other.share - self.share >= _CLEAR_GAIN * residual_variance

    def far_beats(self, other: "Misfit") -> bool:
        return self.beats(other) and self.share <= _CLEAR_RATIO * other.share


def rivals(layout: Layout, seed: int = 0) -> Iterator[Rival]:
    """Each rival of the declared shape. A panel must hold at least four values."""
    declared = misfit(layout)
    whole_order = against_shuffles(layout, seed)
    yield from _clusters(layout, declared, whole_order, seed)
    for axis, period in enumerate(layout.domain.periods):
        if layout.domain.ndim > 1:
            yield from _without_axis(layout, axis, whole_order, seed)
        if period:
            yield _cut_open(layout, axis, declared)
        else:
            yield _closed_up(layout, axis, declared)


def misfit(layout: Layout, domain: Domain | None = None, origin: Array | None = None) -> Misfit:
    """Fit the centroids' distances by a rising function of their distances in a domain.

    Args:
        domain: by default, the declared one.
        origin: `[axis]`, from where the declared circles are measured, and so where one is cut.
    """

    def predictors(panel: Panel) -> list[Array]:
        coordinates = panel.coordinates
        if origin is not None:
            coordinates = coordinates - origin
            for axis, period in enumerate(layout.domain.periods):
                if period:
                    coordinates[:, axis] %= period
        gaps = axis_gaps(coordinates, domain or layout.domain)
        distances = [np.sqrt((gaps**2).mean(-1))]
        if gaps.shape[-1] > 1:  # each axis may count for more or less than the others
            distances += list(np.moveaxis(gaps, -1, 0))
        return [
            1 - np.exp(-((distance / reach) ** power))
            for distance in distances
            for reach in (0.25, 0.5, 1.0, 4.0)
            for power in (1, 2)
        ]

    return _regress(layout, predictors)


def _regress(layout: Layout, predictors: Callable[[Panel], list[Array]]) -> Misfit:
    """Non-negative least squares, over the pairs of all panels."""
    from scipy.optimize import nnls

    size = len(layout.panels[0].points)
    pairs = np.triu_indices(size, 1)
    target = np.concatenate([centred(panel.distances)[pairs] for panel in layout.panels])
    columns = np.concatenate(
        [
            np.stack([centred(predictor)[pairs] for predictor in predictors(panel)], axis=1)
            for panel in layout.panels
        ]
    )
    # The panels are not independent, so only one of them counts toward the degrees of freedom.
    freedom = max(1, size * (size - 3) // 2 - 1)
    length = np.linalg.norm(target)
    if length <= 1e-9 * layout.panels[0].distances.max():  # all are equally far apart
        return Misfit(share=1.0, freedom=freedom)
    _, residual = nnls(columns, target / length, maxiter=100 * columns.shape[1])
    return Misfit(share=float(residual**2), freedom=freedom)


def _clusters(layout: Layout, declared: Misfit, whole_order: Order, seed: int) -> Iterator[Rival]:
    """Clusters with no order inside. They are found from the centroids alone."""
    size = len(layout.panels[0].points)
    most = min(_MOST_CLUSTERS, max(2, round(size / 3)))
    for count in range(2, most + 1):
        name = f"a set of {count} clusters with no order inside"
        labels = partial(_cluster_labels, count=count)
        inside = against_shuffles(layout, seed, blocks=labels)
        if inside.testable:
            is_worse = _shows_order(inside, whole_order)
        else:  # there are too few ways to shuffle, so the fits are compared instead
            is_worse = declared.far_beats(_regress(layout, partial(_apart, count=count)))
        yield Rival(name, "worse" if is_worse else "as well")


def _cluster_labels(panel: Panel, count: int) -> NDArray[np.int64]:
    from scipy.cluster.hierarchy import fcluster, ward

    return fcluster(ward(panel.points), count, criterion="maxclust")


def _apart(panel: Panel, count: int) -> list[Array]:
    """The one predictor that clusters have: whether two values lie in different ones."""
    labels = _cluster_labels(panel, count)
    return [(labels[:, None] != labels).astype(np.float64)]


def _without_axis(layout: Layout, axis: int, whole_order: Order, seed: int) -> Iterator[Rival]:
    """The same shape with one axis fewer: values are shuffled along that axis alone."""

    def level_with_each_other(panel: Panel) -> NDArray[np.int64]:
        others = np.delete(panel.coordinates, axis, axis=1)
        rows = np.unique(others, axis=0, return_inverse=True)[1].reshape(-1)
        if rows.max() < len(rows) / 2:
            return rows
        # Scattered values share no row, so they are cut into strips instead.
        strips = round(len(rows) ** (1 / layout.domain.ndim))
        ranks = others.argsort(0).argsort(0)
        return np.unique(ranks * strips // len(rows), axis=0, return_inverse=True)[1].reshape(-1)

    along = against_shuffles(layout, seed, blocks=level_with_each_other, axis=axis)
    is_worse = along.testable and _shows_order(along, whole_order)
    yield Rival(f"a shape with no order along axis {axis}", "worse" if is_worse else "as well")


def _shows_order(part: Order, whole: Order) -> bool:
    return part.p_value <= LEVEL and part.closeness >= _LEAST_SHARE * whole.closeness


def _cut_open(layout: Layout, axis: int, declared: Misfit) -> Rival:
    """A line in place of a circle.

    The circle must clearly beat the line from its first value to its last, which is what a line
    that was declared a circle looks like. A line that is cut elsewhere must not far beat it.
    """
    coordinates = layout.coordinates.double().numpy()
    places = np.unique(coordinates[:, axis])
    # A cut lies just below a value, so that rounding cannot move that value to the far end.
    cuts = places - 1e-6 * (places[-1] - places[0])
    if len(cuts) > _MOST_CUTS:
        cuts = cuts[np.linspace(0, len(cuts) - 1, _MOST_CUTS).round().astype(int)]

    line = _with_period(layout.domain, axis, None)
    along_axis = np.eye(layout.domain.ndim)[axis]
    fits = [misfit(layout, line, origin=cut * along_axis) for cut in cuts]
    name = _named("a line with two ends", layout, axis)
    if fits[0].beats(declared) or any(fit.far_beats(declared) for fit in fits):
        return Rival(name, "better")
    return Rival(name, "worse" if declared.beats(fits[0]) else "as well")


def _closed_up(layout: Layout, axis: int, declared: Misfit) -> Rival:
    """A circle in place of a line. A line claims less, so it stands unless it is far beaten."""
    places = np.unique(layout.coordinates[:, axis].double().numpy())
    period = float(places[-1] - places[0] + np.median(np.diff(places)))
    circle = misfit(layout, _with_period(layout.domain, axis, period))
    name = _named("a circle", layout, axis)
    return Rival(name, "better" if circle.far_beats(declared) else "worse")


def _with_period(domain: Domain, axis: int, period: float | None) -> Domain:
    periods = list(domain.periods)
    periods[axis] = period
    return Domain(tuple(periods))


def _named(shape: str, layout: Layout, axis: int) -> str:
    return shape if layout.domain.ndim == 1 else f"{shape} along axis {axis}"
