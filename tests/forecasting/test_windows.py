"""`Concept.from_series`, and the seasons and lengths of time that it rests on."""

import math
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import manifold_steer as ms
from manifold_steer.forecasting.changes import Change
from manifold_steer.forecasting.durations import in_samples
from manifold_steer.forecasting.seasons import Season


def seasonal(length, period, noise=0.1, delay=0.0):
    """A lopsided season on a trend."""
    angles = math.tau * (np.arange(length) - delay) / period
    season = np.cos(angles) + 0.4 * np.cos(2 * angles)
    return season + 0.01 * np.arange(length) + np.random.default_rng(0).normal(0, noise, length)


def dated(values, frequency):
    return pd.Series(values, pd.date_range("2001-01-01", periods=len(values), freq=frequency))


def test_a_season_is_recovered_under_a_trend_and_gaps():
    values, later = seasonal(100, 12, noise=0), seasonal(100, 12, noise=0, delay=2.5)
    values[20:31] = np.nan
    season = Season.fit(values, 12)
    assert season.harmonics == pytest.approx([1, 0.4, 0, 0, 0, 0], abs=1e-6)
    assert Season.fit(later, 12).delay_from(season) == pytest.approx(2.5, abs=0.01)
    edited = Change(later=2.5).applied_to(values, 12)
    np.testing.assert_allclose(edited, np.where(np.isnan(values), np.nan, later), atol=1e-6)


@pytest.mark.parametrize(
    ("duration", "frequency", "samples"),
    [
        ("2 months", "MS", 2),
        ("1 year", "ME", 12),
        ("-6 Months", "QS", -2),
        ("1 year", "W", 365.25 / 7),
        ("2 days", "B", 2),
        ("1 week", "B", 5),
        (timedelta(minutes=90), "h", 1.5),
        (np.float32(3), "D", 3),
    ],
)
def test_a_length_of_time_is_counted_in_samples(duration, frequency, samples):
    assert in_samples(duration, dated([0] * 9, frequency).index) == pytest.approx(samples)


@pytest.mark.parametrize(
    ("series", "period"),
    [
        (seasonal(300, 23), 23),
        (seasonal(600, 23.5), 23.5),
        (dated(seasonal(600, 365.25 / 7), "W"), 365.25 / 7),
        (dated(seasonal(900, 24), "h"), 24),
        (dated(seasonal(300, 10), "D"), 10),
        (dated(seasonal(40, 4), "QS"), 4),
    ],
)
def test_the_period_is_found(series, period):
    assert ms.Concept.from_series(series).domain.periods[0] == pytest.approx(period, rel=1e-3)


def test_a_windows_coordinate_is_the_steps_to_its_next_peak():
    values = seasonal(203, 12, noise=0.01)
    concept = ms.Concept.from_series(values)
    length = concept.about["length"]
    ends = {"fitted": [], "held out": []}
    for side, examples in zip(ends, (concept.examples, concept.held_out), strict=True):
        for window, place in examples:
            end = length + int(np.abs(values - float(window[0])).argmin())
            np.testing.assert_allclose(window, values[end - length : end], atol=1e-6)
            assert (end + place) % 12 == 0
            ends[side].append(end)
    assert sorted(ends["held out"]) == list(range(192, 204))
    assert max(ends["fitted"]) == 191


@pytest.mark.parametrize(
    ("series", "options", "cause"),
    [
        (np.random.default_rng(0).normal(size=300).cumsum(), {}, "no clear season"),
        (seasonal(40, 12), {"period": 12}, "need a series of 48 samples"),
        (seasonal(200, 12), {"period": 2}, "at least 3 samples"),
        (seasonal(200, 12), {"period": "1 year"}, "no dates"),
        (seasonal(200, 12), {"length": 5}, "one period or more"),
        (seasonal(200, 12), {"vary": "strength"}, "without it"),
        (np.where(np.arange(200) % 5 < 2, seasonal(200, 12), np.nan), {"period": 12}, "gaps"),
    ],
)
def test_what_has_no_usable_season_is_refused(series, options, cause):
    with pytest.raises(ValueError, match=cause):
        ms.Concept.from_series(series, **options)
