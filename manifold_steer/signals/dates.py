"""Finding the time of each row of a table, however its dates are written.

Here a table's index holds the words that name each row in a message, such as "line 7".
"""

import re
from collections.abc import Hashable, Sequence

import pandas as pd

from manifold_steer.concepts.calendars import MONTHS

_YEAR = r"(?<![\d.])((?:1[7-9]|2[01])\d\d)(?!\d)"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?:\s*[AaPp][Mm])?"
_DAY_AND_MONTH = r"^(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d{2})\b"  # 31/01/2024, or 01/31/24
_UTC_OFFSET = r"(?<=:\d\d)(\.\d+)?\s*(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_MONTH_NAME = "(?:{})".format("|".join(f"{month}|{month[:3]}" for month in (*MONTHS, "Sept")))
_DATE_LIKE = re.compile(
    rf"""
    {_DAY_AND_MONTH}
    | ^\d{{4}}[-/]\d\d?(?!\d) | ^\d{{4}}\.\d\d?\.\d | ^\d\d?/\d{{4}}$ | ^\d{{8}}T\d
    | ^\d{{4}}[-\ ]?[QMW]\d | ^Q[1-4][-\ /]?\d{{4}}$ | ^\d{{4}}[-\ ][a-z]{{3}}
    | \b{_MONTH_NAME}\W+(?:\d\d?\w*\W+)?\d\d
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TIME_NAMES = {"t", "ds", "date", "datetime", "time", "timestamp", "step", "period"}
_CALENDAR_PARTS = ("year", "month", "day", "hour", "minute", "second")


def row_times(
    table: pd.DataFrame, columns: Sequence[Hashable], dayfirst: bool | None
) -> pd.Series | None:
    """Each row's date, or its number on a time axis. None if the table says nothing of time.

    Args:
        table: all the columns but that of the values.
        columns: those that give the time. If there are none, they are looked for.
        dayfirst: whether 01/02/2024 is in February. By default the other rows must show it.
    """
    if columns:
        table = table[list(columns)]
    table = table.loc[:, ~table.columns.duplicated()]
    for name in table:
        if pd.api.types.is_datetime64_any_dtype(table[name]):
            return _with_time_of_day(_all_dated(table[name], table[name]), table)
        if isinstance(table[name].dtype, pd.PeriodDtype):
            return _all_dated(table[name].dt.to_timestamp(), table[name])
        if pd.api.types.is_timedelta64_dtype(table[name]) and len(table.columns) == 1:
            return _all_dated(table[name].dt.total_seconds(), table[name])

    texts = table.astype(object).fillna("").astype(str)
    if dated := [name for name in texts if _holds_dates(texts[name])]:
        # A column such as the date of the export tells fewer rows apart.
        name = max(dated, key=lambda name: texts[name].nunique())
        return _with_time_of_day(_parse_dates(texts[name], dayfirst), texts)
    if (dates := _from_calendar_parts(texts)) is not None:
        return dates
    for name in texts:
        named_as_time = bool(columns) or is_time_name(name)
        if named_as_time and (times := _from_numbers(texts[name], texts)) is not None:
            return times
    if columns:
        raise ValueError(f"{columns[0]!r} holds no dates. It starts: {texts.iloc[0, 0]!r}.")
    for name in texts:
        _refuse_unread_dates(texts[name])
    return None


def _refuse_unread_dates(texts: pd.Series) -> None:
    """Dates in a form that is not known here must not let the rows be read backwards."""
    if not _mostly(texts, _YEAR):
        return
    years = pd.to_numeric(texts.str.extract(_YEAR)[0]).dropna()
    runs_forwards = years.is_monotonic_increasing and years.nunique() > 1
    runs_backwards = years.is_monotonic_decreasing and years.nunique() > 1
    could_be_measurements = pd.to_numeric(texts, errors="coerce").notna().any()
    if runs_backwards or not (runs_forwards or could_be_measurements or texts.nunique() == 1):
        raise ValueError(
            f"{texts.iloc[0]!r} in {texts.index[0]} looks like a date, but not in a known form. "
            "Write dates as 2024-01-31, or pass date=False to take the rows in order."
        )


def refuse_first(faulty: pd.Series, shown: pd.Series, problem: str) -> None:
    """Raise for the first row where `faulty` is true, if there is one."""
    if faulty.any():
        row = faulty.idxmax()
        raise ValueError(f"{str(shown[row])!r} in {row} {problem}")


def plain_name(name: Hashable) -> str:
    """A column's name without the case and spaces that do not matter."""
    return str(name).strip().casefold()


def is_time_name(name: Hashable) -> bool:
    """Whether a column of numbers with this name is a time and not a measurement."""
    return plain_name(name) in {*_TIME_NAMES, *_CALENDAR_PARTS, "week", "quarter"}


def _mostly(texts: pd.Series, pattern: re.Pattern[str] | str) -> bool:
    filled = [text for text in texts.iloc[:200] if text]
    return 2 * sum(bool(re.search(pattern, text)) for text in filled) > len(filled)


def _holds_dates(texts: pd.Series) -> bool:
    if _mostly(texts, r"^[A-Za-z]+\W+\d\d?$"):
        # Jan 24 is a month if Feb 24 follows. If Jan 25 does, it is a day that has no year.
        months = texts.str[:3]
        if (months == months.shift()).any():
            return False
    return _mostly(texts, _DATE_LIKE)


def _all_dated(dates: pd.Series, shown: pd.Series) -> pd.Series:
    refuse_first(dates.isna(), shown, "is not a date, as the other rows' are. Fix or remove it.")
    return dates


def _parse_dates(texts: pd.Series, dayfirst: bool | None) -> pd.Series:
    if _is_fiscal_years(texts):
        return pd.to_datetime(texts.str[:4], format="%Y")
    if _mostly(texts, r"^[A-Za-z]{3}[- ]\d\d$"):  # Spreadsheets show January 2024 as Jan-24.
        dates = pd.to_datetime(texts.str.replace(" ", "-"), format="%b-%y", errors="coerce")
        return _all_dated(dates, texts)
    if _mostly(texts, r"^\d{4}-?W\d\d$"):
        mondays = texts.str.replace("-", "") + "1"
        return _all_dated(pd.to_datetime(mondays, format="%GW%V%u", errors="coerce"), texts)

    standard = texts.str.replace(r"^Q([1-4])[- /]?(\d{4})$", r"\2Q\1", regex=True)
    standard = standard.str.replace(r"^(\d{4})[- ]?Q([1-4])$", _first_month_of_quarter, regex=True)
    standard = standard.str.replace(r"^(\d{4})[- ]?M(\d\d?)$", r"\1-\2", regex=True)
    if dayfirst is None:
        dayfirst = _is_day_first(standard)
    return _all_dated(_to_datetime(standard, dayfirst), texts)


def _first_month_of_quarter(match: re.Match[str]) -> str:
    return f"{match[1]}-{3 * int(match[2]) - 2:02}"


def _is_fiscal_years(texts: pd.Series) -> bool:
    """Whether every row is like 2013-14, which is a year and not a month."""
    if not texts.str.fullmatch(r"\d{4}[-/](?:\d\d|\d{4})").all():
        return False
    first, second = texts.str[:4].astype(int), texts.str[-2:].astype(int)
    return bool(((first + 1) % 100 == second).all())


def _is_day_first(texts: pd.Series) -> bool:
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() > (second > 12).sum())
    if (parts[1] == ".").all() or (first == second).all():  # Nobody writes month.day.year.
        return True
    # Over a year of monthly rows would, read the other way, be twelve days of each January.
    if parts[3].nunique() > 1 and len(parts) > 12 and 1 in (first.nunique(), second.nunique()):
        return first.nunique() == 1
    row = (first != second).idxmax()
    raise ValueError(
        f"in {texts[row]!r} ({row}) the day could be the month. "
        "Pass dayfirst=True or dayfirst=False, or write dates as 2024-01-31."
    )


def _to_datetime(texts: pd.Series, dayfirst: bool) -> pd.Series:
    """NaT where a text is no date."""

    def as_iso(match: re.Match[str]) -> str:
        day, month = (match[1], match[3]) if dayfirst else (match[3], match[1])
        century = "" if len(match[4]) == 4 else "19" if match[4] >= "69" else "20"
        # An impossible month must fail, where a lenient parser would swap it with the day.
        return f"{century}{match[4]}-{month:0>2}-{day:0>2}" if int(month) <= 12 else "no date"

    texts = texts.str.replace(_DAY_AND_MONTH, as_iso, regex=True)
    texts = texts.where(texts.str.contains(r"\d{4}|\d\d?[- ][A-Za-z]+[- ]\d\d"))  # It needs a year.
    local_texts = texts.str.replace(_UTC_OFFSET, r"\1", regex=True)
    local = pd.to_datetime(local_texts, format="mixed", errors="coerce")
    if local_texts.equals(texts) or local.isna().any() or local.dt.normalize().is_unique:
        return local
    # Within a day the offset matters, as it changes with daylight saving time.
    instants = pd.to_datetime(texts, format="mixed", utc=True)
    return instants.dt.tz_convert(pd.Timestamp(texts[instants.idxmax()]).tz or "UTC")


def _with_time_of_day(dates: pd.Series, table: pd.DataFrame) -> pd.Series:
    """Add a column of clock times or hours, where the dates alone do not tell the rows apart."""
    if dates.is_unique or not (dates == dates.dt.normalize()).all():
        return dates
    for name in table:
        texts = table[name].astype(object).fillna("").astype(str)
        if _mostly(texts, f"^{_CLOCK}$"):
            clock = pd.to_datetime("2000-01-01 " + texts, format="mixed", errors="coerce")
            clock = clock.mask(texts.str.fullmatch("24:00(:00)?"), pd.Timestamp("2000-01-02"))
            refuse_first(clock.isna() | (texts == ""), texts, "is not a time of day.")
            return dates + (clock - pd.Timestamp("2000-01-01"))
        if plain_name(name) == "hour":
            hours = pd.to_numeric(texts, errors="coerce")
            refuse_first(hours.isna(), texts, "is not an hour.")
            return dates + pd.to_timedelta(hours, unit="h")
    return dates


def _from_calendar_parts(texts: pd.DataFrame) -> pd.Series | None:
    """Dates from columns named year and month (or quarter), and perhaps day, hour and so on."""
    columns = {plain_name(name): texts[name] for name in texts}
    if "year" not in columns or not columns.keys() & {"month", "quarter"}:
        return None
    parts = pd.DataFrame({"day": 1}, index=texts.index)
    for part in _CALENDAR_PARTS:
        if part in columns:
            parts[part] = pd.to_numeric(columns[part], errors="coerce")
    if "month" in columns:
        by_name = pd.to_datetime(columns["month"].str[:3], format="%b", errors="coerce")
        parts["month"] = parts["month"].fillna(by_name.dt.month)
    else:
        quarters = pd.to_numeric(columns["quarter"].str.lstrip("Qq"), errors="coerce")
        parts["month"] = 3 * quarters - 2
    shown = columns["year"] + " " + columns.get("month", columns.get("quarter"))
    return _all_dated(pd.to_datetime(parts, errors="coerce"), shown)


def _from_numbers(texts: pd.Series, table: pd.DataFrame) -> pd.Series | None:
    """Times from a column of numbers: years, 20240131, spreadsheet or Unix time, or steps."""
    numbers = pd.to_numeric(texts, errors="coerce")
    if numbers.isna().mean() > 0.5:
        return None
    refuse_first(numbers.isna(), texts, "is not a time, as the other rows' are. Fix or remove it.")
    whole = bool((numbers % 1 == 0).all())
    name = plain_name(texts.name)
    for pattern, low, high in (("%Y%m%d", 1700_01_01, 2200_12_31), ("%Y%m", 1700_01, 2200_12)):
        if whole and name != "step" and numbers.between(low, high).all():
            dates = pd.to_datetime(numbers.astype(int).astype(str), format=pattern, errors="coerce")
            if dates.notna().all():
                return _with_time_of_day(dates, table)
    if name in ("date", "datetime", "day", "month") and numbers.between(20_000, 60_000).all():
        days = pd.to_timedelta(numbers, unit="D").dt.round("s")  # as a spreadsheet counts them
        return _with_time_of_day(pd.Timestamp("1899-12-30") + days, table)
    if not numbers.is_unique:  # Hours of the day, for example, come round again.
        return None
    if whole and name in ("year", "date") and numbers.between(1680, 2260).all():
        return pd.to_datetime(numbers.astype(int).astype(str), format="%Y")
    for unit, per_second in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)):
        if name != "step" and (numbers / per_second).between(3e8, 5e9).all():
            return pd.to_datetime(numbers, unit=unit)
    if name in ("week", "quarter") and "year" in map(plain_name, table):
        return None
    in_order = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing
    if name in (*_CALENDAR_PARTS[1:], "week", "quarter") and not in_order:
        return None  # Hours such as 22, 23, 0, 1 have come round once.
    return numbers
