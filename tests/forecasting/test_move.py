"""`move` on Chronos-Bolt tiny: real series, the user's units, and bad input."""

import json
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from statsmodels.datasets import co2, elec_equip, elnino

import manifold_steer as ms
from manifold_steer.signals import factors

BOLT, CHRONOS2 = "amazon/chronos-bolt-tiny", "amazon/chronos-2"
LAYERS = {BOLT: 2, CHRONOS2: 8}
MONTHS_CUT = (0, 7, 17, 34)

pytest.importorskip("chronos")
CO2 = co2.load_pandas().data["co2"].resample("MS").mean()
SERIES = {
    "CO2": CO2.to_numpy(),
    "El Niño": elnino.load_pandas().data.set_index("YEAR").to_numpy().ravel(),
    "equipment": elec_equip.load().data.iloc[:, 0].to_numpy(),
}
wrapped = cache(ms.wrap)


@cache
def fitted(source, model=BOLT, vary=None):
    """The manifold of sines, or of a series before the earliest of its end dates."""
    if source == "sines":
        concept = factors.phase(period=12)
    else:
        concept = ms.Concept.from_series(SERIES[source][: -max(MONTHS_CUT)], vary=vary)
    return ms.fit(wrapped(model), concept, LAYERS[model])


def move(manifold, series, *args, **options):
    return ms.move(wrapped(BOLT), manifold, series, *args, **options)


def cuts(name):
    return [SERIES[name][: len(SERIES[name]) - months] for months in MONTHS_CUT]


def yearly_profile(forecast):
    """The Fourier coefficients of the first two years' mean, less the rise from one to the next."""
    years = forecast[:24].double().numpy().reshape(2, 12)
    rise = (years[1] - years[0]).mean()
    coefficients = np.fft.rfft(years.mean(0) - rise * np.arange(12) / 12)[1:]
    return coefficients * [1, 1, 1, 1, 1, 0.5]  # the last has no mirror image


def delay_and_strength(moved):
    before, after = yearly_profile(moved.before), yearly_profile(moved.after)
    correlation = np.fft.irfft(np.concatenate([[0], after * before.conj()]), 1200)
    return correlation.argmax() / 100, np.linalg.norm(after) / np.linalg.norm(before)


def months_apart(a, b):
    return abs((a - b + 6) % 12 - 6)


# Real series


@cache
def worst_errors(model, name, manifold):
    """Over delays of 1 to 5 months and four end dates."""
    errors = []
    for delay in range(1, 6):
        along = fitted(name if manifold == "own" else "sines", model)
        for moved in ms.move(wrapped(model), along, cuts(name), later=delay).values():
            reached, strength = delay_and_strength(moved)
            level = float((moved.after - moved.before)[:24].mean()) / moved.series.std()
            errors.append([months_apart(reached, delay), abs(strength - 1), abs(level)])
    return dict(zip(BOUNDS, np.max(errors, axis=0), strict=True))


BOUNDS = {"timing": 0.5, "amplitude": 0.25, "level": 0.1}
MISSED = {
    (BOLT, "CO2", "sines", "timing"): "0.67 months: a sine does not move the second harmonic",
    (BOLT, "CO2", "sines", "amplitude"): "it falls by 29%",
    (BOLT, "CO2", "own", "level"): "it moves by 0.14 deviations",
    (BOLT, "El Niño", "own", "level"): "0.12 deviations, as for the edited input",
    (BOLT, "equipment", "sines", "timing"): "its season is a sharp dip, which no sine moves",
    (BOLT, "equipment", "sines", "level"): "it moves by 0.12 deviations",
    (BOLT, "equipment", "own", "amplitude"): "it grows by 43%, and the edited input's by 29%",
    (BOLT, "equipment", "own", "level"): "0.38 deviations, and the edited input's 0.23",
    (CHRONOS2, "CO2", "sines", "timing"): "1.0 months: a sine does not move the second harmonic",
    (CHRONOS2, "CO2", "sines", "amplitude"): "it grows by 66%",
    (CHRONOS2, "El Niño", "own", "timing"): "0.63 months, and the edited input's 0.76",
    (CHRONOS2, "equipment", "sines", "timing"): "its season is a sharp dip, which no sine moves",
    (CHRONOS2, "equipment", "own", "level"): "0.51 deviations, and the edited input's 0.40",
}


@pytest.mark.parametrize("measure", BOUNDS)
@pytest.mark.parametrize("manifold", ["sines", "own"])
@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize("model", [BOLT, pytest.param(CHRONOS2, marks=pytest.mark.slow)])
def test_a_real_season_is_delayed_and_all_else_is_kept(request, model, name, manifold, measure):
    if reason := MISSED.get((model, name, manifold, measure)):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert worst_errors(model, name, manifold)[measure] <= BOUNDS[measure]


@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize("name", SERIES)
def test_a_stronger_season_is_stronger_and_a_weaker_one_weaker(name, rescale):
    weaker, stronger = (
        move(fitted(name), cuts(name), strength=x, rescale=rescale).values() for x in (0.5, 1.5)
    )
    assert all(delay_and_strength(moved)[1] < 0.8 for moved in weaker)
    for moved in stronger:
        delay, strength = delay_and_strength(moved)
        assert strength > (1.25 if rescale else 1.05)
        assert months_apart(delay, 0) < 0.5


@pytest.mark.parametrize("name", SERIES)
def test_a_steeper_trend_lifts_the_forecast_by_about_what_was_asked(name):
    manifold = fitted(name, vary="trend")
    length = manifold.task.about["length"]
    trend = np.nanstd(SERIES[name][-length:]) * 12 / length
    for moved in move(manifold, cuts(name), trend=trend).values():
        expected = trend * (length + 24) / 2 / 12
        assert 0.5 < (moved.after - moved.before)[:24].mean() / expected < 1.5
        assert delay_and_strength(moved)[1] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("name", SERIES)
def test_a_trending_series_moves_along_a_sweeps_slope_even_from_its_edge(name):
    slope = ms.fit(wrapped(BOLT), factors.slope(period=12), 2)
    for moved in move(slope, cuts(name), by=1).values():
        assert (moved.after - moved.before)[:24].mean() > 0.1 * moved.series.std()
    with pytest.raises(ValueError, match="longer than the fitted range, -2 to 2"):
        move(slope, SERIES[name], by=4.5)


def test_more_noise_widens_the_quantiles():
    moved = move(fitted("El Niño", vary="noise"), SERIES["El Niño"], noise=2)
    widths = {name: (x[-1] - x[0]).mean() for name, x in moved.quantiles.items()}
    assert widths["after"] > 1.3 * widths["before"]
    assert moved.effects.spread["after"] == pytest.approx(widths["after"] / widths["before"])


@pytest.mark.parametrize("manifold", ["sines", "CO2"])
@pytest.mark.parametrize("nothing", [{"by": 0}, {"later": "0 months", "strength": 1}])
def test_a_move_by_nothing_leaves_the_co2_forecast_alone(manifold, nothing):
    moved = move(fitted(manifold), CO2, **nothing)
    assert (moved.after - moved.before).abs().max() < 1e-3
    assert not moved.cautions


# Units, dates and lengths


def sine(length, period=12, peak=0):
    """It peaks `peak` steps into its forecast."""
    time = np.arange(-length, 0)
    noise = np.random.default_rng(0).normal(size=length)
    return 900 + 40 * np.cos(math.tau * (time - peak) / period) + 2 * noise


def test_the_same_move_can_be_given_in_time_in_samples_and_in_coordinates():
    in_time = move(fitted("CO2"), CO2, later="2 months")
    for same in ({"later": 2}, {"by": 2}, {"to": float(in_time.located + 2) % 12}):
        torch.testing.assert_close(move(fitted("CO2"), CO2, **same).after, in_time.after)
    by_phase = move(fitted("sines"), CO2, by=-math.tau / 6)
    torch.testing.assert_close(by_phase.after, move(fitted("sines"), CO2, later=2).after)
    assert by_phase.change.later == pytest.approx(2)


def test_the_baseline_is_the_forecast_of_the_edited_series():
    moved = move(fitted("sines"), sine(256), later=3, strength=0.5)
    by_hand = sine(256, peak=3) - 20 * np.cos(math.tau * (np.arange(-256, 0) - 3) / 12)
    expected = move(fitted("sines"), by_hand, by=0).before
    torch.testing.assert_close(moved.edited, expected, atol=1, rtol=0)
    for row in ("after", "edited"):
        assert moved.effects.loc[row, ["later", "strength"]].tolist() == pytest.approx(
            [3, 0.5], abs=0.15
        )


def test_forecasts_are_dated_whichever_way_the_rows_run(tmp_path):
    CO2[::-1].rename_axis("month").to_csv(tmp_path / "co2.csv")
    moved = move(fitted("CO2"), CO2, later="1 quarter")
    table = moved.to_frame()
    assert list(table) == ["forecast", "step", "date", "quantile", "value"]
    top = table.query("forecast == 'after' and quantile == 0.9")
    assert list(top.date) == list(pd.date_range("2002-01-01", periods=64, freq="MS"))
    assert top.value.tolist() == moved.run.quantiles[0, -1, -1].tolist()
    for same in (CO2[::-1], tmp_path / "co2.csv", ms.signals.read_series(tmp_path / "co2.csv")):
        pd.testing.assert_frame_equal(
            move(fitted("CO2"), same, later="3 months").to_frame(), table, atol=1e-3
        )


def test_many_series_of_any_length_move_as_each_does_alone():
    series = {"long": sine(400), "short": sine(70, peak=4), "gaps": sine(256, peak=7)}
    series["gaps"][100:107] = np.nan
    moves = move(fitted("sines"), series, later=2)
    assert list(moves) == list(moves.to_frame().series.unique()) == ["long", "short", "gaps"]
    for name, moved in moves.items():
        delay, strength = delay_and_strength(moved)
        assert months_apart(delay, 2) < 0.25 and strength == pytest.approx(1, abs=0.1)
        alone = move(fitted("sines"), series[name], later=2)
        torch.testing.assert_close(moved.after, alone.after)
    assert not moves.cautions
    drawn = [list(trace.y) for trace in moves.plot().data if trace.name == "steered"]
    assert drawn == [moved.after.tolist() for moved in moves.values()]
    assert moves["long"].dates[0] == 400


def test_a_data_frame_is_a_series_in_each_column_beside_its_dates():
    months = pd.date_range("2000", periods=100, freq="MS")
    table = pd.DataFrame({"month": months, "north": sine(100), "south": sine(100, peak=6)})
    table.loc[:29, "south"] = np.nan
    moves = move(fitted("sines"), table, later="1 month")
    assert {name: len(x.series) for name, x in moves.items()} == {"north": 100, "south": 70}
    assert moves["south"].dates[0] == pd.Timestamp("2008-05-01")
    labelled = table.drop(columns="south").assign(shop="A")
    alone = move(fitted("sines"), labelled, later="1 month")
    torch.testing.assert_close(alone.after, moves["north"].after)


def test_a_saved_manifold_keeps_its_units(tmp_path):
    manifold = fitted("CO2", vary="trend")
    loaded = ms.load(manifold.save(tmp_path / "trend.safetensors"))
    change = {"later": "1 month", "trend": 0.5}
    torch.testing.assert_close(
        move(loaded, CO2, **change).after, move(manifold, CO2, **change).after
    )


def test_a_manifold_of_several_layers_moves_a_short_series():
    manifold = ms.fit(wrapped(BOLT), factors.phase(period=12), [1, 3])
    delay, strength = delay_and_strength(move(manifold, sine(120), later=4))
    assert months_apart(delay, 4) < 0.25 and strength == pytest.approx(1, abs=0.1)


# Refusals and cautions


@pytest.mark.parametrize(("period", "fitted_period"), [(23, 24), (19, 24), (30, 12)])
def test_another_period_is_refused_by_name(period, fitted_period):
    manifold = ms.fit(wrapped(BOLT), factors.phase(period=fitted_period, steps=12), 2)
    with pytest.raises(ValueError, match=f"period of {period} samples, and the manifold one of"):
        move(manifold, sine(256, period), by=1)


@pytest.mark.parametrize(
    ("series", "options", "cause"),
    [
        (sine(256), {}, "either `to`"),
        (sine(256), {"by": 1, "later": 1}, "either `to`"),
        (sine(256), {"by": "2 months"}, "pass later='2 months'"),
        (sine(256), {"by": [1, 2]}, "give one"),
        (sine(256), {"later": "2 months"}, "no dates"),
        (CO2, {"later": "soon"}, "not a length of time"),
        (sine(256), {"later": math.nan}, "finite"),
        (sine(256), {"strength": -1}, "cannot be negative"),
        (sine(256), {"trend": 1}, 'vary="trend"'),
        (sine(9), {"later": 1}, "too short"),
        ([], {"by": 0}, "no series"),
        ({"a": sine(50), "b": [1.0, math.inf]}, {"by": 0}, "Series 'b'.*not a finite number"),
    ],
)
def test_a_bad_request_is_refused(series, options, cause):
    with pytest.raises(ValueError, match=cause):
        move(fitted("sines"), series, **options)


def test_more_trend_than_was_fitted_is_refused_in_the_series_units():
    with pytest.raises(ValueError, match=r"trend=5 is more than was fitted, which is 1\.3"):
        move(fitted("CO2", vary="trend"), CO2, trend=5)


def test_a_move_that_misses_says_so(tmp_path):
    missed = move(fitted("sines"), SERIES["equipment"], later=2)
    assert "2 was asked" in missed.cautions[0]
    assert "2 was asked" in missed.save(tmp_path / "missed.html").read_text("utf-8")
    noise = np.random.default_rng(0).normal(size=256)
    far, seasonless = move(fitted("sines"), noise, 2).cautions
    assert "far from the manifold" in far and "no clear season" in seasonless
    hard = factors.phase(period=19, steps=12)  # a period that Chronos-Bolt forecasts badly
    moved = move(ms.fit(wrapped(BOLT), hard, 2), hard.at(1.0)[0], 2)
    assert "cannot forecast" in moved.cautions[0]


def test_a_constant_series_gives_finite_forecasts_and_a_caution():
    moved = move(fitted("sines"), np.full(256, 5.0), later=1, strength=2)
    assert moved.after.isfinite().all() and "no clear season" in moved.cautions[0]


# Files


def test_the_figure_and_the_files_hold_the_forecasts(tmp_path):
    moved = move(fitted("CO2"), CO2, later=2)
    lines = {trace.name: list(trace.y) for trace in moved.plot().data}
    assert lines["unsteered"] == moved.before.tolist()
    assert lines["steered"] == moved.after.tolist()
    assert lines["edited input"] == moved.edited.tolist()
    rows = json.loads(moved.save(tmp_path / "moved.json").read_text())["table"]
    assert [row["after"] for row in rows] == pytest.approx(moved.after.tolist())
    assert rows[0]["date"] == "2002-01-01"


def test_a_series_name_stays_text_in_a_spreadsheet_and_on_the_page(tmp_path):
    moves = move(fitted("CO2"), {"=1+1": CO2, "<b>x</b>": CO2[:-5]}, later=2)
    table = pd.read_csv(moves.save(tmp_path / "moves.csv"))
    assert list(table.series.unique()) == ["'=1+1", "<b>x</b>"]
    assert table["after_0.5"].tolist() == table["after"].tolist()
    assert "<b>x</b>" not in moves.save(tmp_path / "moves.html").read_text("utf-8")
