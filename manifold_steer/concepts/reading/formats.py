"""CSV, JSON, JSON Lines and YAML files as one thing: rows of checked cells."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from manifold_steer import delimited
from manifold_steer.concepts.reading import schema
from manifold_steer.concepts.reading.documents import load_json, load_yaml, with_types
from manifold_steer.concepts.reading.schema import Columns, Row, checked_row, keyed_row

_EXAMPLE_LISTS = ("examples", "rows", "data")
_REMARKS = ("description", "notes", "comment", "source", "license")


def read_rows(path: Path, columns: Columns) -> list[Row]:
    """The rows of a file, in whichever format its suffix names."""
    suffix = path.suffix.lower()
    if path.is_file() and suffix not in _READERS:
        raise ValueError(f"its name must end in one of {', '.join(_READERS)}.")
    text = delimited.read_text(path)
    return [row for row in _READERS[suffix](text, columns) if row.cells]


def _csv_rows(text: str, columns: Columns) -> Iterator[Row]:
    def is_header(names: list[str]) -> bool:
        keys = set(columns.keys(names))
        is_labelled = bool(keys & {"prompt", "template"} and keys & {"value", "values"})
        return is_labelled or {"positive", "negative"} <= keys

    def is_header_without_values(names: list[str]) -> bool:
        return "prompt" in columns.keys(names) and sum(map(bool, names)) > 1

    table = delimited.find_table(text, is_header, keep_spaces=True)
    table = table or delimited.find_table(text, is_header_without_values, keep_spaces=True)
    if table is None:
        wanted = f"{columns.text or 'prompt'!r} and {columns.value or 'value'!r}"
        first_line = text.partition("\n")[0]
        raise ValueError(
            f"no header has the columns {wanted}. Name yours with text= and value=. "
            f"It starts: {first_line!r:.120}"
        )
    header = table.header
    columns.refuse_misspelt("its header", header)
    keys = columns.keys(header)
    plain_header = [schema.plain_key(name) for name in header if name.strip()]
    for line, cells in table.rows:
        names = header + [""] * (len(cells) - len(header))
        # The first column may be a row number without a name, as pandas writes it.
        unnamed = [
            cell for name, cell in zip(names[1:], cells[1:], strict=False) if not name.strip()
        ]
        if "".join(unnamed).strip():
            raise ValueError(
                f"line {line} has more cells than the header. Put quotes round the prompt."
            )
        is_header_again = [schema.plain_key(cell) for cell in cells if cell.strip()] == plain_header
        if not is_header_again:
            yield checked_row(
                f"line {line}", zip(header, keys, cells, strict=False), table.separator
            )


def _json_rows(text: str, columns: Columns) -> Iterator[Row]:
    """One JSON value, or one on each line. People give both kinds either suffix."""
    try:
        yield from _document_rows("the top level", load_json(text), columns)
        return
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}.") from None
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                record = load_json(line)
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number} is not one JSON object: {error.msg}.") from None
            if _is_example(record, columns):
                yield _example_row(f"line {number}", record, columns)
            else:
                yield from _document_rows(f"line {number}", record, columns)


def _yaml_rows(text: str, columns: Columns) -> Iterator[Row]:
    return _document_rows("the top level", load_yaml(text), columns)


_READERS: dict[str, Callable[[str, Columns], Iterator[Row]]] = {
    ".csv": _csv_rows,
    ".tsv": _csv_rows,
    ".txt": _csv_rows,
    ".json": _json_rows,
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".yaml": _yaml_rows,
    ".yml": _yaml_rows,
}


def _is_example(record: Any, columns: Columns) -> bool:
    """Whether a record is one row of a table, and not a description of a whole concept."""
    if not isinstance(record, dict):
        return False
    lists = {schema.plain_key(name) for name, cell in record.items() if isinstance(cell, list)}
    return not lists & {"templates", "prompts", "texts", "held_out", *_EXAMPLE_LISTS} and (
        "values" not in lists or "prompt" in columns.keys(list(record))
    )


def _example_row(where: str, example: Any, columns: Columns) -> Row:
    """An example that is written with keys, or as `[prompt, value]`."""
    if isinstance(example, list) and len(example) == 2:
        return keyed_row(where, {"prompt": example[0], "value": example[1]})
    if not isinstance(example, dict):
        raise ValueError(f"{where} must have keys, such as prompt and value.")
    names = list(example)
    columns.refuse_misspelt(where, names)
    return checked_row(where, zip(names, columns.keys(names), example.values(), strict=True))


def _document_rows(where: str, document: Any, columns: Columns) -> Iterator[Row]:
    """The rows of a list of examples, or of a mapping that describes a whole concept."""
    if isinstance(document, list):
        document = {"examples": document}
    if not isinstance(document, dict):
        raise ValueError(f"{where} must have keys, such as prompt and value.")

    parts: dict[str, Any] = {}
    for name, part in document.items():
        key = _top_level_key(name)
        if key in parts:
            raise ValueError(
                f"{name!r} gives the {key} a second time. Join the two, or remove one."
            )
        if key not in _REMARKS and part not in (None, ""):
            parts[key] = part
    if isinstance(parts.get("value"), list) and "values" not in parts and "prompt" not in parts:
        parts["values"] = parts.pop("value")
    if "axes" in parts and not columns.axes:
        axes = keyed_row(where, {"axes": parts["axes"]}).cells["axes"]
        columns = Columns(columns.text, columns.value, [axes] if isinstance(axes, str) else axes)

    for key, part in parts.items():
        if key in ("coordinate", "answers", "instruction"):
            yield from _facts_of_values(key, part, parts.get("values"))
        elif key == "about":
            if not isinstance(part, dict):
                raise ValueError("about must have keys.")
            yield Row(where, {"about": with_types(part)})
        elif key == "held_out" and (isinstance(part, str) or not part):
            yield Row(where, {"share": _share(part)})
        elif key == "prompt" and isinstance(parts.get("value"), list):
            yield from _parallel_rows(part, parts["value"])
        elif key in ("examples", "prompt", "held_out") and isinstance(part, dict):
            yield from _rows_by_value(key, part, lists_values="values" not in parts)
        elif key in ("examples", "prompt", "template", "values", "held_out"):
            yield from _list_rows(key, part if isinstance(part, list) else [part], columns)
        elif key != "value":  # It has been read beside the prompts.
            yield keyed_row(where, {key: part})


def _top_level_key(name: str) -> str:
    """At the top level nothing is the user's own, so an unknown key is a mistake."""
    plain = schema.plain_key(name)
    if plain in _EXAMPLE_LISTS:
        return "examples"
    if plain in ("about", *_REMARKS):
        return plain
    if key := schema.schema_key(name):
        return key
    near = schema.nearest_key(name, ("about", *_EXAMPLE_LISTS, *_REMARKS))
    hint = f"Did you mean {near!r}?" if near else "Remarks of your own can go under `notes`."
    raise ValueError(f"{name!r} is not a key of a concept file. {hint}")


def _share(part: Any) -> float:
    try:
        return schema.number(part) if part else 0
    except ValueError:
        raise ValueError("held_out must be a list of templates or examples, or a share.") from None


def _list_rows(key: str, items: list[Any], columns: Columns) -> Iterator[Row]:
    for number, item in enumerate(items, 1):
        where = f"item {number} of {key}"
        if key in ("values", "template"):
            row = keyed_row(where, {key: item})
        elif key == "held_out" and isinstance(item, str):
            row = keyed_row(where, {"template": item})
        else:
            row = _example_row(where, item, columns)
        if key == "held_out":
            row.cells["held_out"] = True
        yield row


def _rows_by_value(key: str, texts_of: dict[str, Any], lists_values: bool) -> Iterator[Row]:
    """The rows of examples that are listed under their values, which are then in order."""
    for value, texts in texts_of.items():
        if lists_values and key != "held_out":
            yield keyed_row(key, {"values": value})
        for number, text in enumerate(texts if isinstance(texts, list) else [texts], 1):
            row = keyed_row(f"item {number} of {value!r}", {"prompt": text, "value": value})
            row.cells["held_out"] = key == "held_out"
            yield row


def _parallel_rows(prompts: Any, values: list[Any]) -> Iterator[Row]:
    """The rows of a table that is written column by column."""
    if not isinstance(prompts, list) or len(prompts) != len(values):
        raise ValueError(f"it lists {len(values)} labels, so it must list as many texts.")
    for number, (prompt, value) in enumerate(zip(prompts, values, strict=True), 1):
        yield keyed_row(f"item {number}", {"prompt": prompt, "value": value})


def _facts_of_values(key: str, part: Any, values: Any) -> Iterator[Row]:
    """Coordinates, answers or instructions: under each value, or listed in the values' order."""
    if isinstance(part, dict):
        facts = list(part.items())
    elif isinstance(part, list) and isinstance(values, list) and len(part) == len(values):
        facts = list(zip(values, part, strict=True))
    else:
        raise ValueError(f"{key} must have a key for each value, or an item for each of `values`.")
    for value, fact in facts:
        row = keyed_row(f"the {key} of {value!r}", {key: fact})
        row.cells["subject"] = schema.label(value)
        yield row
