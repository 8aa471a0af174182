"""Reading a user's text file, and finding the table in it.

A ValueError raised here has a message that is meant to follow "Cannot read the file: ".
"""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from manifold_steer import limits

SUMMARY_ROW = r"(?i)(?:grand |sub-?)?(?:totals?|sum|mean|average)\W*"
"""The label of a row that a spreadsheet's user has added under the data."""

_LINES_ABOVE_HEADER = 100  # how far down a header is looked for


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each row's line number, and its cells
    separator: str


def read_text(path: Path) -> str:
    """The text of a UTF-8 file that is within the size limit."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    limits.count("its size in bytes", path.stat().st_size, 0, limits.FILE_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def find_table(
    text: str, is_header: Callable[[list[str]], bool], *, keep_spaces: bool = False
) -> Table | None:
    """The table under the first line that passes for a header, or None if no line does.

    The header shows which separator the file uses. Titles and notes above it are skipped. With
    `keep_spaces`, a cell keeps its leading spaces, unless the header shows that they are layout.
    """
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        # The comma comes last, since a column's name may hold one. It also serves a lone column.
        separators = [separator for separator in ";\t|" if separator in line] + [","]
        for separator in separators:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            try:
                header = next(reader)
            except csv.Error:  # This line is a title that opens a quote.
                continue
            if is_header(header):
                skip_spaces = not keep_spaces or f"{separator} " in line
                rows = _rows(lines, start + reader.line_num, separator, skip_spaces)
                return Table(header, list(rows), separator)
    return None


def _rows(
    lines: list[str], start: int, separator: str, skip_spaces: bool
) -> Iterator[tuple[int, list[str]]]:
    # Without `strict`, a quote left open would swallow all the rows after it.
    reader = csv.reader(
        lines[start:], delimiter=separator, skipinitialspace=skip_spaces, strict=True
    )
    try:
        for cells in reader:
            yield start + reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {start + reader.line_num} is not valid CSV: {error}.") from None
