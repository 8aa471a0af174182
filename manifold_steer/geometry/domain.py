"""The space that a concept's coordinates live in: a product of lines and circles."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

Direction = Literal["shortest", "increasing", "decreasing"]
Period = float | Sequence[float | None] | None

_HALF_TURN = (1 + 1e-12) / 2
"""A little over a half, so that rounding does not decide the way to the opposite point."""


@dataclass(frozen=True)
class Domain:
    """The axes of a concept, each a line or a circle. It knows distance and wrap-around.

    Its methods take coordinates as tensors `[..., axis]`, and answer on the same device.

    Args:
        periods: One for each axis: the length of a full turn, or None for a line.

    Example:
        >>> months = Domain((12,))
        >>> months.distance(torch.tensor([11.0]), torch.tensor([1.0]))
        tensor(2.)
    """

    periods: tuple[float | None, ...]

    @classmethod
    def of(cls, domain: str | Sequence[str], period: Period = None) -> "Domain":
        """Make a domain from the words that `Concept` and `score` take.

        Args:
            domain: "line", "circle", or one of those for each axis.
            period: The length of a full turn: one number for every circle, or one for each axis.

        Returns:
            The domain.

        Example:
            >>> Domain.of(("circle", "line"), period=24)
            Domain(periods=(24.0, None))
        """
        kinds = axis_kinds(domain)
        given = list(period) if isinstance(period, Sequence) else [period] * len(kinds)
        if len(given) != len(kinds):
            raise ValueError(f"The domain has {len(kinds)} axes, but period has {len(given)}.")
        if "circle" not in kinds and any(length is not None for length in given):
            raise ValueError('A line has no period. Did you mean domain="circle"?')

        periods: list[float | None] = []
        for kind, length in zip(kinds, given, strict=True):
            if kind == "line":
                periods.append(None)
            elif length is not None and 0 < length < math.inf:
                periods.append(float(length))
            else:
                raise ValueError(f"A circle needs a positive period, not {length!r}.")
        return cls(tuple(periods))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.periods)

    @property
    def kinds(self) -> tuple[str, ...]:
        """For each axis, "circle" or "line"."""
        return tuple("circle" if period else "line" for period in self.periods)

    def scaled(self, unit: Tensor) -> "Domain":
        """The same domain, for coordinates that have been divided by `unit` `[axis]`."""
        periods = [
            period / size if period else None
            for period, size in zip(self.periods, unit.tolist(), strict=True)
        ]
        return Domain(tuple(periods))

    def wrap(self, coordinates: Tensor) -> Tensor:
        """The same places `[..., axis]`, with each circle's coordinate in [0, period)."""
        axes = []
        for values, period in self._each_axis(coordinates):
            if period:
                # Rounding takes a tiny negative number to the period itself, so wrap twice.
                values = values % period % period
            axes.append(values)
        return torch.stack(axes, dim=-1)

    def difference(self, start: Tensor, end: Tensor, direction: Direction = "shortest") -> Tensor:
        """The signed move from one place to another.

        Args:
            start: Coordinates `[..., axis]`.
            end: Coordinates that broadcast with `start`.
            direction: Which way to go round a circle. Where both ways are equally short,
                "shortest" takes the increasing one.

        Returns:
            The move along each axis, `[..., axis]`.

        Example:
            >>> Domain((12,)).difference(torch.tensor([1.0]), torch.tensor([11.0]))
            tensor([-2.])
        """
        if direction not in get_args(Direction):
            raise ValueError(
                f"Unknown direction {direction!r}: choose shortest, increasing or decreasing."
            )
        axes = []
        for move, period in self._each_axis(self.wrap(end - start)):
            if period and direction != "increasing":
                longest_increase = period * _HALF_TURN if direction == "shortest" else 0.0
                move = torch.where(move > longest_increase, move - period, move)
            axes.append(move)
        return torch.stack(axes, dim=-1)

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        """The length `[...]` of the shortest move between coordinates, which broadcast."""
        return self.difference(a, b).norm(dim=-1)

    def embed(self, coordinates: Tensor) -> Tensor:
        """Points `[..., column]` in a flat space, where a circle has no seam.

        A line keeps its one column. A circle takes two, and its period is its circumference.
        """
        columns = []
        for values, period in self._each_axis(coordinates):
            if period:
                radius = period / math.tau
                angle = values / radius
                columns += [radius * angle.cos(), radius * angle.sin()]
            else:
                columns.append(values)
        return torch.stack(columns, dim=-1)

    def embed_slopes(self, coordinates: Tensor) -> Tensor:
        """The derivative of `embed` along each axis, `[..., axis, column]`."""
        column_count = self.ndim + self.kinds.count("circle")
        slopes = coordinates.new_zeros(*coordinates.shape, column_count)
        column = 0
        for axis, (values, period) in enumerate(self._each_axis(coordinates)):
            if period:
                angle = values * (math.tau / period)
                slopes[..., axis, column] = -angle.sin()
                slopes[..., axis, column + 1] = angle.cos()
                column += 2
            else:
                slopes[..., axis, column].fill_(1)
                column += 1
        return slopes

    def _each_axis(self, coordinates: Tensor) -> Iterator[tuple[Tensor, float | None]]:
        return zip(coordinates.unbind(-1), self.periods, strict=True)


def axis_kinds(domain: str | Sequence[str]) -> tuple[str, ...]:
    """Check a domain as the user wrote it, and give "line" or "circle" for each axis."""
    kinds = (domain,) if isinstance(domain, str) else tuple(domain)
    if not kinds or any(kind not in ("line", "circle") for kind in kinds):
        raise ValueError(f'Unknown domain {domain!r}: use "line", "circle" or a tuple of them.')
    return kinds
