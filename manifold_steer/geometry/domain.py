"""The space that a concept's coordinates live in: a product of lines and circles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Direction = Literal["shortest", "increasing", "decreasing"]
Period = float | Sequence[float | None] | None


@dataclass(frozen=True)
class Domain:
    """Owns distance and wrap-around. Coordinates are float64 tensors `[..., axis]`."""

    periods: tuple[float | None, ...]
    """One for each axis; None on a line."""

    @classmethod
    def of(cls, domain: str | Sequence[str], period: Period = None) -> "Domain":
        """From the public spelling. One number as `period` serves every circle."""
        kinds = axis_kinds(domain)
        periods = list(period) if isinstance(period, Sequence) else [period] * len(kinds)
        if len(periods) != len(kinds):
            raise ValueError(f"The domain has {len(kinds)} axes, but period has {len(periods)}.")
        if "circle" not in kinds and any(p is not None for p in periods):
            raise ValueError('A line has no period. Did you mean domain="circle"?')
        checked: list[float | None] = []
        for kind, p in zip(kinds, periods, strict=True):
            if kind == "circle" and (p is None or not 0 < p < math.inf):
                raise ValueError(f"A circle needs a positive period, not {p!r}.")
            checked.append(float(p) if kind == "circle" and p else None)
        return cls(tuple(checked))

    @property
    def ndim(self) -> int:
        return len(self.periods)

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple("circle" if p else "line" for p in self.periods)

    def scaled(self, unit: Tensor) -> "Domain":
        """The same domain for coordinates divided by `unit` `[axis]`."""
        return Domain(tuple(p and p / u for p, u in zip(self.periods, unit.tolist(), strict=True)))

    def wrap(self, u: Tensor) -> Tensor:
        """Bring each circle's coordinate into [0, period)."""
        # A tiny negative number wraps to the period itself, so wrap twice.
        axes = [x % p % p if p else x for x, p in zip(u.unbind(-1), self.periods, strict=True)]
        return torch.stack(axes, -1)

    def difference(self, start: Tensor, end: Tensor, direction: Direction = "shortest") -> Tensor:
        """The signed move from start to end. Round a circle, a tie goes the increasing way."""
        if direction not in ("shortest", "increasing", "decreasing"):
            raise ValueError(
                f"Unknown direction {direction!r}: choose shortest, increasing or decreasing."
            )
        axes = []
        for move, p in zip(self.wrap(end - start).unbind(-1), self.periods, strict=True):
            if p and direction != "increasing":
                turn = p / 2 * (1 + 1e-12) if direction == "shortest" else 0.0
                move = torch.where(move > turn, move - p, move)
            axes.append(move)
        return torch.stack(axes, -1)

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        """Root sum of squares of the wrapped differences, `[...]`; a and b broadcast."""
        return self.difference(a, b).norm(dim=-1)

    def embed(self, u: Tensor) -> Tensor:
        """Lay each circle out in two dimensions, with its period as the circumference."""
        columns = []
        for x, p in zip(u.unbind(-1), self.periods, strict=True):
            if p:
                radius = p / math.tau
                columns += [radius * torch.cos(x / radius), radius * torch.sin(x / radius)]
            else:
                columns.append(x)
        return torch.stack(columns, -1)


def axis_kinds(domain: str | Sequence[str]) -> tuple[str, ...]:
    """Spell a domain as a tuple of "line" and "circle"."""
    kinds = (domain,) if isinstance(domain, str) else tuple(domain)
    if not kinds or any(kind not in ("line", "circle") for kind in kinds):
        raise ValueError(f'Unknown domain {domain!r}: use "line", "circle" or a tuple of them.')
    return kinds
