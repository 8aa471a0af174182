"""Placing timed rows on an evenly spaced axis, so that a missing row becomes a gap."""

import numpy as np
import pandas as pd

from manifold_steer import limits
from manifold_steer.signals.dates import refuse_first

_JITTER = 0.12  # how far from its place a row may be timed, in steps
_DAY = pd.Timedelta(days=1)
_ZONES_WITH_DAYLIGHT_SAVING = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Helsinki",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
)


def place_evenly(values: pd.Series, times: pd.Series) -> pd.Series:
    """The values, oldest first, with NaN at each step that has no row.

    Both arguments are indexed by the words that name each row. `times` holds dates or numbers.
    """
    dated = pd.api.types.is_datetime64_any_dtype(times)
    if times.iloc[0] > times.iloc[-1]:
        times = times.iloc[::-1]
    if dated and not times.is_unique:
        times = _without_clock_changes(times)
    refuse_first(
        times.duplicated().sort_index(key=values.index.get_indexer),
        times,
        "repeats another row's date. If the rows hold several series, keep one.",
    )
    times = times.sort_values()
    slots, frequency = _date_slots(times) if dated else (_slots(times)[0], None)

    length = limits.count("the steps between its dates", slots[-1] + 1, 1, limits.EXAMPLES)
    placed = np.full(length, np.nan)
    placed[slots] = values[times.index].to_numpy()
    if frequency is None:
        return pd.Series(placed)
    end = frequency.rollback(times.iloc[-1])
    return pd.Series(placed, index=pd.date_range(end=end, periods=length, freq=frequency))


def _without_clock_changes(times: pd.Series) -> pd.Series:
    """Local clock times repeat an hour when daylight saving ends. Put them all on the last clock.

    The times come back unchanged if no zone's rules explain the repeats.
    """
    if times.dt.tz is not None:
        return times
    for zone in _ZONES_WITH_DAYLIGHT_SAVING:
        try:
            instants = times.dt.tz_localize(zone, ambiguous="infer")
        except Exception:  # The error's class depends on the version of pandas.
            continue
        if instants.is_unique:
            return times.iloc[-1] - (instants.iloc[-1] - instants)
    return times


def _date_slots(times: pd.Series) -> tuple[np.ndarray, pd.DateOffset]:
    """The step at which each of the sorted dates lies, and the step itself."""
    clock = times.dt.tz_localize(None)
    usual_gap = clock.diff().quantile(0.5, interpolation="lower")
    if usual_gap >= 26 * _DAY and _is_by_month(clock):
        slots, months = _slots(12 * clock.dt.year + clock.dt.month, shown=times)
        return slots, _month_offset(clock, int(months))

    if usual_gap >= (1 - _JITTER) * _DAY:
        days = ((clock - clock.iloc[0]) / _DAY).round()
        spans_weekend = clock.iloc[0].day_of_week + days.iloc[-1] >= 7
        if usual_gap < 2 * _DAY and spans_weekend and (clock.dt.day_of_week < 5).all():
            dates = clock.to_numpy().astype("datetime64[D]")
            weekdays = pd.Series(np.busday_count(dates[0], dates), index=times.index)
            return _slots(weekdays, shown=times)[0], pd.offsets.BDay()
        # Days are counted on the local clock, where daylight saving does not shorten any.
        slots, step = _slots((clock - clock.iloc[0]) / _DAY, shown=times)
        if abs(step - round(step)) < _JITTER:
            return slots, pd.offsets.Day(round(step))

    slots, seconds = _slots((times - times.iloc[0]).dt.total_seconds(), shown=times)
    # Rounding drops the jitter of a logger's clock.
    step = pd.Timedelta(seconds=seconds).round("s" if seconds > 100 else "us")
    return slots, pd.tseries.frequencies.to_offset(step)


def _is_by_month(clock: pd.Series) -> bool:
    """Whether dates that are about a month or more apart follow the calendar's months."""
    if clock.dt.day.nunique() == 1 or clock.dt.is_month_end.all():
        return True
    every_few_weeks = clock.dt.day_of_week.nunique() == 1
    return not every_few_weeks and clock.dt.day.max() - clock.dt.day.min() <= 7


def _month_offset(clock: pd.Series, months: int) -> pd.DateOffset:
    if clock.dt.is_month_start.all():
        return pd.offsets.MonthBegin(months)
    if clock.dt.is_month_end.all():
        return pd.offsets.MonthEnd(months)
    for offset in (pd.offsets.BMonthEnd(months), pd.offsets.BMonthBegin(months)):
        if all(offset.is_on_offset(date) for date in clock):
            return offset
    if clock.dt.day.max() > 28:  # Not every month has such a day.
        return pd.offsets.MonthEnd(months)
    return pd.DateOffset(months=months)


def _slots(times: pd.Series, shown: pd.Series | None = None) -> tuple[np.ndarray, float]:
    """The step at which each of the sorted numbers lies, and the size of a step."""
    gaps = times.diff().iloc[1:]
    step = gaps.quantile(0.5, interpolation="lower")
    steps = gaps / (step or 1)
    off_grid = ((steps - steps.round()).abs() > _JITTER) | (steps.round() < 1)
    refuse_first(
        off_grid,
        times if shown is None else shown,
        "is off the other rows' spacing. Resample the series, or pass date=False to take the "
        "rows in order.",
    )
    return np.concatenate([[0], steps.round().cumsum()]).astype(int), float(step)
