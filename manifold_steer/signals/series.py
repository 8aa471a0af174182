"""The user's series, from a file, a pandas object or an array, as evenly spaced samples."""

import math
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from manifold_steer import delimited, numerals
from manifold_steer.numerals import DecimalMark
from manifold_steer.signals.dates import is_time_name, plain_name, refuse_first, row_times
from manifold_steer.signals.spacing import place_evenly

SeriesSource: TypeAlias = (
    str | Path | pd.Series | pd.DataFrame | np.ndarray | Tensor | Sequence[float]
)
DateColumns = str | Sequence[str] | Literal[False] | None

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_UNIT = re.compile(r"\s*[$€£¥%]\s*")


class DatedTensor(Tensor):
    """A series `[time]` that is an ordinary tensor, and also knows its `dates`.

    A slice keeps its dates. Every other operation gives a plain tensor.
    """

    dates: pd.Index
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(cls, values: Tensor, dates: pd.Index) -> "DatedTensor":
        dated = values.as_subclass(cls)
        dated.dates = dates
        return dated

    def __getitem__(self, index: Any) -> Tensor:
        values = super().__getitem__(index)
        return DatedTensor.of(values, self.dates[index]) if isinstance(index, slice) else values

    def __deepcopy__(self, memo: dict[int, Any]) -> "DatedTensor":
        return DatedTensor.of(self.clone(), self.dates)


def read_series(
    path: str | Path,
    column: str | None = None,
    *,
    date: DateColumns = None,
    dayfirst: bool | None = None,
    decimal: DecimalMark | None = None,
) -> DatedTensor:
    """Read one column of a CSV file as an evenly sampled series.

    Rows are placed by their dates, so their order does not matter and a missing row is a gap.
    Without dates they are taken in order.

    Args:
        path: a UTF-8 file whose cells are divided by commas, semicolons, tabs or bars.
        column: the name of the column of values. It can be left out if there is only one.
        date: the column of dates, or a list such as `["day", "time"]`. By default it is looked
            for. False takes the rows in order.
        dayfirst: whether 01/02/2024 is in February. It is needed only if no row shows it.
        decimal: "." or ",". It is needed only if no cell shows whether 1.250 is over a thousand.

    Returns:
        A float32 tensor `[time]`, oldest first, with NaN for each gap. It carries its `.dates`,
        with which `ms.move` dates the forecast.

    Example:
        >>> load = ms.signals.read_series("load.csv", "load")
        >>> ms.move(model, phase, load, by=1.5)
    """
    series = as_series(Path(path), column, date=date, dayfirst=dayfirst, decimal=decimal)
    return DatedTensor.of(torch.tensor(series.to_numpy(), dtype=torch.float32), series.index)


def as_series(
    source: SeriesSource,
    column: Hashable | None = None,
    *,
    date: DateColumns = None,
    dayfirst: bool | None = None,
    decimal: DecimalMark | None = None,
) -> pd.Series:
    """One series in any form as an evenly sampled pandas Series.

    Args:
        source: a CSV file's path, a pandas Series or DataFrame, an array, a tensor or a list.
        column: the column of values, where a file or DataFrame has several.
        date: as for `read_series`.
        dayfirst: as for `read_series`.
        decimal: as for `read_series`.

    Returns:
        A new float64 Series, oldest first, with NaN for each gap. If the source has dates, the
        index is a DatetimeIndex whose `freq` is set. Otherwise it counts from 0.

    Example:
        >>> ms.signals.as_series(frame, "load").index.freq
        <Hour>
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal is "." or ",", not {decimal!r}.')
    try:
        if isinstance(source, str | Path):
            table, separator = _file_table(Path(source).expanduser(), column)
        else:
            table, separator = _memory_table(source), ","
        if isinstance(source, str | Path | pd.DataFrame):
            column = _value_column(table, column)
        else:
            column = table.columns[-1]
        values = _numbers(table[column], decimal, separator)
        others = table.drop(columns=column)
        _refuse_summary_rows(others)

        if date is False:
            return values.reset_index(drop=True)
        if date is None and (dates := _regular_dates(source)) is not None:
            return values.set_axis(dates)
        names = [date] if isinstance(date, str) else date or []
        times = row_times(others, [_named(others, name) for name in names], dayfirst)
        if times is None or len(times) < 2:
            return values.reset_index(drop=True)
        return place_evenly(values, times).rename(column)
    except ValueError as error:
        what = source if isinstance(source, str | Path) else "the series"
        raise ValueError(f"Cannot read {what}: {error}") from None


def next_dates(series: pd.Series, steps: int) -> pd.Index:
    """The dates of the `steps` samples that follow a result of `as_series`, or their numbers."""
    if isinstance(series.index, pd.DatetimeIndex):
        return pd.date_range(series.index[-1], periods=steps + 1, freq=series.index.freq)[1:]
    return pd.RangeIndex(series.index[-1] + 1, series.index[-1] + 1 + steps)


def _regular_dates(source: SeriesSource) -> pd.DatetimeIndex | None:
    """The source's own dates, if pandas already knows their frequency and they run forwards."""
    index = source.dates if isinstance(source, DatedTensor) else getattr(source, "index", None)
    if isinstance(index, pd.DatetimeIndex) and index.freq and index.is_monotonic_increasing:
        return index
    return None


def _file_table(path: Path, column: Hashable | None) -> tuple[pd.DataFrame, str]:
    """The file's cells as text, indexed by line, and the separator between them."""
    text = delimited.read_text(path).rstrip()
    last_line = text.rpartition("\n")[2]

    def is_header(cells: list[str]) -> bool:
        if column is not None:
            return plain_name(column) in map(plain_name, cells)
        # With no name to look for, a header is the first line that is as wide as the data.
        names = [cell for cell in cells if cell.strip()]
        is_one_column = not re.search(r"[,;\t|]", last_line)
        return len(names) > 1 or (bool(names) and (is_one_column or not cells[0].strip()))

    found = delimited.find_table(text, is_header)
    if found is None or (column is None and any(map(numerals.is_number, found.header))):
        wanted = "its columns" if column is None else f"the column {column!r}"
        first_line = text.partition("\n")[0]
        raise ValueError(f"no header names {wanted}. It starts: {first_line!r:.120}")

    header = [name.strip() for name in found.header]
    has_one_column = sum(map(bool, header)) == 1
    rows = {}
    for line, record in found.rows:
        cells = [cell.strip() for cell in record]
        if any(cells[len(header) :]):
            raise ValueError(f"line {line} has more cells than the header.")
        # Where there is only one column, an empty line is that column's gap.
        if cells != header and (any(cells) or (has_one_column and header[0])):
            rows[f"line {line}"] = (cells + [""] * len(header))[: len(header)]
    names = [name or f"Unnamed: {i}" for i, name in enumerate(header)]
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    return table, found.separator


def _memory_table(source: SeriesSource) -> pd.DataFrame:
    """A table indexed by row. Dates come first, and a lone series' values are the last column."""
    if isinstance(source, DatedTensor):
        source = pd.Series(source.detach().cpu().double().numpy(), index=source.dates)
    elif isinstance(source, Tensor):
        source = source.detach().cpu().double().numpy()
    if not isinstance(source, pd.Series | pd.DataFrame):
        array = np.asarray(source)
        if array.ndim != 1:
            raise ValueError(f"one series has the shape [time], and this has {list(array.shape)}.")
        source = pd.Series(array)
    if isinstance(source, pd.Series):
        source = source.to_frame("value" if source.name is None else source.name)
    if source.index.equals(pd.RangeIndex(len(source))):
        table = source
    elif source.index.names == [None] or source.index.name in source.columns:
        # Unnamed numbers are often what is left after a filter, so they will not place the rows.
        table = source.reset_index(names="Unnamed: index")
    else:
        table = source.reset_index()
    return table.set_axis([f"row {i}" for i in range(len(table))])


def _named(table: pd.DataFrame, name: Hashable) -> Hashable:
    matches = [column for column in table.columns if plain_name(column) == plain_name(name)]
    if len(matches) > 1:
        raise ValueError(f"two columns are named {name!r}.")
    if not matches:
        raise ValueError(f"it has no column {name!r}. Its columns are {list(table.columns)}.")
    return matches[0]


def _value_column(table: pd.DataFrame, column: Hashable | None) -> Hashable:
    """The named column, or else the only one that holds numbers and is not a time."""
    if column is not None:
        return _named(table, column)
    candidates = [
        name
        for name, cells in table.items()
        if not is_time_name(name)
        and not str(name).startswith("Unnamed: ")
        and any(numerals.is_number(_UNIT.sub("", str(cell))) for cell in cells.dropna()[:200])
    ]
    if len(candidates) != 1:
        raise ValueError(
            "say which column holds the series, as in ms.signals.as_series(source, column). "
            f"It has {list(table.columns)}."
        )
    return _named(table, candidates[0])


def _numbers(cells: pd.Series, decimal: DecimalMark | None, separator: str) -> pd.Series:
    """A column as float64, with NaN for each gap."""
    if pd.api.types.is_numeric_dtype(cells.dropna().infer_objects()):
        numbers = pd.to_numeric(cells).astype("float64").copy()
    else:
        texts = cells.astype(object).where(cells.notna(), "").astype(str)
        numbers = texts.map(_meanings(texts, decimal, separator)).astype("float64")
    refuse_first(np.isinf(numbers), cells, "is not a finite number. Leave a gap empty.")
    if numbers.isna().all():
        raise ValueError(f"the column {cells.name!r} has no numbers.")
    return numbers


def _meanings(texts: pd.Series, decimal: DecimalMark | None, separator: str) -> dict[str, float]:
    """The number that each distinct text stands for."""

    def fault(text: str, problem: str) -> ValueError:
        return ValueError(f"{(texts == text).idxmax()} has {text!r}, {problem}")

    meanings = dict.fromkeys(texts, math.nan)
    digits = {text: _UNIT.sub("", text) for text in meanings if plain_name(text) not in _GAPS}
    first_unit = None
    for text, number in digits.items():
        if not numerals.is_number(number):
            raise fault(text, "which is not a finite number. Leave a gap empty.")
        unit = "".join(_UNIT.findall(text)).strip()
        first_unit = unit if first_unit is None else first_unit
        if unit != first_unit:
            raise fault(text, "whose unit differs from the first row's.")
    try:
        decimal = decimal or numerals.decimal_mark(digits.values(), separator)
    except numerals.AmbiguousNumberError as error:
        text = next(text for text, number in digits.items() if number == error.text)
        advice = 'Pass decimal="." or decimal=",".'
        raise fault(text, f"whose mark could be for thousands or decimals. {advice}") from None
    for text, number in digits.items():
        if (value := numerals.parse(number, decimal)) is None:
            raise fault(text, f'which is not a number with decimal="{decimal}".')
        meanings[text] = value
    return meanings


def _refuse_summary_rows(labels: pd.DataFrame) -> None:
    """A total under a table would otherwise be taken for the latest sample."""
    for _, cells in labels.select_dtypes(include=["object", "string"]).items():
        is_summary = cells.astype(str).str.fullmatch(delimited.SUMMARY_ROW, na=False)
        if not is_summary.all():  # A column that says "total" throughout names the series.
            refuse_first(is_summary, cells, "is a summary and not a sample. Remove that row.")
