"""Kinds of parameter: how each is drawn, pinned, and laid on a grid.

A value is in physical units. Its coordinate is where it sits on the manifold; the two differ only
on logarithmic scales. Methods take the window's length, on which some ranges depend.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

RATE = 500.0
"""Samples per second."""


@dataclass(frozen=True)
class Parameter:
    """Uniform on [low, high], and swept evenly."""

    low: float
    high: float
    pinned: float | None = None
    """Its value while another parameter is swept; by default the middle of the range."""
    labelled: bool = True

    period: ClassVar[float | None] = None

    def bounds(self, length: int) -> tuple[float, float]:
        return self.low, self.high

    def pin(self, length: int) -> float:
        if self.pinned is not None:
            return self.pinned
        return self.value(self._ends(length).mean()).item()

    def draw(self, uniform: Tensor, length: int) -> Tensor:
        """Turn draws from [0, 1) into values."""
        low, high = self.bounds(length)
        return low + (high - low) * uniform

    def grid(self, steps: int, length: int) -> tuple[Tensor, Tensor]:
        """The coordinates of a sweep, and the midpoints between them."""
        low, high = self._ends(length).tolist()
        grid = torch.linspace(low, high, steps, dtype=torch.float64)
        return grid, (grid[:-1] + grid[1:]) / 2

    def coordinate(self, value: Tensor) -> Tensor:
        return value

    def value(self, coordinate: Tensor) -> Tensor:
        return coordinate

    def _ends(self, length: int) -> Tensor:
        return self.coordinate(torch.tensor(self.bounds(length), dtype=torch.float64))


@dataclass(frozen=True)
class Phase(Parameter):
    """An angle in radians. A sweep goes round once, so it leaves out the upper end."""

    low: float = 0.0
    high: float = math.tau
    pinned: float | None = 0.0

    period: ClassVar[float | None] = math.tau

    def grid(self, steps: int, length: int) -> tuple[Tensor, Tensor]:
        grid, midpoints = super().grid(steps + 1, length)
        return grid[:-1], midpoints


class Frequency(Parameter):
    """In Hz, drawn uniformly but swept in its logarithm. A low of 0 means one period a window."""

    def bounds(self, length: int) -> tuple[float, float]:
        if self.low < 0:
            raise ValueError(f"A frequency cannot be negative, but its range starts at {self.low}.")
        return self.low or RATE / (length - 1), self.high

    def coordinate(self, value: Tensor) -> Tensor:
        return value.log()

    def value(self, coordinate: Tensor) -> Tensor:
        return coordinate.exp()


class SignedLog(Parameter):
    """Swept evenly in sign(x)·ln(1 + |x|/1e-6), to cover many orders of magnitude of each sign."""

    def coordinate(self, value: Tensor) -> Tensor:
        return value.sign() * (value.abs() / 1e-6).log1p()

    def value(self, coordinate: Tensor) -> Tensor:
        return coordinate.sign() * coordinate.abs().expm1() * 1e-6


@dataclass(frozen=True)
class EventTime(Parameter):
    """A whole sample m, labelled as the fraction m/(length - 1) of the window."""

    low: float = 0.15
    high: float = 0.85

    def bounds(self, length: int) -> tuple[float, float]:
        first, last = self._samples(length)
        return first / (length - 1), last / (length - 1)

    def pin(self, length: int) -> float:
        return round(length / 2) / (length - 1) if self.pinned is None else self.pinned

    def draw(self, uniform: Tensor, length: int) -> Tensor:
        first, last = self._samples(length)
        return (first + (last - first + 1) * uniform).floor() / (length - 1)

    def grid(self, steps: int, length: int) -> tuple[Tensor, Tensor]:
        first, last = self._samples(length)
        # Events at least two samples apart leave a sample between them to validate on.
        steps = min(steps, (last - first) // 2 + 1)
        if steps < 2:
            raise ValueError(f"A window of {length} samples is too short to sweep an event's time.")
        m = (first + torch.arange(steps).double() * (last - first) / (steps - 1) + 0.5).floor()
        return m / (length - 1), (m[:-1] + m[1:]) // 2 / (length - 1)

    def _samples(self, length: int) -> tuple[int, int]:
        return math.floor(self.low * length), min(math.floor(self.high * length), length - 1)
