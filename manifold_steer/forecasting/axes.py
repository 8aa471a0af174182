"""What a manifold's axes mean for a series: which is its season, and which adds to it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from manifold_steer.forecasting.changes import Change
from manifold_steer.forecasting.seasons import Season
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.signals.parameters import RATE

_SLOPE = "linear_trend_slope"


@dataclass(frozen=True)
class Axes:
    """Translates between steps on a manifold and changes to a series, in the series' own units.

    Attributes:
        manifold: one of `Concept.from_series`, or of a sweep. Of any other, nothing is known.
        period: of the fitted season, in samples.
        season: the axis along which the season's timing changes.
        sample: the step along that axis that makes the season come one sample later.
    """

    manifold: Manifold
    period: float | None = None
    season: int | None = None
    sample: float = 1.0

    @classmethod
    def of(cls, manifold: Manifold, axis: int | None = None) -> "Axes":
        """Where a manifold has several seasons, `axis` chooses one. By default it is the first."""
        about, names = manifold.task.about, manifold.space.axes
        if about.get("own_windows"):
            return cls(manifold, about["period"], season=0)
        periods = {
            f"{name}_phase": round(RATE / sine["frequency_hz"], 6)
            for name, sine in about.get("sines", {}).items()
            if f"{name}_frequency_hz" not in names
        }
        seasons = [index for index, name in enumerate(names) if name in periods]
        if not seasons:
            return cls(manifold, next(iter(periods.values()), None))
        season = axis if axis is not None and axis in seasons else seasons[0]
        period = periods[names[season]]
        return cls(manifold, period, season, sample=-math.tau / period)  # a higher phase is earlier

    def step_for(self, change: Change, window: np.ndarray) -> Tensor:
        """The step `[axis]` that makes a change. A season's strength takes no step."""
        names = self.manifold.space.axes
        step = torch.zeros(self.manifold.space.domain.ndim, dtype=torch.float64)
        if change.later != 0 or change.strength != 1:
            step[self.turning_axis()] = change.later * self.sample
        for name in ("trend", "noise"):
            amount = getattr(change, name)
            if amount == 0:
                continue
            if self.period is None or name not in names:
                raise ValueError(
                    f"{name}= needs a manifold that varies it, and {self.manifold.name!r} does "
                    f'not. Fit one of ms.Concept.from_series(series, vary="{name}").'
                )
            index = names.index(name)
            unit = unit_of(name, window, self.period)
            most = float(self.manifold.spline.high[index]) * unit
            if abs(amount) > most:
                raise ValueError(f"{name}={amount:g} is more than was fitted, which is {most:.3g}.")
            step[index] = amount / unit
        return step

    def change_for(self, step: Tensor, window: np.ndarray) -> Change | None:
        """The change that a step `[axis]` stands for; None if it is not known."""
        change = Change()
        for index, amount in enumerate(step.tolist()):
            if amount == 0:
                continue
            if self.period is None:
                return None
            name = self.manifold.space.axes[index]
            if index == self.season:
                change = replace(change, later=amount / self.sample)
            elif name == "trend" or (name == "noise" and amount > 0):
                change = replace(change, **{name: amount * unit_of(name, window, self.period)})
            elif name == _SLOPE:
                change = replace(change, trend=amount * self._slope_unit(window, self.period))
            else:
                return None
        return change

    def turning_axis(self) -> int:
        """The season's axis, which must be a whole circle."""
        if self.season is None or not self.manifold.spline.closed[self.season]:
            raise ValueError(
                f"later= and strength= need the manifold of a season, and {self.manifold.name!r} "
                "is none. Fit one of ms.Concept.from_series or ms.signals.factors.phase."
            )
        return self.season

    def _slope_unit(self, window: np.ndarray, period: float) -> float:
        """A sweep's slope is the rise over its series, beside a sine of a known amplitude."""
        about = self.manifold.task.about
        fitted_amplitude = next(iter(about["sines"].values()))["amplitude"]
        scale = Season.fit(window, period).amplitude / fitted_amplitude
        return scale * period / (about["length"] - 1)


def unit_of(axis: str, window: np.ndarray, period: float) -> float:
    """A step of 1 along the axis "trend" or "noise", in the units of a `Change` to this window."""
    deviation = float(np.nanstd(window))
    return deviation * period / len(window) if axis == "trend" else deviation
