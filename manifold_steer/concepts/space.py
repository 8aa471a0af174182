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
from torch import Tensor

from manifold_steer import limits
from manifold_steer.geometry.domain import Domain, Period, axis_kinds

Value = str | int | float | tuple[Any, ...]


def plain(value: Any) -> Value:
    """A value as built-in types, so that it can be a key and be saved."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(plain(part) for part in value)
    if not isinstance(value, str | int | float):
        raise ValueError(f"A value is text, a number or a tuple of them, not {value!r}.")
    return value


def is_numeric(value: Value) -> bool:
    parts = value if isinstance(value, tuple) else (value,)
    return all(isinstance(part, int | float) and not isinstance(part, bool) for part in parts)


def stack(points: Sequence[Value], ndim: int) -> Tensor:
    """Numbers, or tuples of them, as checked coordinates `[point, axis]`."""
    rows = [point if isinstance(point, tuple) else (point,) for point in points]
    for point, row in zip(points, rows, strict=True):
        if not is_numeric(row) or len(row) != ndim or not all(map(math.isfinite, row)):
            wanted = "a finite number" if ndim == 1 else f"{ndim} finite numbers"
            raise ValueError(f"A coordinate in this domain is {wanted}, not {point!r}.")
    return torch.tensor(rows, dtype=torch.float64).reshape(-1, ndim)


@dataclass(frozen=True, eq=False)
class Space:
    values: tuple[Value, ...]
    coordinates: Tensor  # [value, axis]
    domain: Domain
    continuous: bool
    axes: tuple[str, ...] = ()  # their names, if they have any
    cell: Tensor | None = None  # [axis]: a bin's size, if the labels were binned

    @classmethod
    def discrete(
        cls,
        values: Sequence[Any],
        domain: str | Sequence[str],
        period: Period,
        coordinates: Mapping[Any, Any] | None,
    ) -> "Space":
        names, kinds = tuple(map(plain, values)), axis_kinds(domain)
        limits.count("The number of values", len(names), 2, limits.VALUES)
        if repeated := [name for name, times in Counter(names).items() if times > 1]:
            raise ValueError(f"The value {repeated[0]!r} is listed twice.")
        if coordinates is not None:
            if missing := [name for name in names if name not in coordinates]:
                raise ValueError(f"The value {missing[0]!r} has no coordinates.")
            points = stack([plain(coordinates[name]) for name in names], len(kinds))
        elif all(map(is_numeric, names)):
            points = stack(names, len(kinds))
        elif len(kinds) == 1:
            points = stack(range(len(names)), 1)
        else:
            raise ValueError("A domain of several axes needs `coordinates` for its values.")
        if period is None:  # one more step closes the loop
            axes = [axis.unique() for axis in points.T]
            loops = [float(x[-1] - x[0] + x.diff().median()) if len(x) > 1 else 1.0 for x in axes]
            period = [p if kind == "circle" else None for p, kind in zip(loops, kinds, strict=True)]
        return cls(names, points, Domain.of(kinds, period), continuous=False).checked()

    @classmethod
    def of_labels(
        cls, labels: Tensor, domain: Domain, bins: int | Sequence[int] | None
    ) -> tuple["Space", Tensor]:
        """Continuous labels `[example, axis]` as nodes, with each example's node `[example]`."""
        low, high = labels.amin(0), labels.amax(0)
        offsets = domain.wrap(labels - low)
        spans = torch.tensor([p or 0.0 for p in domain.periods], dtype=torch.float64)
        spans = torch.where(spans > 0, spans, high - low).clamp_min(1e-300)
        # Labels that differ by float32 rounding alone, across a circle's seam too, are one node.
        cells = domain.wrap((offsets / spans * 2**20).round() / 2**20 * spans)
        if bins is None and len(cells.unique(dim=0)) > 1024:
            bins = 256 if domain.ndim == 1 else round(400 ** (1 / domain.ndim))
        cell = None
        if bins is not None:
            sizes = list(bins) if isinstance(bins, Sequence) else [bins] * domain.ndim
            if len(sizes) != domain.ndim:
                raise ValueError(f"The domain has {domain.ndim} axes, but bins has {len(sizes)}.")
            counts = torch.tensor([limits.count("bins", size, 2) for size in sizes])
            cells, cell = (offsets / spans * counts).floor().minimum(counts - 1), spans / counts
        _, index, members = cells.unique(dim=0, return_inverse=True, return_counts=True)
        limits.count("The number of distinct labels", len(members), 2, limits.VALUES)
        first = torch.full_like(members, len(labels))
        first = labels[first.scatter_reduce(0, index, torch.arange(len(labels)), "amin")]
        spread = torch.zeros_like(first).index_add(
            0, index, domain.difference(first[index], labels)
        )
        nodes = first + spread / members[:, None]
        rows = [[int(x) if x.is_integer() else x for x in row] for row in nodes.tolist()]
        values = tuple(row[0] if domain.ndim == 1 else tuple(row) for row in rows)
        return cls(values, nodes, domain, continuous=True, cell=cell).checked(), index

    def checked(self) -> "Space":
        """Refuse nodes that no spline can pass through."""
        for axis, period in enumerate(self.domain.periods):
            if period and len(self.domain.wrap(self.coordinates)[:, axis].unique()) < 3:
                raise ValueError(f"A circle needs at least 3 values, not {self.values[:6]}.")
        seen: dict[tuple[float, ...], Value] = {}
        for value, row in zip(
            self.values, self.domain.wrap(self.coordinates).tolist(), strict=True
        ):
            if (other := seen.setdefault(tuple(row), value)) != value:
                raise ValueError(f"The values {other!r} and {value!r} sit at the same coordinate.")
        laid_out = self.domain.embed(self.coordinates)
        laid_out = (laid_out - laid_out.mean(0)) / laid_out.std(0).clamp_min(1e-300)
        if torch.linalg.matrix_rank(laid_out, rtol=1e-9) < laid_out.shape[1]:
            raise ValueError(
                f"The coordinates of {self.values[:3]} and the rest are collinear, or too few, "
                f"so they do not span a surface of {self.domain.ndim} axes."
            )
        return self

    @cached_property
    def index(self) -> dict[Value, int]:
        return {value: i for i, value in enumerate(self.values)}

    def coordinate(self, where: Any) -> Tensor:
        """The coordinate `[axis]` of a value, or a coordinate itself."""
        where = plain(where)
        if where in self.index:
            return self.coordinates[self.index[where]]
        if is_numeric(where):
            return stack([where], self.domain.ndim)[0]
        raise self.unknown(where)

    def several(self, where: Any, axis: int | None = None) -> Tensor:
        """As `coordinate`, and `[row, axis]` for a list. With an axis, one number is enough."""
        if hasattr(where, "tolist"):
            where = where.tolist()
        one_point = (
            self.domain.ndim > 1
            and axis is None
            and isinstance(where, list)
            and all(isinstance(part, int | float) and part not in self.index for part in where)
        )
        if isinstance(where, list) and not one_point:
            return torch.stack([self.several(part, axis) for part in where])
        if axis is not None and isinstance(where, int | float) and where not in self.index:
            return stack([where], 1)[0].expand(self.domain.ndim)
        return self.coordinate(where)

    def axis(self, axis: int | str | None) -> int | None:
        """An axis's index, from that or its name."""
        if axis is None or axis in range(self.domain.ndim):
            return None if axis is None else int(axis)
        if axis not in self.axes:
            known = ", ".join(map(repr, [*range(self.domain.ndim), *self.axes]))
            raise ValueError(f"Unknown axis {axis!r}: choose {known}.")
        return self.axes.index(axis)

    def unknown(self, value: Value) -> ValueError:
        names = {str(v).lower(): v for v in self.values}
        close = difflib.get_close_matches(str(value).lower(), names, n=1)
        listed = ", ".join(map(repr, self.values[:12])) + (", …" if len(self.values) > 12 else "")
        hint = f" Did you mean {names[close[0]]!r}?" if close else ""
        return ValueError(f"Unknown value {value!r}.{hint} The values are {listed}.")

    @cached_property
    def step(self) -> Tensor:
        """`[axis]`: the usual gap between neighbours. Continuous axes have units of their own."""
        unit = torch.ones(self.domain.ndim, dtype=torch.float64)
        if self.cell is not None:  # more bins on an axis say that more happens along it
            unit = self.cell
        elif self.continuous:
            unit = torch.stack([axis.unique().diff().mean() for axis in self.coordinates.T])
        gaps = (self.domain.difference(self.coordinates[:, None], self.coordinates) / unit).norm(
            dim=-1
        )
        return unit * gaps.fill_diagonal_(math.inf).amin(1).median()

    def nearest(self, u: Tensor) -> Tensor:
        """The index `[...]` of the value nearest to each of the coordinates `[..., axis]`."""
        domain = self.domain.scaled(self.step)
        a, b = domain.embed(u / self.step), domain.embed(self.coordinates / self.step)
        return torch.cdist(a.reshape(-1, a.shape[-1]), b).argmin(1).reshape(u.shape[:-1])

    def steps_between(self, a: Tensor, b: Tensor) -> Tensor:
        """Distance `[...]` in steps. On a curve that counts values, however they are spaced."""
        if self.domain.ndim > 1:
            return (self.domain.difference(a, b) / self.step).norm(dim=-1)
        nodes, (period,) = self.coordinates[:, 0].sort().values, self.domain.periods
        ticks = torch.cat([nodes, nodes[:1] + period]) if period else nodes

        def rank(u: Tensor) -> Tensor:
            u = nodes[0] + self.domain.wrap(u - nodes[0])
            return torch.as_tensor(np.interp(u.numpy(), ticks.numpy(), np.arange(len(ticks))))

        return Domain((len(nodes) if period else None,)).distance(rank(a), rank(b))
