"""Saving any result: as a page, as JSON, or as a table."""

import json
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from manifold_steer.files import check_suffix, replacing
from manifold_steer.report.page import Page
from manifold_steer.results import SUFFIXES


def save(
    path: Path,
    *,
    table: pd.DataFrame | Callable[[], pd.DataFrame],
    facts: Callable[[], dict[str, Any]],
    page: Callable[[], Page],
) -> Path:
    """Write a result in the form that the path's suffix names. Only that form is computed."""
    suffix = check_suffix(path, *SUFFIXES)
    if suffix == ".html":
        return page().write(path)
    if callable(table):
        table = table()
    with replacing(path) as temporary:
        if suffix == ".csv":
            _without_formulas(_with_index(table)).to_csv(temporary, index=False)
        else:
            content = json.dumps({**facts(), "table": table}, default=_plain)
            strict = json.loads(content, parse_constant=lambda _: None)  # JSON has no NaN
            temporary.write_text(json.dumps(strict, indent=2), encoding="utf-8")
    return path


def save_table(table: pd.DataFrame, path: Path) -> Path:
    """Write a table's columns, without its index, as a CSV file."""
    with replacing(path) as temporary:
        _without_formulas(table).to_csv(temporary, index=False)
    return path


def _plain(value: Any) -> Any:
    """What JSON has no form for: a table becomes its rows, and a date its text."""
    if isinstance(value, pd.DataFrame):
        return _with_index(value).to_dict("records")
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"A {type(value).__name__} cannot be written as JSON.")


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """The index becomes columns, unless it only numbers the rows."""
    is_numbering = table.index.name is None and pd.api.types.is_integer_dtype(table.index)
    return table.reset_index(drop=is_numbering)


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run text that starts like a formula."""
    return table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
