"""The examples and settings of a concept, from the rows of its file."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from manifold_steer import delimited, limits
from manifold_steer.concepts import templates
from manifold_steer.concepts.reading.formats import read_rows
from manifold_steer.concepts.reading.labels import Labels, read_labels
from manifold_steer.concepts.reading.per_value import axis_names, facts_of_values, read_coordinates
from manifold_steer.concepts.reading.schema import (
    Columns,
    Label,
    Row,
    distinct_cells,
    extra_columns,
    plain_key,
    setting,
)
from manifold_steer.concepts.sampling import stratified_groups
from manifold_steer.concepts.texts import PAIR_VALUES, pair_sides
from manifold_steer.concepts.values import Example, Position, Value, is_numeric
from manifold_steer.geometry.domain import Period

_ROW_NUMBERS = ("", "id", "idx", "index", "unnamed:_0")


@dataclass
class Contents:
    """What a file says. The fields are arguments of `Concept`, but for the first three."""

    examples: list[Example] = field(default_factory=list)
    groups: list[Hashable] = field(default_factory=list)  # of each example
    held_out: list[bool] | float | None = None  # for each example, a share, or by default
    kind: str = "prompts"
    values: list[Value] | None = None
    domain: str | Sequence[str] = "line"
    period: Period = None
    coordinates: dict[Value, Any] | None = None
    name: str = "concept"
    axes: Sequence[str] = ()
    answers: dict[Value, Sequence[str]] | None = None
    instructions: dict[Value, str] | None = None
    position: Position = None
    bins: int | Sequence[int] | None = None
    about: dict[str, Any] | None = None

    def by_group(self) -> tuple[list[list[Example]], set[int] | None]:
        """The examples of each group, and the groups to hold out if the file says which."""
        flags = self.held_out if isinstance(self.held_out, list) else [False] * len(self.examples)
        members = defaultdict(list)
        for example, group, is_held_out in zip(self.examples, self.groups, flags, strict=True):
            members[group, is_held_out].append(example)
        groups = list(members.values())
        if self.held_out is None:
            return groups, None
        if isinstance(self.held_out, list):
            return groups, {i for i, (_, is_held_out) in enumerate(members) if is_held_out}
        labels = [{value for _, value in group} for group in groups]
        return groups, stratified_groups(labels, self.held_out, 0, self.values is None)


def read_contents(
    path: Path,
    *,
    text: str | None,
    value: str | None,
    kind: str | None,
    values: Sequence[Value] | None,
    domain: str | Sequence[str] | None,
    period: Period,
    axes: Sequence[str] | None,
) -> Contents:
    """The options are those of `Concept.read`. Each overrides what the file says."""
    rows = read_rows(path, Columns(text, value, axes or ()))
    keys = {key for row in rows for key in row.cells}
    has_pairs = {"positive", "negative"} <= keys and "value" not in keys
    has_chats = any(_is_chat(row.cells.get("prompt")) for row in rows)
    contents = Contents(
        kind=kind or _kind(rows) or ("texts" if has_pairs or has_chats else "prompts"),
        name=_name(rows) or path.stem,
        period=setting(rows, "period") if period is None else period,
        position=setting(rows, "position"),
        bins=setting(rows, "bins"),
        about=setting(rows, "about"),
        held_out=setting(rows, "share"),
    )
    if has_pairs:
        _add_pairs(contents, rows)
        return contents

    separator = rows[0].separator if rows else ","
    has_prompts = "prompt" in keys
    contents.axes = axis_names(rows, axes)
    _settle_value_column(rows, value, contents, has_prompts)
    listed = _listed(rows) if values is None else [_as_label(item) for item in values]
    if not listed and not has_prompts and "value" not in keys:
        listed = distinct_cells(rows, "subject")  # The keys of `coordinates` list the values.
    used = [row.cells["value"] for row in rows if "value" in row.cells]
    if len({*listed, *used}) < 2 or not (has_prompts or "template" in keys):
        raise ValueError("it needs prompts or templates, and at least two values.")
    labels = read_labels(
        used,
        listed,
        separator=separator,
        fill_templates=not has_prompts,
        are_spoken=contents.kind == "prompts",
    )

    coordinates = read_coordinates(rows, labels, contents.axes, separator)
    contents.coordinates = coordinates or labels.places
    contents.answers = facts_of_values(rows, labels, "answers")
    if contents.kind == "texts":
        contents.instructions = facts_of_values(rows, labels, "instruction")
    contents.values = list(labels.values)
    contents.domain = domain or setting(rows, "domain") or _default_domain(contents, labels)
    if coordinates and not isinstance(next(iter(coordinates.values())), tuple):
        contents.values.sort(key=lambda value: coordinates.get(value, 0))

    if not has_prompts:
        _add_templates(contents, rows)
        return contents
    _add_prompts(contents, rows, labels)
    is_declared = listed or contents.coordinates or contents.answers
    # Texts come in no particular order, so the order in which their labels appear means nothing.
    is_unordered = contents.kind == "texts" and not labels.is_ordered
    if not is_declared and (is_unordered or _are_continuous(contents)):
        contents.values = None
    return contents


def _name(rows: list[Row]) -> str | None:
    """A column of many names is the user's own, and not the concept's name."""
    names = distinct_cells(rows, "name")
    return names[0] if len(names) == 1 else None


def _kind(rows: list[Row]) -> str | None:
    """As with a name, a column of many kinds is the user's own."""
    kinds = distinct_cells(rows, "kind")
    if len(kinds) == 1 and kinds[0] not in ("prompts", "texts"):
        raise ValueError(f"kind is prompts or texts, not {kinds[0]!r}.")
    return kinds[0] if len(kinds) == 1 else None


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and any(isinstance(part, dict) for part in cell)


def _as_label(value: Value) -> Label:
    return tuple(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _settle_value_column(
    rows: list[Row], named: str | None, contents: Contents, has_prompts: bool
) -> None:
    """Where no column is called `value`, move the one that must be meant under that key."""
    if not has_prompts or any("value" in row.cells for row in rows):
        return
    extras = [name for name in extra_columns(rows) if name not in _ROW_NUMBERS]
    axes = [plain_key(axis) for axis in contents.axes]
    for row in rows:
        if "prompt" not in row.cells or named:
            continue
        if "values" in row.cells:
            row.cells["value"] = row.cells.pop("values")
        elif axes and set(axes) <= row.extras.keys():  # Each example is rated on every axis.
            row.cells["value"] = tuple(str(row.extras.pop(axis)).strip() for axis in axes)
        elif contents.kind == "texts" and len(extras) == 1 and extras[0] in row.extras:
            row.cells["value"] = str(row.extras.pop(extras[0])).strip()
    if not any("value" in row.cells for row in rows):
        raise ValueError(
            f"it has no column {named or 'value'!r}. Name one of {extras} with value=. "
            'If the rows are rated texts, also pass kind="texts".'
        )


def _listed(rows: list[Row]) -> list[Label]:
    times = Counter(row.cells["values"] for row in rows if "values" in row.cells)
    # Each record may repeat the whole list, so only a value that outnumbers another is a repeat.
    if len(set(times.values())) > 1:
        raise ValueError(f"the value {times.most_common(1)[0][0]!r} is listed twice.")
    return list(times)


def _default_domain(contents: Contents, labels: Labels) -> str | tuple[str, ...]:
    some_place = next(iter((contents.coordinates or {}).values()), labels.values[0])
    if isinstance(some_place, tuple):
        return ("line",) * len(some_place)
    return "circle" if labels.is_cycle else "line"


def _are_continuous(contents: Contents) -> bool:
    """Unlisted numbers are measurements, unless a circle needs them listed to find its period."""
    if contents.domain == "categories" or not all(map(is_numeric, contents.values or ())):
        return False
    return contents.kind == "texts" or "circle" not in contents.domain or bool(contents.period)


def _marked_rows(rows: list[Row]) -> list[bool] | None:
    """Whether each row is held out. None if no row is marked either way."""
    if not any(row.cells.get("held_out") for row in rows):
        return None
    return [row.cells.get("held_out", False) for row in rows]


def _add_prompts(contents: Contents, rows: list[Row], labels: Labels) -> None:
    for row in rows:
        if ("prompt" in row.cells) != ("value" in row.cells):
            missing = "value" if "prompt" in row.cells else "prompt"
            raise ValueError(f"{row.where} has no {missing}.")
        if row.cells.keys() == {"template", "held_out"}:
            raise ValueError(f"{row.where} must have a prompt and a value, as the examples do.")
    rows = [row for row in rows if "prompt" in row.cells]
    last = rows[-1]
    is_summary = re.fullmatch(delimited.SUMMARY_ROW, str(last.cells["prompt"]))
    if is_summary and is_numeric(labels.value_of[last.cells["value"]]):
        raise ValueError(f"{last.cells['prompt']!r} in {last.where} is a summary. Remove that row.")
    contents.examples = [(row.cells["prompt"], labels.value_of[row.cells["value"]]) for row in rows]
    contents.held_out = _marked_rows(rows) or contents.held_out

    # Without a group column, prompts that differ only in their values are one template's.
    blank = templates.blanker([value for value in labels.values if isinstance(value, str)] or ["_"])
    for row in rows:
        prompt = row.cells["prompt"]
        is_template = contents.kind == "prompts" and isinstance(prompt, str)
        implied = blank(prompt) if is_template else repr(prompt)
        contents.groups.append(row.cells.get("group") or row.cells.get("template") or implied)


def _add_templates(contents: Contents, rows: list[Row]) -> None:
    """On a line the first values have nothing before them, so they serve only as cues."""
    is_held_out: dict[str, bool] = defaultdict(bool)
    for row in rows:
        if "template" in row.cells:
            is_held_out[row.cells["template"]] |= row.cells.get("held_out", False)
    values = contents.values or []
    limits.count("its number of prompts", len(is_held_out) * len(values), 1, limits.EXAMPLES)

    first_answer = {template: templates.reach(template) for template in is_held_out}
    if contents.domain in ("circle", ("circle",)):
        first_answer = dict.fromkeys(is_held_out, 0)
    fitted = [first for template, first in first_answer.items() if not is_held_out[template]]
    first_value = min(fitted, default=0)
    contents.values = values[first_value:]

    for template, first in first_answer.items():
        for answer in range(max(first, first_value), len(values)):
            contents.examples.append((templates.filled(template, values, answer), values[answer]))
            contents.groups.append(template)
    if any(is_held_out.values()):
        contents.held_out = [is_held_out[str(template)] for template in contents.groups]


def _add_pairs(contents: Contents, rows: list[Row]) -> None:
    rows = [row for row in rows if row.cells.keys() & {"positive", "negative"}]
    for row in rows:
        if not {"positive", "negative"} <= row.cells.keys():
            raise ValueError(f"{row.where} has only one side of its pair.")
        positive, negative = pair_sides({"question": row.extras.get("question"), **row.cells})
        contents.examples += [(positive, "positive"), (negative, "negative")]
    contents.coordinates = dict(PAIR_VALUES)
    contents.groups = [row.cells.get("group", row.where) for row in rows for _ in PAIR_VALUES]
    if marked := _marked_rows(rows):
        contents.held_out = [flag for flag in marked for _ in PAIR_VALUES]
