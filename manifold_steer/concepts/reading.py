"""The user's own concept, from the rows of a file. docs/concepts.md gives the format."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from unicodedata import normalize

from manifold_steer import limits
from manifold_steer.concepts import tables, templates
from manifold_steer.concepts.builtin import MONTHS, WEEKDAYS
from manifold_steer.concepts.concept import Concept, Example, Position
from manifold_steer.concepts.space import Value, is_numeric
from manifold_steer.geometry.domain import Period

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def read(path: Path, domain: str | None, period: Period) -> Concept:
    try:
        return _concept(tables.rows(path.expanduser()), path.stem, domain, period)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def _concept(rows: list[tables.Row], name: str, domain: str | None, period: Period) -> Concept:
    def column(*names: str) -> list[str]:
        return list(dict.fromkeys(cells[n] for _, cells in rows for n in names if n in cells))

    def setting(key: str) -> str | None:
        if len(given := {cell.lower() for cell in column(key)}) > 1:
            raise ValueError(f"it gives more than one {key}: {', '.join(sorted(given))}.")
        return next(iter(given), None)

    prompts = [(where, cells) for where, cells in rows if "prompt" in cells]
    # `values` beside prompts lists the order, unless it is just the column's name.
    label = "value" if column("value") or not prompts else "values"
    listed = column("values") if label == "value" else []
    # Each row may repeat the whole list, so only a value that outnumbers another is a duplicate.
    times = Counter(cells["values"] for _, cells in rows if listed and "values" in cells)
    if len(set(times.values())) > 1:
        raise ValueError(f"the value {times.most_common(1)[0][0]!r} is listed twice.")
    meaning = _meanings(
        [cells[label] for _, cells in rows if label in cells],
        listed if prompts else column(label) + listed,
    )
    values = list(dict.fromkeys(meaning[text] for text in listed or column(label)))
    if len(values) < 2 or not (prompts or column("template")):
        raise ValueError("it needs prompts or templates, and at least two values.")

    cycle = next(
        (
            c
            for c in (WEEKDAYS, MONTHS)
            if {str(v).lower() for v in values} == set(map(str.lower, c))
        ),
        None,
    )
    numeric = all(map(is_numeric, values))
    if not listed and (cycle or numeric):
        values.sort(key=lambda v: cycle.index(str(v).title()) if cycle else v)
    domain = domain or setting("domain") or ("circle" if cycle else "line")
    if period is None and (text := setting("period")):
        period = _number(text)
    name = column("name")[0] if len(column("name")) == 1 else name
    places = _places(rows, label, meaning)
    values.sort(key=lambda value: places.get(value, 0))

    if prompts:
        groups = _from_prompts(rows, label, meaning, values)
    else:
        groups = _from_templates(column("template"), values, domain == "circle")
        values = [value for _, value in max(groups, key=len)]
    continuous = numeric and prompts and not listed and not places and (domain == "line" or period)
    return Concept.from_groups(
        groups,
        None if continuous else values,
        domain,
        period,
        places or None,
        name=name,
        position=_position(setting("position")),
    )


def _places(rows: list[tables.Row], label: str, meaning: dict[str, Value]) -> dict[Value, float]:
    places: dict[Value, float] = {}
    for where, cells in rows:
        if {label, "coordinate"} <= cells.keys():
            value, place = meaning[cells[label]], _number(cells["coordinate"])
            if places.setdefault(value, place) != place:
                raise ValueError(
                    f"{where} puts {value!r} at the coordinate {place}, "
                    f"and an earlier row at {places[value]}."
                )
    return places


def _from_prompts(
    rows: list[tables.Row], label: str, meaning: dict[str, Value], values: list[Value]
) -> list[list[Example]]:
    """Without a group column, prompts that differ only in their values are one template's."""
    blank = templates.blanker([value for value in values if isinstance(value, str)] or ["_"])
    groups: dict[str, list[Example]] = defaultdict(list)
    for where, cells in rows:
        if ("prompt" in cells) != (label in cells):
            raise ValueError(f"{where} has no {'value' if 'prompt' in cells else 'prompt'}.")
        if "prompt" in cells:
            group = cells.get("group") or cells.get("template") or blank(cells["prompt"])
            groups[group].append((cells["prompt"], meaning[cells[label]]))
    return list(groups.values())


def _from_templates(texts: list[str], values: list[Value], closed: bool) -> list[list[Example]]:
    """On a line the first values have nothing before them, so they serve only as cues."""
    limits.count("its number of prompts", len(texts) * len(values), 1, limits.EXAMPLES)
    return [
        [
            (templates.filled(text, values, i), values[i])
            for i in range(0 if closed else reach, len(values))
        ]
        for text, reach in zip(texts, map(templates.reach, texts), strict=True)
    ]


def _meanings(texts: list[str], declared: list[str]) -> dict[str, Value]:
    """Each cell as a value: all numbers, or else text.

    Spellings that differ only in case or a last full stop are one value, spelled as it mostly is,
    unless the file declares both.
    """
    counts = Counter(declared + texts)
    numbers = [text for text in counts if _NUMBER.fullmatch(_tidy(text))]
    if len(numbers) == len(counts):
        unclear = list(filter(_GROUPED.fullmatch, numbers))
        if unclear and any("," in text for text in numbers):
            raise ValueError(
                f"the mark in {unclear[0]!r} could be for thousands or decimals. "
                "Use a point for decimals, and nothing for thousands."
            )
        return {text: _number(text) for text in counts}
    if not declared and 2 * len(numbers) > len(counts):
        stray = next(text for text in counts if text not in numbers)
        raise ValueError(
            f"most values are numbers, but {stray!r} is not. Fix it, or list `values`."
        )

    def key(text: str) -> str:
        word = normalize("NFKC", text).rstrip(".") or text
        return word.casefold() if len(word) > 1 else word  # "a" and "A" may well be two values

    usual: dict[str, str] = {}
    for text in [*declared, *sorted(counts, key=lambda text: (-counts[text], len(text)))]:
        usual.setdefault(key(text), text)
    return {text: text if text in declared else usual[key(text)] for text in counts}


def _tidy(number: str) -> str:
    return re.sub(r"(?<=\d) (?=\d{3})", "", normalize("NFKC", number)).replace("−", "-")


def _position(text: str | None) -> Position:
    if text is None or text == "marked":
        return "marked" if text else None
    return int(_number(text))


def _number(text: str) -> int | float:
    if not _NUMBER.fullmatch(_tidy(text)):
        raise ValueError(f"{text!r} is not a number.")
    number = float(_tidy(text).replace(",", "."))
    return int(number) if number.is_integer() else number
