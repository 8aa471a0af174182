"""A concept's values, and where each sits in its domain."""

import difflib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.values import Value, is_numeric, plain
from manifold_steer.geometry.domain import Domain, Period, axis_kinds

_MOST_UNBINNED_LABELS = 1024
_MOST_CATEGORIES = 256
_TINY = 1e-300  # keeps a division finite where an axis has no extent


def as_coordinates(points: Sequence[Value], ndim: int) -> Tensor:
    """Numbers, or tuples of them, as checked coordinates `[point, axis]`."""
    rows = [point if isinstance(point, tuple) else (point,) for point in points]
    for point, row in zip(points, rows, strict=True):
        if not is_numeric(row) or len(row) != ndim or not all(map(math.isfinite, row)):
            wanted = "a finite number" if ndim == 1 else f"{ndim} finite numbers"
            raise ValueError(f"A coordinate in this domain is {wanted}, not {point!r}.")
    return torch.tensor(rows, dtype=torch.float64).reshape(-1, ndim)


@dataclass(frozen=True, eq=False)
class Space:
    """The nodes of a manifold: values, each with a coordinate in a domain."""

    values: tuple[Value, ...]
    coordinates: Tensor  # [value, axis]
    domain: Domain
    continuous: bool  # whether the values are measured numbers, and not a list of labels
    axes: tuple[str, ...] = ()  # the names of the axes, if they have any
    cell: Tensor | None = None  # [axis]: the size of a bin, if the labels were binned
    extent: Tensor | None = None  # [2, axis]: the least and the greatest label, if they were

    @classmethod
    def discrete(
        cls,
        values: Sequence[Any],
        domain: str | Sequence[str],
        period: Period,
        coordinates: Mapping[Any, Any] | None,
    ) -> "Space":
        """Listed values. Without coordinates, a number is its own and a word has its index."""
        labels = _distinct_values(values, limits.VALUES)
        kinds = axis_kinds(domain)
        if coordinates is not None:
            if missing := [label for label in labels if label not in coordinates]:
                raise ValueError(f"The value {missing[0]!r} has no coordinates.")
            points = as_coordinates([plain(coordinates[label]) for label in labels], len(kinds))
        elif all(map(is_numeric, labels)):
            points = as_coordinates(labels, len(kinds))
        elif len(kinds) == 1:
            points = as_coordinates(range(len(labels)), 1)
        else:
            raise ValueError("A domain of several axes needs `coordinates` for its values.")
        if period is None:
            period = [
                _closing_period(ticks) if kind == "circle" else None
                for ticks, kind in zip(points.T, kinds, strict=True)
            ]
        return cls(labels, points, Domain.of(kinds, period), continuous=False).checked()

    @classmethod
    def of_categories(cls, values: Sequence[Any]) -> "Space":
        """Values with no order, each at distance 1 from every other.

        They are the corners of a regular simplex, so the way from one to another passes no third.
        """
        labels = _distinct_values(values, _MOST_CATEGORIES)
        domain = Domain.of(("line",) * (len(labels) - 1))
        return cls(labels, _simplex(len(labels)), domain, continuous=False)

    @classmethod
    def of_labels(
        cls, labels: Tensor, domain: Domain, bins: int | Sequence[int] | None
    ) -> tuple["Space", Tensor]:
        """Continuous labels `[example, axis]` as nodes, with each example's node `[example]`."""
        cells, cell_size = _cells(labels, domain, bins)
        _, node_of_example, members = cells.unique(dim=0, return_inverse=True, return_counts=True)
        limits.count("The number of distinct labels", len(members), 2, limits.VALUES)

        # A node lies at the mean of its labels. The mean is taken of their offsets from one
        # member, since labels on both sides of a circle's seam cannot be averaged directly.
        first_member = torch.full_like(members, len(labels))
        first_member.scatter_reduce_(0, node_of_example, torch.arange(len(labels)), "amin")
        anchors = labels[first_member]
        offsets = domain.difference(anchors[node_of_example], labels)
        offset_sums = torch.zeros_like(anchors).index_add(0, node_of_example, offsets)
        nodes = anchors + offset_sums / members[:, None]

        values = tuple(_as_value(node) for node in nodes.tolist())
        extent = None if cell_size is None else torch.stack([labels.amin(0), labels.amax(0)])
        space = cls(values, nodes, domain, continuous=True, cell=cell_size, extent=extent)
        return space.checked(), node_of_example

    def checked(self) -> "Space":
        """This space, after refusing nodes that no spline can pass through."""
        wrapped = self.domain.wrap(self.coordinates)
        for axis, period in enumerate(self.domain.periods):
            if period and len(wrapped[:, axis].unique()) < 3:
                raise ValueError(f"A circle needs at least 3 values, not {self.values[:6]}.")
        value_at: dict[tuple[float, ...], Value] = {}
        for value, place in zip(self.values, wrapped.tolist(), strict=True):
            other = value_at.setdefault(tuple(place), value)
            if other != value:
                raise ValueError(f"The values {other!r} and {value!r} sit at the same coordinate.")
        points = self.domain.embed(self.coordinates)
        standardised = (points - points.mean(0)) / points.std(0).clamp_min(_TINY)
        if torch.linalg.matrix_rank(standardised, rtol=1e-9) < points.shape[1]:
            raise ValueError(
                f"The coordinates of {self.values[:3]} and the rest are collinear, or too few, "
                f"so they do not span a surface of {self.domain.ndim} axes."
            )
        return self

    @cached_property
    def index(self) -> dict[Value, int]:
        """Each value's row in `coordinates`."""
        return {value: i for i, value in enumerate(self.values)}

    @cached_property
    def categorical(self) -> bool:
        """Whether the values are categories, as `of_categories` lays them out."""
        if self.continuous or len(self.values) != self.domain.ndim + 1:
            return False
        return torch.allclose(self.coordinates, _simplex(len(self.values)))

    def coordinate(self, where: Any) -> Tensor:
        """The coordinate `[axis]` of a value, or of numbers that are a place themselves."""
        where = plain(where)
        if where in self.index:
            return self.coordinates[self.index[where]]
        if is_numeric(where):
            return as_coordinates([where], self.domain.ndim)[0]
        raise self.unknown(where)

    def coordinates_of(self, where: Any, axis: int | None = None) -> Tensor:
        """As `coordinate`, but a list of places gives `[place, axis]`.

        When only one `axis` will be used, a single number is enough for a place on a surface.
        """
        if hasattr(where, "tolist"):
            where = where.tolist()
        if isinstance(where, list):
            is_one_point = (
                self.domain.ndim > 1 and axis is None and all(map(self._is_bare_number, where))
            )
            if not is_one_point:
                return torch.stack([self.coordinates_of(place, axis) for place in where])
        if axis is not None and self._is_bare_number(where):
            return as_coordinates([where], 1)[0].expand(self.domain.ndim)
        return self.coordinate(where)

    def _is_bare_number(self, where: object) -> bool:
        return isinstance(where, int | float) and where not in self.index

    def axis(self, axis: int | str | None) -> int | None:
        """The index of an axis that is given by its index or by its name."""
        if axis is None:
            return None
        if axis in range(self.domain.ndim):
            return int(axis)
        if axis in self.axes:
            return self.axes.index(axis)
        known = ", ".join(map(repr, [*range(self.domain.ndim), *self.axes]))
        raise ValueError(f"Unknown axis {axis!r}: choose {known}.")

    def unknown(self, value: Value) -> ValueError:
        """The error for a value that is not one of these, naming the nearest that is."""
        by_spelling = {str(known).lower(): known for known in self.values}
        close = difflib.get_close_matches(str(value).lower(), by_spelling, n=1)
        hint = f" Did you mean {by_spelling[close[0]]!r}?" if close else ""
        listed = ", ".join(map(repr, self.values[:12]))
        if len(self.values) > 12:
            listed += ", …"
        return ValueError(f"Unknown value {value!r}.{hint} The values are {listed}.")

    @cached_property
    def step(self) -> Tensor:
        """The usual distance between neighbouring values, along each axis `[axis]`."""
        # Continuous axes may be in unrelated units, so each is measured in its own.
        if self.cell is not None:
            unit = self.cell
        elif self.continuous:
            unit = torch.stack([ticks.unique().diff().mean() for ticks in self.coordinates.T])
        else:
            unit = torch.ones(self.domain.ndim, dtype=torch.float64)
        differences = self.domain.difference(self.coordinates[:, None], self.coordinates)
        distances = (differences / unit).norm(dim=-1)  # [value, value]
        to_nearest_neighbour = distances.fill_diagonal_(math.inf).amin(1)
        return unit * to_nearest_neighbour.median()

    def nearest(self, u: Tensor) -> Tensor:
        """The index `[...]` of the value nearest to each of the coordinates `[..., axis]`."""
        in_steps = self.domain.scaled(self.step)
        points = rearrange(in_steps.embed(u / self.step), "... dim -> (...) dim")
        nodes = in_steps.embed(self.coordinates / self.step)
        return torch.cdist(points, nodes).argmin(1).reshape(u.shape[:-1])

    def steps_between(self, a: Tensor, b: Tensor) -> Tensor:
        """The distance `[...]` in steps. On a curve it counts values, however they are spaced."""
        if self.domain.ndim > 1:
            return (self.domain.difference(a, b) / self.step).norm(dim=-1)
        (period,) = self.domain.periods
        nodes = self.coordinates[:, 0].sort().values
        ticks = torch.cat([nodes, nodes[:1] + period]) if period else nodes

        def rank(u: Tensor) -> Tensor:
            unrolled = nodes[0] + self.domain.wrap(u - nodes[0])
            ranks = np.interp(unrolled.numpy(), ticks.numpy(), np.arange(len(ticks)))
            return torch.as_tensor(ranks)

        in_ranks = Domain((len(nodes) if period else None,))
        return in_ranks.distance(rank(a), rank(b))


def _distinct_values(values: Sequence[Any], most: int) -> tuple[Value, ...]:
    labels = tuple(map(plain, values))
    limits.count("The number of values", len(labels), 2, most)
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise ValueError(f"The value {repeated[0]!r} is listed twice.")
    return labels


def _closing_period(coordinates: Tensor) -> float:
    """The period at which one more step, of the usual size, leads from the last to the first."""
    ticks = coordinates.unique()
    if len(ticks) < 2:
        return 1.0
    return float(ticks[-1] - ticks[0] + ticks.diff().median())


def _simplex(corners: int) -> Tensor:
    """Points `[corner, corners - 1]` that are all at distance 1: Helmert's contrasts, scaled."""
    points = torch.zeros(corners, corners - 1, dtype=torch.float64)
    for axis in range(corners - 1):
        earlier = axis + 1
        points[:earlier, axis] = -1
        points[earlier, axis] = earlier
        points[:, axis] /= math.sqrt(2 * earlier * (earlier + 1))
    return points


def _cells(
    labels: Tensor, domain: Domain, bins: int | Sequence[int] | None
) -> tuple[Tensor, Tensor | None]:
    """Rows `[example, axis]` that are equal for labels of one node, and a bin's size `[axis]`."""
    low, high = labels.amin(0), labels.amax(0)
    periods = torch.tensor([period or 0.0 for period in domain.periods], dtype=torch.float64)
    spans = torch.where(periods > 0, periods, high - low).clamp_min(_TINY)
    fractions = domain.wrap(labels - low) / spans

    if bins is None:
        # Labels that differ by float32 rounding alone are one node, across a circle's seam too.
        rounded = domain.wrap((fractions * 2**20).round() / 2**20 * spans)
        if len(rounded.unique(dim=0)) <= _MOST_UNBINNED_LABELS:
            return rounded, None
        bins = 256 if domain.ndim == 1 else round(400 ** (1 / domain.ndim))

    sizes = list(bins) if isinstance(bins, Sequence) else [bins] * domain.ndim
    if len(sizes) != domain.ndim:
        raise ValueError(f"The domain has {domain.ndim} axes, but bins has {len(sizes)}.")
    counts = torch.tensor([limits.count("bins", size, 2) for size in sizes])
    return (fractions * counts).floor().minimum(counts - 1), spans / counts


def _as_value(coordinate: list[float]) -> Value:
    numbers = tuple(int(number) if number.is_integer() else number for number in coordinate)
    return numbers[0] if len(numbers) == 1 else numbers
