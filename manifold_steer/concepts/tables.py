"""CSV, JSON Lines and YAML files as one thing: rows of text under known column names."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from manifold_steer import delimited

Row = tuple[str, dict[str, str]]  # where it stands in the file, and its cells that are not blank

_COLUMNS = {
    "prompt": ("prompt", "prompts", "text", "input"),
    "template": ("template", "templates"),
    "value": ("value", "label", "answer"),
    "values": ("values",),
    "group": ("group",),
    "coordinate": ("coordinate", "order"),
    "domain": ("domain",),
    "period": ("period",),
    "position": ("position",),
    "name": ("name",),
}
_KNOWN = {spelling: column for column, spellings in _COLUMNS.items() for spelling in spellings}


def rows(path: Path) -> list[Row]:
    readers = {
        ".csv": _csv,
        ".tsv": _csv,
        ".txt": _csv,
        ".jsonl": _jsonl,
        ".ndjson": _jsonl,
        ".yaml": _yaml,
        ".yml": _yaml,
    }
    if path.is_file() and path.suffix.lower() not in readers:
        raise ValueError(f"its name must end in one of {', '.join(readers)}.")
    text = delimited.read_text(path)
    return [(where, cells) for where, cells in readers[path.suffix.lower()](text) if cells]


def _column(name: Any) -> str | None:
    return _KNOWN.get(str(name).strip().lower())


def _cells(where: str, pairs: Any) -> Row:
    """Only a prompt's or template's spaces are part of it."""
    cells: dict[str, str] = {}
    for name, cell in pairs:
        if (column := _column(name)) is None or cell is None or not str(cell).strip():
            continue
        if isinstance(cell, list | dict):
            raise ValueError(f"{where}: {name} must be text or a number.")
        if column in cells:
            raise ValueError(f"{where}: two columns give the {column}. Remove or rename one.")
        cells[column] = str(cell) if column in ("prompt", "template") else str(cell).strip()
    return where, cells


def _is_header(cells: list[str]) -> bool:
    columns = set(map(_column, cells))
    return bool(columns & {"prompt", "template"} and columns & {"value", "values"})


def _csv(text: str) -> Iterator[Row]:
    if not (found := delimited.find_table(text, _is_header, keep_spaces=True)):
        raise ValueError("no header names the columns `prompt` (or `template`) and `value`.")
    header, records = found.header, found.rows
    for line, record in records:
        where = f"line {line}"
        names = header + [""] * (len(record) - len(header))
        if any(
            cell.strip() and not name.strip()
            for name, cell in list(zip(names, record, strict=False))[1:]
        ):
            raise ValueError(
                f"{where} has more cells than the header. Put quotes round the prompt."
            )
        if list(map(_column, record)) != list(map(_column, header)):  # a repeated header
            yield _cells(where, zip(header, record, strict=False))


def _jsonl(text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                record = json.loads(line, parse_float=str)
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number} is not one JSON object: {error.msg}.") from None
            yield from _record(f"line {number}", record)


def _yaml(text: str) -> Iterator[Row]:
    import yaml

    try:  # The base loader makes only text, lists and mappings, so "no" and "010" stay as typed.
        document = yaml.load(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    yield from _record(
        "the top level", {"examples": document} if isinstance(document, list) else document
    )


def _record(where: str, record: Any) -> Iterator[Row]:
    """A mapping as a row. Each item of a list in it is a row of its own."""
    if not isinstance(record, dict):
        raise ValueError(f"{where} must have keys, such as prompt and value.")
    yield _cells(where, [(key, x) for key, x in record.items() if not isinstance(x, list)])
    for key, items in record.items():
        for number, item in enumerate(items if isinstance(items, list) else (), 1):
            place = f"item {number} of {key}"
            if str(key).strip().lower() in ("examples", "rows", "prompts") and isinstance(
                item, dict | list
            ):
                yield _cells(
                    place,
                    item.items()
                    if isinstance(item, dict)
                    else zip(("prompt", "value"), item, strict=False),
                )
            else:
                yield _cells(place, [(key, item)])
