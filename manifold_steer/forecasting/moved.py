"""What `move` gives: a series' forecast as it was, as steered, and from the edited series."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.forecasting.changes import Change
from manifold_steer.forecasting.seasons import CLEAR_SHARE, Season
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.results import Result
from manifold_steer.running.readout import Outputs

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_FAR = 1.0  # as far as a ring's own centre. Noise, or a sine of another period, lies near 1.5
_LEAST_ACCURACY = 0.9  # the share of the fitted examples whose forecast must show their value
_TIMING_TOLERANCE = 1 / 24  # of a period: half a month in a year
_STRENGTH_TOLERANCE = 0.25


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Move(Result):
    """One series' forecasts. Tensors are in the series' own units.

    Attributes:
        series: the samples that the model saw, with their dates if they have any.
        dates: of the forecast's steps. For an undated series, the samples' numbers.
        levels: of the quantiles.
        change: what was asked, in the series' units. None if the manifold does not say.
        period: of the manifold's season, in samples, if it has one.
        located: the series' own coordinate on the manifold, or `[axis]` on a surface.
        distance: of the series from the manifold, where the fitted examples' spread is 1.
        needs_place: whether the result depends much on where the series was located.
        run: the steered forecast at each waypoint.
        natural: the unsteered outputs, each `[1, ...]`.
        baseline: the outputs for the edited series, in the same form. None if `change` is.
    """

    series: pd.Series
    dates: pd.Index
    levels: list[float]
    change: Change | None
    period: float | None
    located: Tensor
    distance: float
    needs_place: bool
    run: Trajectory
    natural: Outputs
    baseline: Outputs | None

    @property
    def before(self) -> Tensor:
        """The unsteered median forecast `[step]`."""
        return self.natural["outputs"][0]

    @property
    def after(self) -> Tensor:
        """The steered median forecast `[step]`."""
        return self.run.outputs[0, -1]

    @property
    def edited(self) -> Tensor | None:
        """The baseline: the median forecast `[step]` of the series with the change made to it."""
        return None if self.baseline is None else self.baseline["outputs"][0]

    @property
    def quantiles(self) -> dict[str, Tensor]:
        """Those of "before", "after" and "edited", each `[quantile, step]`."""
        found = {"before": self.natural["quantiles"][0], "after": self.run.quantiles[0, -1]}
        if self.baseline is not None:
            found["edited"] = self.baseline["quantiles"][0]
        return found

    def to_frame(self) -> pd.DataFrame:
        """The forecasts in long form.

        Returns:
            A row for each `forecast` ("before", "after" or "edited"), `step` and `quantile`, with
            its `value`. A dated series also has the column `date`.

        Example:
            >>> moved.to_frame().query("forecast == 'after' and quantile == 0.9")
        """
        tables = []
        for name, quantiles in self.quantiles.items():
            for level, values in zip(self.levels, quantiles, strict=True):
                columns = {"forecast": name, **self.step_columns(), "quantile": level}
                tables.append(pd.DataFrame(columns | {"value": values.numpy()}))
        return pd.concat(tables, ignore_index=True)

    def step_columns(self) -> dict[str, pd.Index]:
        """The forecast's `step`, counted from 0, and its `date` if the series has dates."""
        columns = {"step": pd.RangeIndex(len(self.dates))}
        if isinstance(self.dates, pd.DatetimeIndex):
            columns["date"] = self.dates
        return columns

    @cached_property
    def effects(self) -> pd.DataFrame:
        """What was `asked`, and how the forecasts `after` and `edited` differ from `before`.

        `later` and `strength` compare their seasons. `trend` is the further rise in each period,
        from the middle of the series to the middle of the forecast. `spread` is the factor on the
        width of the quantiles. What a forecast is too short to show is NaN.
        """
        rows = {}
        if self.change is not None:
            asked = self.change
            rows["asked"] = {"later": asked.later, "strength": asked.strength, "trend": asked.trend}
        for name, median in (("after", self.after), ("edited", self.edited)):
            if median is not None:
                rows[name] = self._differences(median) | {"spread": self._spread(name)}
        columns = ["later", "strength", "trend", "spread"]
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=columns)

    def _differences(self, median: Tensor) -> dict[str, float]:
        before, after = self.before.double().numpy(), median.double().numpy()
        if self.period is None or len(before) < self.period + 2:
            return {}
        old, new = Season.fit(before, self.period), Season.fit(after, self.period)
        # A delay shows only to within whole periods, so it is given as near as may be to the ask.
        asked = self.change.later if self.change else 0.0
        later = asked + math.remainder(new.delay_from(old) - asked, self.period)
        steps = round(len(before) // self.period * self.period)  # over which a season sums to 0
        periods_between_middles = (len(self.series) + steps) / 2 / self.period
        return {
            "later": later,
            "strength": new.amplitude / old.amplitude if old.amplitude else math.nan,
            "trend": float(np.mean(after[:steps] - before[:steps])) / periods_between_middles,
        }

    def _spread(self, name: str) -> float:
        levels = np.array(self.levels)
        low, high = np.abs(levels - 0.1).argmin(), np.abs(levels - 0.9).argmin()
        new, old = self.quantiles[name], self.quantiles["before"]
        return float((new[high] - new[low]).mean() / (old[high] - old[low]).mean())

    @property
    def cautions(self) -> list[str]:
        """Reasons not to trust the steered forecast, each as a sentence."""
        found, accuracy = [], self.run.manifold.task.accuracy
        if self.needs_place and self.distance > _FAR:
            found.append(
                f"The series lies far from the manifold ({self.distance:.2f} of the fitted "
                "examples' spread). It holds much that they did not, so its place is uncertain."
            )
        if accuracy is not None and accuracy < _LEAST_ACCURACY:
            found.append(
                "The unsteered model cannot forecast the fitted signal: its forecast shows the "
                f"right value for {accuracy:.0%} of the examples."
            )
        if self.period is not None and self.change not in (None, Change()):
            found += self._misses(self.period)
        return found

    def _misses(self, period: float) -> list[str]:
        if Season.fit(self.series.to_numpy(), period).share < CLEAR_SHARE:
            return [f"The series has no clear season of {period:.4g} samples."]
        asked, reached = self.effects.loc["asked"], self.effects.loc["after"]
        if math.isnan(reached.later):
            return [
                f"The forecast's {len(self.dates)} steps are too few to show a season of "
                f"{period:.4g} samples, so the move could not be checked."
            ]
        misses = []
        has_season = asked.strength > _STRENGTH_TOLERANCE
        if has_season and abs(reached.later - asked.later) > _TIMING_TOLERANCE * period:
            misses.append(
                f"The forecast's season comes {reached.later:.2g} samples later, and "
                f"{asked.later:.2g} was asked."
            )
        if abs(reached.strength - asked.strength) > _STRENGTH_TOLERANCE * max(asked.strength, 1):
            misses.append(
                f"The forecast's season is {reached.strength:.2f} times as strong, and "
                f"{asked.strength:.2f} was asked."
            )
        if asked.trend != 0 and not 0.5 <= reached.trend / asked.trend <= 2:
            misses.append(
                f"The trend rises by {reached.trend:.2g} more in each period, and "
                f"{asked.trend:.2g} was asked."
            )
        return misses

    @property
    def summary(self) -> str:
        """What was moved, in one sentence."""
        name = "the series" if self.series.name is None else repr(self.series.name)
        if self.change is not None:
            return f"Moved the forecast of {name}: {self.change}."
        start, end = (
            ", ".join(f"{x:.3g}" for x in place.flatten().tolist())
            for place in (self.run.coordinates[0], self.run.coordinates[-1])
        )
        return f"Moved the forecast of {name} along {self.run.manifold.name}, {start} to {end}."

    def plot(self) -> "Figure":
        """A plotly figure of the series and its forecasts, with a slider for the way between."""
        from manifold_steer.forecasting.move_report import figure

        return figure(self)

    def _summary(self) -> list[str | pd.DataFrame]:
        return [self.summary, self.effects, *(f"Caution: {text}" for text in self.cautions)]

    def _save(self, path: Path) -> Path:
        from manifold_steer.forecasting.move_report import save_move

        return save_move(self, path)

    def __repr__(self) -> str:
        table = self.effects.to_string(float_format="{:.2f}".format, na_rep="–")
        return "\n".join([self.summary, table, *(f"Caution: {text}" for text in self.cautions)])


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class Moves(Result, Mapping[Hashable, Move]):
    """The `Move` of each of several series, by its name or else by its number."""

    moves: dict[Hashable, Move]

    def __getitem__(self, name: Hashable) -> Move:
        return self.moves[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.moves)

    def __len__(self) -> int:
        return len(self.moves)

    @property
    def effects(self) -> pd.DataFrame:
        """Each series' `Move.effects`, one below the other."""
        effects = {
            name: x.effects.rename_axis("forecast").reset_index() for name, x in self.items()
        }
        return stacked(effects).set_index(["series", "forecast"])

    @property
    def cautions(self) -> list[str]:
        """Every series' cautions, each after its name."""
        return [f"{name}: {text}" for name, move in self.items() for text in move.cautions]

    def to_frame(self) -> pd.DataFrame:
        """As `Move.to_frame`, with a first column `series`."""
        return stacked({name: move.to_frame() for name, move in self.items()})

    def plot(self) -> "Figure":
        """A plotly figure with a panel for each of the first six series."""
        from manifold_steer.forecasting.move_report import panels

        return panels(self)

    def _summary(self) -> list[str | pd.DataFrame]:
        cautions = [f"Caution: {text}" for text in self.cautions]
        return [f"Moved the forecasts of {len(self)} series.", self.effects, *cautions]

    def _save(self, path: Path) -> Path:
        from manifold_steer.forecasting.move_report import save_moves

        return save_moves(self, path)

    def __repr__(self) -> str:
        table = self.effects.to_string(float_format="{:.2f}".format, na_rep="–", max_rows=60)
        return "\n".join([table, *(f"Caution: {text}" for text in self.cautions)])


def stacked(tables: Mapping[Hashable, pd.DataFrame]) -> pd.DataFrame:
    """Tables one below the other, with each one's name in a first column `series`."""
    whole = pd.concat(list(tables.values()), ignore_index=True)
    whole.insert(0, "series", [name for name, table in tables.items() for _ in range(len(table))])
    return whole
