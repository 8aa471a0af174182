"""A user's text file, and the table in it, whatever its separator and whatever stands above it."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from manifold_steer import limits

Record = tuple[int, list[str]]  # its line, and its cells


def read_text(path: Path) -> str:
    """A ValueError's message is meant to follow "Cannot read the file: "."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    limits.count("its size in bytes", path.stat().st_size, 0, limits.FILE_BYTES)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def table(
    text: str, is_header: Callable[[list[str]], bool], *, keep_spaces: bool = False
) -> tuple[list[str], Iterator[Record]] | None:
    """The first line that passes for a header, which shows the separator, and the records below.

    With `keep_spaces`, a cell keeps its leading spaces, unless the header shows them to be layout.
    """
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines[:100]):
        # The comma comes last, since a name may hold one. It also serves a lone column.
        for separator in [*(s for s in ";\t|" if s in line), ","]:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            try:
                header = next(reader)
            except csv.Error:  # such as a title that opens a quote
                continue
            if is_header(header):
                above = start + reader.line_num
                skip = not keep_spaces or f"{separator} " in line
                # If not strict, a quote left open would swallow the rows after it.
                below = csv.reader(
                    lines[above:], delimiter=separator, skipinitialspace=skip, strict=True
                )
                return header, _numbered(below, above)
    return None


def _numbered(reader: Any, above: int) -> Iterator[Record]:
    try:
        for record in reader:
            yield above + reader.line_num, record
    except csv.Error as error:
        raise ValueError(f"line {above + reader.line_num} is not valid CSV: {error}.") from None
