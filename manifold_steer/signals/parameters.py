"""Kinds of parameter: how each is drawn, pinned, and laid on a grid.

A value is in physical units. Its coordinate is where it sits on the manifold, and the two differ
only on logarithmic scales. Methods take the length of the series, on which some ranges depend.

Trackers' logs hold the repr() of these classes, so their names and fields must stay as they are.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

RATE = 500.0
"""Samples per second."""

_SIGNED_LOG_UNIT = 1e-6


@dataclass(frozen=True)
class Parameter:
    """A number that is drawn uniformly from a range, and swept evenly across it.

    Args:
        low, high: The ends of the range.
        pinned: Its value while another parameter is swept. By default the middle of the range.
        labelled: Whether it is a column of `State.parameters`.

    Example:
        >>> Parameter(0, 4).pin(length=256)
        2.0
    """

    low: float
    high: float
    pinned: float | None = None
    labelled: bool = True

    period: ClassVar[float | None] = None

    def bounds(self, length: int) -> tuple[float, float]:
        """The lowest and highest values in a series of this length."""
        return self.low, self.high

    def pin(self, length: int) -> float:
        """The value that it keeps while another parameter is swept."""
        if self.pinned is not None:
            return self.pinned
        return self.value(self._end_coordinates(length).mean()).item()

    def draw(self, uniform: Tensor, length: int) -> Tensor:
        """Turn random numbers from [0, 1) into values."""
        low, high = self.bounds(length)
        return low + (high - low) * uniform

    def grid(self, steps: int, length: int) -> tuple[Tensor, Tensor]:
        """The coordinates of a sweep, and the midpoints between them."""
        low, high = self._end_coordinates(length).tolist()
        grid = torch.linspace(low, high, steps, dtype=torch.float64, device="cpu")
        return grid, (grid[:-1] + grid[1:]) / 2

    def coordinate(self, value: Tensor) -> Tensor:
        """Where values lie on the manifold."""
        return value

    def value(self, coordinate: Tensor) -> Tensor:
        """The values that lie at these coordinates."""
        return coordinate

    def _end_coordinates(self, length: int) -> Tensor:
        return self.coordinate(torch.tensor(self.bounds(length), dtype=torch.float64, device="cpu"))


@dataclass(frozen=True)
class Phase(Parameter):
    """An angle in radians. A sweep goes round once, so it leaves out the upper end.

    It takes the arguments of `Parameter`. By default it is a whole circle, pinned at 0.

    Example:
        >>> grid, midpoints = Phase().grid(steps=4, length=256)
        >>> grid.rad2deg().round().tolist()
        [0.0, 90.0, 180.0, 270.0]
    """

    low: float = 0.0
    high: float = math.tau
    pinned: float | None = 0.0

    period: ClassVar[float | None] = math.tau

    def grid(self, steps: int, length: int) -> tuple[Tensor, Tensor]:
        grid, midpoints = super().grid(steps + 1, length)
        return grid[:-1], midpoints


class Frequency(Parameter):
    """A frequency in Hz. It is drawn uniformly, but its coordinate is its logarithm.

    It takes the arguments of `Parameter`. A `low` of 0 means one period in the whole series.

    Example:
        >>> Frequency(0, 100).bounds(length=251)
        (2.0, 100)
    """

    def bounds(self, length: int) -> tuple[float, float]:
        if self.low < 0:
            raise ValueError(f"A frequency cannot be negative, but its range starts at {self.low}.")
        if self.low == 0:
            return RATE / (length - 1), self.high
        return self.low, self.high

    def coordinate(self, value: Tensor) -> Tensor:
        return value.log()

    def value(self, coordinate: Tensor) -> Tensor:
        return coordinate.exp()


class SignedLog(Parameter):
    """A number whose sweep covers many orders of magnitude of each sign.

    It takes the arguments of `Parameter`. The coordinate of x is sign(x)·ln(1 + |x|/1e-6).

    Example:
        >>> wide = SignedLog(-1e6, 1e6)
        >>> grid, midpoints = wide.grid(steps=5, length=256)
        >>> wide.value(grid).round().tolist()
        [-1000000.0, -1.0, 0.0, 1.0, 1000000.0]
    """

    def coordinate(self, value: Tensor) -> Tensor:
        return value.sign() * (value.abs() / _SIGNED_LOG_UNIT).log1p()

    def value(self, coordinate: Tensor) -> Tensor:
        return coordinate.sign() * coordinate.abs().expm1() * _SIGNED_LOG_UNIT


@dataclass(frozen=True)
class EventTime(Parameter):
    """When an event happens, as a fraction of the series. It always falls on a whole sample.

    It takes the arguments of `Parameter`. By default it covers the middle 70% of the series.

    Example:
        >>> EventTime().bounds(length=101)
        (0.15, 0.85)
    """

    low: float = 0.15
    high: float = 0.85

    def bounds(self, length: int) -> tuple[float, float]:
        first, last = self._end_samples(length)
        return first / (length - 1), last / (length - 1)

    def pin(self, length: int) -> float:
        if self.pinned is not None:
            return self.pinned
        return round(length / 2) / (length - 1)

    def draw(self, uniform: Tensor, length: int) -> Tensor:
        first, last = self._end_samples(length)
        samples = (first + (last - first + 1) * uniform).floor()
        return samples / (length - 1)

    def grid(self, steps: int, length: int) -> tuple[Tensor, Tensor]:
        first, last = self._end_samples(length)
        # Events at least two samples apart leave a sample between them to validate on.
        steps = min(steps, (last - first) // 2 + 1)
        if steps < 2:
            raise ValueError(f"A window of {length} samples is too short to sweep an event's time.")
        step_numbers = torch.arange(steps, dtype=torch.float64, device="cpu")
        exact = first + step_numbers * (last - first) / (steps - 1)
        samples = (exact + 0.5).floor()
        between = (samples[:-1] + samples[1:]) // 2
        return samples / (length - 1), between / (length - 1)

    def _end_samples(self, length: int) -> tuple[int, int]:
        first = math.floor(self.low * length)
        last = min(math.floor(self.high * length), length - 1)
        return first, last
