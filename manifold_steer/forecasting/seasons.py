"""The season of a series, by least squares. No model is involved.

Time is counted in samples, from 0 at the series' first.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline
from scipy.optimize import minimize_scalar

_MOST_HARMONICS = 24
# A season that explains less of what the trend leaves is not taken for a series' period.
CLEAR_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Season:
    """A shape that repeats, as a sum of harmonics.

    Attributes:
        period: in samples.
        harmonics: a complex amplitude for each multiple of the season's frequency.
        share: how much it explains of what the series' trend leaves, at most 1.
    """

    period: float
    harmonics: np.ndarray
    share: float = math.nan

    @classmethod
    def fit(cls, values: np.ndarray, period: float) -> "Season":
        """The season of `values` `[time]`, beside a slowly bending trend. NaN marks a gap."""
        time = np.flatnonzero(np.isfinite(values))
        observed = values[time] - values[time].mean()
        # Under two cycles, a detailed shape cannot be told from the trend.
        most = _MOST_HARMONICS if len(time) >= 2 * period else 3
        count = max(1, min(int(period / 2), most))
        waves = _waves(time, period, count)
        trend = _trend_terms(time, knot_spacing=2 * period)

        _, noise_without = _least_squares(trend, observed)
        weights, noise = _least_squares(np.hstack([waves.real, -waves.imag, trend]), observed)
        harmonics = weights[:count] + 1j * weights[count : 2 * count]
        # What a perfectly straight series leaves is rounding, in which no season should be seen.
        has_remainder = noise_without > 1e-12 * observed.var()
        return cls(period, harmonics, 1 - noise / noise_without if has_remainder else 0.0)

    def at(self, time: np.ndarray) -> np.ndarray:
        """The season's values at any times."""
        return (_waves(time, self.period, len(self.harmonics)) @ self.harmonics).real

    @property
    def amplitude(self) -> float:
        """That of a sine with the same variance."""
        return float(np.linalg.norm(self.harmonics))

    def delay_from(self, other: "Season") -> float:
        """How many samples later than the other this season comes, within half a period."""
        delays = np.linspace(-self.period / 2, self.period / 2, 2401)
        correlation = Season(self.period, self.harmonics * other.harmonics.conj()).at(delays)
        return float(delays[correlation.argmax()])


def clearest_season(values: np.ndarray, periods: list[float]) -> Season | None:
    """The season at the shortest of these periods that does about as well as any, if it is clear.

    A multiple of the true period explains just as much, which is why the shortest is taken.
    """
    seasons = [
        Season.fit(values, period) for period in sorted(periods) if 2 < period <= len(values) / 3
    ]
    best = max((season.share for season in seasons), default=0)
    if best < CLEAR_SHARE:
        return None
    return next(season for season in seasons if season.share > best - 0.03)


def rival_period(values: np.ndarray, period: float) -> float | None:
    """The series' own period, if that is clearly not the given one."""
    share = Season.fit(values, period).share
    if share > 0.9:  # no other period could do much better, so the search is spared
        return None
    likely = likely_periods(values)
    if share >= CLEAR_SHARE / 2:
        # The series has some season at this period. One that is far away would be a second
        # season, but a near one would be this same season, seen out of step.
        likely = [other for other in likely if abs(other / period - 1) < 0.25]
    rival = clearest_season(values, likely)
    if rival is None or rival.share - share < 0.25:
        return None
    return rival.period


def likely_periods(values: np.ndarray) -> list[float]:
    """The periods at which the spectrum peaks, and their multiples, since a peak may be a harmonic.

    A wandering level hides a season in the spectrum of the values, and noise hides it in that of
    their differences. So both are searched.
    """
    time = np.flatnonzero(np.isfinite(values))
    if len(time) < 9:
        return []
    filled = np.interp(np.arange(time[0], time[-1] + 1), time, values[time])
    periods = set()
    for signal in (filled, np.diff(filled)):
        peak = _spectral_peak(signal)
        for period in peak * np.arange(1, 7):
            # A whole number is preferred if the whole series could hardly tell it apart.
            drift_in_cycles = abs(period - round(period)) * len(signal) / period / peak
            periods.add(float(round(period) if drift_in_cycles < 0.1 else period))
    return sorted(periods)


def _spectral_peak(signal: np.ndarray) -> float:
    """The period of the strongest sine that repeats at least three times."""
    time = np.arange(len(signal))
    detrended = signal - np.polynomial.Polynomial.fit(time, signal, deg=2)(time)
    tapered = detrended * np.hanning(len(signal))
    frequencies = np.fft.rfftfreq(4 * len(signal))
    power = np.abs(np.fft.rfft(tapered, 4 * len(signal)))
    coarse = frequencies[np.where(frequencies >= 3 / len(signal), power, -1).argmax()]

    def weakness(frequency: float) -> float:
        return -abs(tapered @ np.exp(1j * math.tau * frequency * time))

    bounds = (coarse - frequencies[1], coarse + frequencies[1])
    return 1 / minimize_scalar(weakness, bounds=bounds, options={"xatol": 1e-9}).x


def _waves(time: np.ndarray, period: float, count: int) -> np.ndarray:
    """The first harmonics as complex columns `[time, harmonic]`."""
    return np.exp(1j * math.tau * np.outer(time, np.arange(1, count + 1)) / period)


def _trend_terms(time: np.ndarray, knot_spacing: float) -> np.ndarray:
    """Columns `[time, term]` that span the lines which may bend at evenly spaced knots."""
    first, last = time[0], time[-1] + 1
    pieces = int(np.clip((last - first) / knot_spacing, 1, 64))
    knots = np.concatenate([[first], np.linspace(first, last, pieces + 1), [last]])
    return BSpline.design_matrix(time, knots, k=1).toarray()


def _least_squares(terms: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """The terms' weights, and the variance that is left for each remaining degree of freedom."""
    weights, _, rank, _ = np.linalg.lstsq(terms, values, rcond=1e-6)
    squared_error = np.square(values - terms @ weights).sum()
    return weights, float(squared_error / max(1, len(values) - rank))
