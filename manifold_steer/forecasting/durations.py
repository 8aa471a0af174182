"""Lengths of time in the user's words, as numbers of samples."""

import math
import re
from datetime import timedelta
from numbers import Real

import pandas as pd

Duration = float | str | timedelta
"""A number of samples, or for a dated series a time such as "2 months"."""

_YEAR = pd.Timedelta(days=365.25)
_UNITS = {
    "second": pd.Timedelta(seconds=1),
    "minute": pd.Timedelta(minutes=1),
    "hour": pd.Timedelta(hours=1),
    "day": pd.Timedelta(days=1),
    "week": pd.Timedelta(weeks=1),
    "month": _YEAR / 12,
    "quarter": _YEAR / 4,
    "year": _YEAR,
}
_AMOUNT_AND_UNIT = re.compile(rf"([-+]?\d*\.?\d+)\s*({'|'.join(_UNITS)})s?")


def in_samples(duration: Duration, index: pd.Index) -> float:
    """How many samples of a series with this index the duration spans."""
    if isinstance(duration, Real):
        if not math.isfinite(duration):
            raise ValueError(f"A length of time must be finite, not {duration}.")
        return float(duration)

    if isinstance(duration, timedelta):
        amount, unit = duration / _UNITS["second"], "second"
    elif match := _AMOUNT_AND_UNIT.fullmatch(str(duration).strip().lower()):
        amount, unit = float(match[1]), match[2]
    else:
        raise ValueError(
            f'{duration!r} is not a length of time. Give a number of samples, or words such as "2 '
            f'months". The units are {", ".join(_UNITS)}.'
        )
    if not isinstance(index, pd.DatetimeIndex):
        raise ValueError(f"The series has no dates, so give {duration!r} as a number of samples.")
    if unit == "day" and isinstance(index.freq, pd.offsets.BusinessDay):
        return amount / index.freq.n
    return amount * (_UNITS[unit] / _spacing(index))


def calendar_periods(index: pd.Index) -> list[float]:
    """The samples in an hour, a day, a week and a year. There are none without dates."""
    if not isinstance(index, pd.DatetimeIndex):
        return []
    return [round(in_samples(f"1 {unit}", index), 9) for unit in ("hour", "day", "week", "year")]


def _spacing(index: pd.DatetimeIndex) -> pd.Timedelta:
    """The time from one sample to the next, in the long run."""
    # Months differ in length, and weekends hold no working days. But 240 steps of either span a
    # whole number of leap cycles or weeks. The clock on the wall ignores daylight saving.
    start = pd.Timestamp("1970-01-01")
    dates = pd.date_range(start, periods=241, freq=index.freq)
    spacing = (dates[-1] - dates[0]) / 240
    months = spacing / _UNITS["month"]
    if round(months) and math.isclose(months, round(months), rel_tol=1e-3):
        return round(months) * _UNITS["month"]
    return spacing
