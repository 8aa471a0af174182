"""What the user asks of a series, and the plain way to get it: by editing the series itself."""

import math
from dataclasses import dataclass

import numpy as np

from manifold_steer.forecasting.seasons import Season


@dataclass(frozen=True)
class Change:
    """A change to a series, in its own units. The defaults change nothing.

    Attributes:
        later: the samples by which the season is delayed.
        strength: the factor on the season's amplitude.
        trend: the rise that is added over each period. The series turns about its middle.
        noise: the standard deviation of the Gaussian noise that is added.
    """

    later: float = 0.0
    strength: float = 1.0
    trend: float = 0.0
    noise: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not math.isfinite(value):
                raise ValueError(f"{name} must be a finite number, not {value}.")
            if name in ("strength", "noise") and value < 0:
                raise ValueError(f"{name} cannot be negative, and it is {value:g}.")

    def __str__(self) -> str:
        parts = []
        if self.later != 0:
            direction = "later" if self.later > 0 else "earlier"
            parts.append(f"its season {abs(self.later):.3g} samples {direction}")
        if self.strength != 1:
            parts.append(f"its season {self.strength:.3g} times as strong")
        if self.trend != 0:
            parts.append(f"a further rise of {self.trend:.3g} in each period")
        if self.noise != 0:
            parts.append(f"added noise of deviation {self.noise:.3g}")
        return ", and ".join(parts) or "no change"

    def applied_to(self, values: np.ndarray, period: float, seed: int = 0) -> np.ndarray:
        """The edited series `[time]`. Its gaps stay gaps."""
        time = np.arange(len(values))
        edited = values + self.trend * (time - time.mean()) / period
        if self.later != 0 or self.strength != 1:
            season = Season.fit(values, period)
            edited += self.strength * season.at(time - self.later) - season.at(time)
        if self.noise > 0:
            edited += np.random.default_rng(seed).normal(scale=self.noise, size=len(values))
        return edited
