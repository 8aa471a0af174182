"""A concept made of a real series' own windows, one for each place in its season."""

import math
from typing import Literal

import numpy as np
import pandas as pd
import torch

from manifold_steer.concepts.concept import Concept
from manifold_steer.forecasting.axes import unit_of
from manifold_steer.forecasting.changes import Change
from manifold_steer.forecasting.durations import Duration, calendar_periods, in_samples
from manifold_steer.forecasting.seasons import Season, clearest_season, likely_periods
from manifold_steer.signals.series import SeriesSource, as_series

Varied = Literal["trend", "noise"]

# The amounts that are added to the windows, in standard deviations of each window. For a trend it
# is the rise from the window's first sample to its last.
_AMOUNTS = {"trend": (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0), "noise": (0.0, 0.25, 0.5, 0.75, 1.0)}
_MOST_PLACES = 48
_MOST_CYCLES = 8
_USUAL_LENGTH = 256


def from_series(
    series: SeriesSource,
    period: Duration | None = None,
    *,
    vary: Varied | None = None,
    length: int | None = None,
) -> Concept:
    """A season's concept, from a real series' own windows. It is `ms.Concept.from_series`.

    A window's coordinate is the number of steps from its end to the season's next peak. The windows
    that end in the last cycle are held out, so the fit never sees the one that `move` forecasts.

    Args:
        series: a pandas Series, an array or a CSV file's path, with NaN for gaps.
        period: a number of samples, or for a dated series a time such as "1 year". By default the
            hour, day, week or year that the series follows, or else the period of its spectrum.
        vary: "trend" or "noise" gives the manifold a second axis, along which that is added to the
            windows. `move` needs it for `trend=` or `noise=`.
        length: of the windows. By default up to 256 samples, or three periods if that is more.

    Returns:
        A concept on a circle, or with `vary` on a cylinder.

    Example:
        >>> seasons = ms.fit("amazon/chronos-2", ms.Concept.from_series(sales), layer=8)
    """
    if vary is not None and vary not in _AMOUNTS:
        raise ValueError(
            f'vary is "trend" or "noise", not {vary!r}. '
            "A season's timing and strength can be moved without it."
        )
    series = as_series(series)
    series = series.loc[series.first_valid_index() :]
    values = series.to_numpy()
    period = _period(series, period)
    length, cycles = _length_and_cycles(len(values), period, length)
    if vary is not None:
        cycles = min(cycles, _MOST_CYCLES // 2)  # Each window then comes in several versions.

    count = min(round(period), _MOST_PLACES)
    places = [place * period / count for place in range(count)]
    first_sample = max(0, len(values) - length - math.ceil(cycles * period))
    season = Season.fit(values[first_sample:], period)
    peak = first_sample + int(season.at(np.arange(math.ceil(period))).argmax())

    examples, groups = [], []
    for place in places:
        # The latest window whose forecast would reach a peak after `place` steps, and then the
        # same one in each cycle before it.
        latest_end = len(values) - (len(values) - peak + place) % period
        for cycle in range(cycles + 1):
            end = round(latest_end - cycle * period)
            window = values[max(0, end - length) : end]
            if len(window) == length and np.isfinite(window).mean() >= 0.5:
                versions = _versions(window, place, period, vary, seed=cycle)
                examples += versions
                groups += [cycle] * len(versions)

    fitted = [i for i, cycle in enumerate(groups) if cycle > 0]
    held_out = [i for i, cycle in enumerate(groups) if cycle == 0]
    if {examples[i][1] for i in fitted} != {value for _, value in examples} or not fitted:
        raise ValueError(f"The series has too many gaps: most of a window of {length} is missing.")
    return Concept(
        [examples[i] for i in fitted],
        domain="circle" if vary is None else ("circle", "line"),
        period=period if vary is None else (period, None),
        groups=[groups[i] for i in fitted],
        held_out=[examples[i] for i in held_out],
        name=f"season of {period:.4g} samples" + (f" × {vary}" if vary else ""),
        axes=("peak",) if vary is None else ("peak", vary),
        about={"own_windows": True, "period": period, "length": length},
    )


def _period(series: pd.Series, given: Duration | None) -> float:
    """The user's period in samples, or else the calendar's, or else the spectrum's."""
    if given is not None:
        period = round(in_samples(given, series.index), 9)
        if period < 3:
            raise ValueError(f"A period must span at least 3 samples, and this spans {period:g}.")
        return period
    values = series.to_numpy()
    season = clearest_season(values, calendar_periods(series.index))
    season = season or clearest_season(values, likely_periods(values))
    if season is None or season.period < 3:
        raise ValueError("The series shows no clear season that repeats 3 times. Give its period.")
    return season.period


def _length_and_cycles(samples: int, period: float, length: int | None) -> tuple[int, int]:
    """The windows' length, and the number of cycles over which the fitted ones end."""
    shortest = math.ceil(2 * period) if length is None else length
    if not isinstance(shortest, int) or shortest < period:
        raise ValueError(f"length must be a whole number, of one period or more, not {length!r}.")
    needed = shortest + math.ceil(2 * period)
    if samples < needed:
        raise ValueError(
            f"Windows of {shortest} samples at a period of {period:.4g} need a series of {needed} "
            f"samples, and this has {samples}. ms.signals.factors.phase needs no data of yours."
        )
    if length is None:
        # A third of the series goes to sliding the window, and the rest to its length.
        cycles = int(np.clip(samples / period / 3, 2, _MOST_CYCLES + 1))
        longest = max(_USUAL_LENGTH, math.ceil(3 * period))
        length = min(samples - math.ceil(cycles * period), longest)
    return length, min(int((samples - length) / period) - 1, _MOST_CYCLES)


def _versions(
    window: np.ndarray, place: float, period: float, vary: Varied | None, seed: int
) -> list[tuple[torch.Tensor, float | tuple[float, float]]]:
    """A window as labelled examples: itself, or one for each amount of what is varied."""
    if vary is None:
        return [(torch.tensor(window).float(), place)]
    versions: list[tuple[torch.Tensor, float | tuple[float, float]]] = []
    for amount in _AMOUNTS[vary]:
        change = Change(**{vary: amount * unit_of(vary, window, period)})
        edited = change.applied_to(window, period, seed=seed)
        versions.append((torch.tensor(edited).float(), (place, amount)))
    return versions
