"""Series from files and pandas objects, as people really save them."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from manifold_steer.signals.series import as_series, next_dates, read_series


@pytest.fixture
def write(tmp_path):
    def write_file(content):
        path = tmp_path / "series.csv"
        path.write_bytes(content.encode())
        return path

    return write_file


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("t,load\n0,1.5\n1,\n2,-3\n", {}),
        ("\ufeffA title\r\n\r\nt; Load\r\n0;1,5\r\n1;NA\r\n;\r\n2;-3\r\n", {"decimal": ","}),
        ("t;load\n0;1,5\n1;\n2;−3\n", {}),
        ("load\n1.5\n\n-3\n\n", {}),
        ("day,load\n2024-01-05,-3\n2024-01-03,1.5\n2024-01-04,nan\n", {}),
        ("year,load\n2024,-3\n2023,\n2022,1.5\n", {}),
        ("date,load\n45294,-3\n45293,\n45292,1.5\n", {}),
        ("date,load\nJan 30,1.5\nJan 31,\nFeb 01,-3\n", {}),
        ("saved,day,load\n2025-01,2024-01-05,-3\n2025-01,2024-01-04,\n2025-01,2024-01-03,1.5", {}),
        ("quarter,load\n2024-Q3,-3\n2024-Q2,\n2024-Q1,1.5\n", {}),
        ("step,load\n20,-3\n10,\n0,1.5\n", {}),
        ("t,load\n0,$1.50\n1,\n2,-$3.00\n", {}),
        ("date,load\n03/01/2024,-3\n02/01/2024,\n01/01/2024,1.5\n", {"dayfirst": True}),
        ("date,load\n2024-01-01,1.5\n2024-01-01,\n2024-01-09,-3\n", {"date": False}),
        (
            "sent,due,load\n2024-01-01,2024-03,-3\n2024-01-02,2024-02,\n2024-01-03,2024-01,1.5\n",
            {"date": "due"},
        ),
    ],
)
def test_a_csv_column_is_read_with_its_gaps(write, content, options):
    for column in ("load", None):
        series = read_series(write(content), column, **options)
        np.testing.assert_array_equal(series, [1.5, np.nan, -3])


@pytest.mark.parametrize(
    ("frequency", "spelling"),
    [
        ("60min", "%Y-%m-%d %H:%M:%S"),
        ("60min", "%m/%d/%Y %H:%M"),
        ("60min", "%m/%d/%y %I:%M %p"),
        ("60min", "%Y-%m-%d,%H:%M"),
        ("15min", "%d/%m/%Y %H:%M"),
        ("D", "%d.%m.%Y"),
        ("D", "%d-%b-%y"),
        ("D", '"%B %d, %Y"'),
        ("D", "%Y%m%d"),
        ("B", "%Y-%m-%d"),
        ("W-MON", "%G-W%V"),
        ("28D", "%Y-%m-%d"),
        ("MS", "%Y-%m"),
        ("MS", "%b-%y"),
        ("MS", "%m/%d/%Y"),
        ("MS", "%d/%m/%Y"),
        ("MS", "%YM%m"),
        (pd.offsets.MonthEnd(), "%Y-%m-%d"),
        (pd.offsets.BMonthEnd(), "%Y-%m-%d"),
        (pd.DateOffset(months=1), "%Y-%m-%d"),
        ("QS", "%Y-%m-%d"),
        ("YS", "%Y"),
    ],
)
def test_rows_are_placed_by_date_when_newest_first_and_with_some_missing(
    write, frequency, spelling
):
    dates = pd.date_range("2024-01-15", periods=43, freq=frequency)
    kept = [i for i in range(40) if i not in (7, 20, 21, 22)]
    header = ",date,time,load" if ",%H" in spelling else ",date,load"
    rows = [f"{i},{dates[i].strftime(spelling)},{i}" for i in reversed(kept)]

    series = as_series(write("\n".join([header, *rows])), "load")

    np.testing.assert_array_equal(series, [i if i in kept else np.nan for i in range(40)])
    assert list(series.index) == list(dates[:40])
    assert list(next_dates(series, 3)) == list(dates[40:])


def test_pandas_objects_give_what_the_file_gives(write):
    dates = pd.date_range("2024-01-01", periods=30, freq="MS", name="month")
    shuffled = pd.Series(np.arange(30.0), dates, name="load").drop(dates[4:9]).iloc[::-1]
    expected = as_series(write(shuffled.to_csv()))
    assert expected.isna().sum() == 5
    for source in (
        shuffled,
        shuffled.to_frame(),
        shuffled.reset_index(),
        shuffled.to_period("M"),
        shuffled.set_axis(shuffled.index.strftime("%Y-%m-%d")),
        shuffled.set_axis(shuffled.index.date),
        shuffled.reset_index().assign(year=shuffled.index.year, month=shuffled.index.month),
    ):
        pd.testing.assert_series_equal(as_series(source), expected, check_index_type=False)


def test_arrays_and_row_numbers_are_taken_in_order():
    filtered = pd.Series([3.0, 1.0, 2.0], index=[9, 2, 4])
    for source in ([3, 1, 2], np.array([3, 1, 2]), torch.tensor([3.0, 1, 2]), filtered):
        series = as_series(source)
        assert series.tolist() == [3, 1, 2]
        assert list(next_dates(series, 2)) == [3, 4]
    np.testing.assert_array_equal(as_series([998, None, 1.002]), [998, np.nan, 1.002])
    with pytest.raises(ValueError, match="looks like a date"):
        as_series(pd.Series([3, 2, 1], index=[2022, 2021, 2020]))
    with pytest.raises(ValueError, match=r"shape \[time\]"):
        as_series(np.zeros((2, 3)))


def test_a_read_series_is_a_tensor_that_keeps_its_dates(write):
    series = read_series(write("month,y\n2024-01,1\n2024-02,2\n2024-03,3\n2024-05,5\n"), "y")
    assert type(series * 2) is torch.Tensor
    assert torch.stack([series, series]).shape == (2, 5)
    for same in (series, series[-3:], copy.deepcopy(series), pickle.loads(pickle.dumps(series))):
        assert next_dates(as_series(same), 1)[0] == pd.Timestamp("2024-06-01")


def test_months_keep_their_places_across_a_gap_of_years(write):
    months = [*range(24), *range(84, 108)]
    rows = [f"{2000 + m // 12}-{m % 12 + 1:02},{m}" for m in months]
    series = read_series(write("\n".join(["month,y", *rows])), "y")
    assert series.isfinite().nonzero()[:, 0].tolist() == months


@pytest.mark.parametrize("first_year", [2008, 2013])
def test_fiscal_years_are_years(write, first_year):
    years = range(first_year, first_year + 4)
    rows = [f"{year}-{(year + 1) % 100:02},{year}" for year in years]
    assert read_series(write("\n".join(["season,y", *rows])), "y").tolist() == list(years)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago"])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M%z"])
def test_the_hour_that_daylight_saving_repeats_is_two_samples(write, zone, spelling):
    dates = pd.date_range("2024-10-26", periods=240, freq="60min", tz=zone)
    rows = [f"{date.strftime(spelling)},{i}" for i, date in enumerate(dates)]
    for ordered in (rows, rows[::-1]):
        series = as_series(write("\n".join(["date,y", *ordered])))
        assert series.tolist() == list(range(240))
        assert series.index[-1].hour == dates[-1].hour


@pytest.mark.parametrize(
    ("content", "options", "numbers"),
    [
        ("t;y\n0;998\n1;1.250\n", {"decimal": ","}, [998, 1250]),
        ("t;y\n0;998\n1;1.250\n", {"decimal": "."}, [998, 1.25]),
        ("t;y\n0;998,5\n1;1.250\n", {}, [998.5, 1250]),
        ('t,y\n0,998.5\n1,"1,250"\n', {}, [998.5, 1250]),
        ("t,y\n0,1.125\n1,1.250\n", {}, [1.125, 1.25]),
    ],
)
def test_a_column_or_an_option_settles_the_decimal_mark(write, content, options, numbers):
    assert read_series(write(content), "y", **options).tolist() == numbers


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("t,x\n0,1\n", "no header names the column 'load'"),
        ("t;load\n0;1,234\n", "line 2 has '1,234'.*decimal"),
        ("t;load\n0;998\n1;1.002\n", "line 3 has '1.002'.*thousands"),
        ("t,load\n0,998\n1,1.002\n", "line 3 has '1.002'.*thousands"),
        ("t,load\n0,1,5\n", "line 2 has more cells"),
        ("t,load\n0,1\n1,high\n", "line 3 has 'high'"),
        ("t,load\n0,0.5\n1,50%\n", "line 3 has '50%'"),
        ("t,load\ns,-\n0,1\n", "line 2 has '-'"),
        ("t,load\n0,\n", "no numbers"),
        ('t,load,note\n0,1,"open\n1,2,\n2,3,\n', "not valid CSV"),
        ("t,load\n2024-01-01,1\n2024-01-01,2\n", "line 3 repeats"),
        ("t,load\n2024-01-01,1\n2024-01-02,2\nTotal,3\n", "'Total' in line 4"),
        ("name,load\nJan,1\nFeb,2\nTotal:,3\n", "'Total:' in line 4"),
        ("t,load\n2024-01-01,1\n2024-01-02,2\n,3\n", "line 4 is not a date"),
        ("t,load\n01/01/2024,1\n02/01/2024,2\n", "'02/01/2024'.*day could be the month"),
        ("t,load\n12/01/2024,1\n13/01/2024,2\n14/01/2024,2\n01/15/2024,2\n", "line 5"),
        ("Tag,load\n3. März 2020,1\n2. März 2020,2\n", "looks like a date"),
        ("year,week,load\n2021,1,1\n2020,53,2\n2020,52,2\n", "looks like a date"),
        ("t,load\n0,1\n1,1\n2,1\n2.5,1\n3.5,1\n", "line 5 is off the other rows' spacing"),
    ],
)
def test_a_doubtful_csv_is_refused(write, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_series(write(content), "load")
