"""One column of a CSV file as an evenly sampled series."""

import math
import re
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from manifold_steer import delimited, limits
from manifold_steer.delimited import Record

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_SLACK = 0.12  # of a step between dates: enough for February


def read_series(path: str | Path, column: str, *, decimal: str = ".") -> Tensor:
    """The column as `[time]`, with NaN for each gap.

    If the first column has ISO dates (2024-03-01), rows are placed by those, and a missing row is
    a gap. Otherwise they are taken in order.
    """
    path = Path(path).expanduser()
    if decimal not in (".", ","):
        raise ValueError(f'decimal is "." or ",", not {decimal!r}.')
    try:
        index, rows = _table(delimited.read_text(path).rstrip(), column)
        values = torch.tensor([_number(line, cells[index], decimal) for line, cells in rows])
        if values.isnan().all():
            raise ValueError(f"the column {column!r} has no numbers.")
        dated = index > 0 and len(rows) > 1 and re.match(r"\d{4}-\d\d", rows[0][1][0])
        return _by_date(rows, values) if dated else values
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def _table(text: str, column: str) -> tuple[int, list[Record]]:
    """The column's index and the rows."""
    wanted = str(column).strip().casefold()
    found = delimited.table(text, lambda cells: wanted in (x.strip().casefold() for x in cells))
    if not found:
        first = text.partition("\n")[0]
        raise ValueError(f"no header names the column {column!r}. It starts: {first!r:.120}")
    header = [cell.strip() for cell in found[0]]
    names = [cell.casefold() for cell in header]
    if names.count(wanted) > 1:
        raise ValueError(f"two columns are named {column!r}.")
    rows = []
    for line, record in found[1]:
        cells = [cell.strip() for cell in record]
        if any(cells[len(header) :]):
            raise ValueError(f"line {line} has more cells than the header.")
        # Where there is only one column, an empty line is that column's gap.
        if cells != header and (any(cells) or sum(map(bool, header)) == 1):
            rows.append((line, cells + [""] * len(header)))
    return names.index(wanted), rows


def _number(line: int, cell: str, decimal: str) -> float:
    if cell.casefold() in _GAPS:
        return math.nan
    other = "," if decimal == "." else "."
    if other in cell:
        raise ValueError(
            f'line {line} has {cell!r}. If "{other}" marks decimals, pass decimal="{other}". '
            "Remove any thousands separators."
        )
    try:
        if math.isfinite(number := float(cell.replace(",", ".").replace("−", "-"))):
            return number
    except ValueError:
        pass
    raise ValueError(f"line {line} has {cell!r}, which is not a finite number. Leave a gap empty.")


def _by_date(rows: list[Record], values: Tensor) -> Tensor:
    texts = pd.Series([cells[0] for _, cells in rows])
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).sort_values()
    steps = dates.diff() / dates.diff().median()
    # Months differ in length. In units of their median, a gap of years would be miscounted.
    if (single := (steps - 1).abs() <= _SLACK).any():
        steps /= steps[single].mean()
    for problem, where in (
        ("is not an ISO date, as the first row's is", dates.isna()),
        ("repeats an earlier row's date", dates.duplicated()),
        ("is off the other rows' spacing", (steps - steps.round()).abs() > _SLACK * steps),
    ):
        if where.any():
            raise ValueError(
                f"{texts[where.idxmax()]!r} in line {rows[where.idxmax()][0]} {problem}."
            )
    slots = steps.fillna(0).round().cumsum().astype(int).tolist()
    length = limits.count("the steps between its dates", slots[-1] + 1, 1, limits.EXAMPLES)
    series = torch.full((length,), math.nan)
    series[slots] = values[dates.index.tolist()]
    return series
