"""Numbers as people type them, with either decimal mark and with or without thousands marks."""

import re
from collections.abc import Collection
from typing import Literal
from unicodedata import normalize

DecimalMark = Literal[".", ","]


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # Groups of two are the Indian way of writing: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}]\d{{2}})*(?:[{thousands}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{digits})(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ", '’"), ",": _pattern(",", ". '’")}
_MARKS_TO_PYTHON = {
    ".": str.maketrans("", "", ", '’"),
    ",": str.maketrans(",", ".", ". '’"),
}


def parse(text: str, decimal: DecimalMark = ".") -> float | None:
    """The number that a text spells, or None if it spells none."""
    text = normalize("NFKC", text).replace("−", "-").strip()
    if not _PATTERNS[decimal].fullmatch(text):
        return None
    return float(text.translate(_MARKS_TO_PYTHON[decimal]))


def is_number(text: str) -> bool:
    """Whether a text is a number under either decimal mark."""
    return parse(text, ".") is not None or parse(text, ",") is not None


class AmbiguousNumberError(ValueError):
    """A column's numbers make sense under both decimal marks, or under neither."""

    def __init__(self, text: str) -> None:
        super().__init__(f"the mark in {text!r} could be for thousands or decimals.")
        self.text = text


def decimal_mark(texts: Collection[str], separator: str = ",") -> DecimalMark:
    """The decimal mark of one column of numbers, in a file whose cells `separator` divides.

    One cell such as 0.5 or 1,25 settles it for the column. Where no cell does, a point is taken
    for decimals unless something suggests that it marks thousands.
    """
    marked = [text for text in texts if "." in text or "," in text]
    needs_point = [text for text in marked if parse(text, ",") is None]
    needs_comma = [text for text in marked if parse(text, ".") is None]
    if needs_point and needs_comma:
        raise AmbiguousNumberError(min(needs_point, needs_comma, key=len)[0])
    if needs_comma:
        return ","
    if needs_point or not marked:
        return "."
    if any("," in text for text in marked) or _points_may_mark_thousands(texts, separator):
        raise AmbiguousNumberError(marked[0])
    return "."


def _points_may_mark_thousands(texts: Collection[str], separator: str) -> bool:
    """For a column in which every point has exactly three digits after it."""
    if separator == ";":  # Spreadsheets use semicolons where the comma is the decimal mark.
        return True
    with_point = [text for text in texts if "." in text]
    without_point = [text for text in texts if "." not in text]
    if not without_point:
        return False
    # A program that pads 1.25 to 1.250 would also pad 998 to 998.000.
    if any(text.endswith("0") for text in with_point):
        return True
    smallest_whole = min(abs(parse(text) or 0) for text in without_point)
    return all(abs(parse(text) or 0) < smallest_whole / 10 for text in with_point)
