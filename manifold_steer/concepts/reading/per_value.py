"""What a file says of each value: its coordinates, its answers or its instruction."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from manifold_steer import numerals
from manifold_steer.concepts.reading.labels import Labels, read_numbers
from manifold_steer.concepts.reading.schema import (
    Label,
    Row,
    distinct_cells,
    extra_columns,
    plain_key,
    setting,
)
from manifold_steer.concepts.values import Value

_USUAL_AXES = (
    ("lat", "lon"),
    ("lat", "lng"),
    ("lat", "long"),
    ("latitude", "longitude"),
    ("x", "y"),
    ("row", "column"),
    ("row", "col"),
    ("valence", "arousal"),
)


def axis_names(rows: list[Row], named: Sequence[str] | None) -> Sequence[str]:
    """The names of the axes. Columns with those names hold the coordinates."""
    axes = setting(rows, "axes") if named is None else named
    extras = extra_columns(rows)
    if axes is not None:
        axes = [axes] if isinstance(axes, str) else list(axes)
        missing = [axis for axis in axes if plain_key(axis) not in extras]
        if named and missing and not distinct_cells(rows, "coordinate"):
            raise ValueError(f"it has no column {missing[0]!r} of coordinates.")
        return axes
    labels = distinct_cells(rows, "value")
    if distinct_cells(rows, "coordinate") or any(
        numerals.is_number(str(label)) for label in labels
    ):
        return ()
    fixed = [name for name in extras if _is_number_for_each_value(rows, name)]
    for usual in _USUAL_AXES:
        if set(usual) <= set(extras) and set(usual) & set(fixed):
            return usual
    labelled_rows = sum("value" in row.cells for row in rows)
    if len(fixed) > 1 and labelled_rows > len(labels) > 2:
        raise ValueError(
            f"the columns {fixed} look like coordinates. Say so with axes={fixed}, or pass "
            "axes=[] to ignore them."
        )
    return ()


def _is_number_for_each_value(rows: list[Row], column: str) -> bool:
    """Whether a column of the user's own holds a number that depends on the value alone.

    A few odd cells are allowed, so that they are reported and do not hide the whole column.
    """
    cells_of: dict[Label | int, Counter[str]] = defaultdict(Counter)
    for index, row in enumerate(rows):
        if column in row.extras:
            cells_of[row.cells.get("value", index)][str(row.extras[column]).strip()] += 1
    usual = [cells.most_common(1)[0] for cells in cells_of.values()]
    agreeing = sum(times for cell, times in usual if numerals.is_number(cell))
    is_constant = len({cell for cell, _ in usual}) == 1
    return agreeing >= 0.75 * sum(cells.total() for cells in cells_of.values()) and not is_constant


def read_coordinates(
    rows: list[Row], labels: Labels, axes: Sequence[str], separator: str
) -> dict[Value, Any] | None:
    """Each value's place, from a `coordinate` column or from a column for each axis."""
    typed: list[tuple[Row, tuple[str, ...]]] = []
    for row in rows:
        cell = row.cells.get("coordinate")
        if cell is None and any(plain_key(axis) in row.extras for axis in axes):
            cell = tuple(str(row.extras.get(plain_key(axis), "")).strip() for axis in axes)
        if cell is not None:
            typed.append((row, cell if isinstance(cell, tuple) else (cell,)))
    for row, parts in typed:
        if not all(map(numerals.is_number, parts)):
            raise ValueError(f"{row.where}: a coordinate must be a number, not {parts}.")
    numbers = read_numbers([part for _, parts in typed for part in parts], separator)

    places: dict[Value, Any] = {}
    for row, parts in typed:
        value = _subject(row, labels)
        place = tuple(numbers[part] for part in parts) if len(parts) > 1 else numbers[parts[0]]
        if places.setdefault(value, place) != place:
            raise ValueError(
                f"{row.where} puts {value!r} at the coordinate {place}, "
                f"and an earlier row at {places[value]}."
            )
    if len({len(parts) for _, parts in typed}) > 1:
        raise ValueError("its coordinates do not all have the same number of axes.")
    return places or None


def facts_of_values(rows: list[Row], labels: Labels, key: str) -> dict[Value, Any] | None:
    """What the rows give for each value under one key. They must agree."""
    facts: dict[Value, Any] = {}
    for row in rows:
        if key in row.cells:
            value, fact = _subject(row, labels), row.cells[key]
            if facts.setdefault(value, fact) != fact:
                raise ValueError(
                    f"{row.where} gives {value!r} the {key} {fact!r}, "
                    f"and an earlier row {facts[value]!r}."
                )
    return facts or None


def _subject(row: Row, labels: Labels) -> Value:
    """The value that a row's coordinate, answers or instruction belong to."""
    for key in ("subject", "value", "values"):
        if key in row.cells:
            if row.cells[key] not in labels.value_of:
                raise ValueError(f"{row.where} is given, but that is not one of the values.")
            return labels.value_of[row.cells[key]]
    raise ValueError(f"{row.where} has no value.")
