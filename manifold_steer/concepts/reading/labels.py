"""What a file's labels mean, and what order they have."""

import difflib
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from unicodedata import normalize

from manifold_steer import numerals
from manifold_steer.concepts.calendars import calendar_order, calendar_places
from manifold_steer.concepts.reading.schema import Label
from manifold_steer.concepts.values import Value


@dataclass(frozen=True)
class Labels:
    value_of: dict[Label, Value]  # what each typed label stands for
    values: list[Value]  # in order
    places: dict[Value, float] | None = None  # of numbers that had to stay text, such as "07"
    is_cycle: bool = False  # whether they are all the weekdays, or all the months
    is_ordered: bool = True  # False if their order is only that in which they first appear


def read_labels(
    used: Sequence[Label],
    listed: Sequence[Label],
    *,
    separator: str,
    fill_templates: bool,
    are_spoken: bool,
) -> Labels:
    """Interpret the labels of one file.

    Args:
        used: the label of each row, in the file's order.
        listed: the labels that the file declares, in order. It may declare none.
        separator: between the file's cells, which hints at its decimal mark.
        fill_templates: whether the labels go into templates. Their order is then meant.
        are_spoken: whether the model will say or see the labels. Their spelling then matters.
    """
    typed = list(dict.fromkeys([*listed, *used]))
    if any(isinstance(label, tuple) for label in typed):
        value_of = {label: _tuple_value(label) for label in typed}
        return Labels(value_of, [value_of[label] for label in listed or typed])

    texts, uses = [str(label) for label in typed], Counter(map(str, used))
    declared = [str(label) for label in listed]
    words = [text for text in texts if not numerals.is_number(text)]
    if not words:
        return _numbers(texts, uses, declared, separator, fill_templates, are_spoken)
    if not (declared or fill_templates) and 2 * len(words) < len(texts):
        raise ValueError(
            f"most values are numbers, but {words[0]!r} is not. Fix it, or list `values`."
        )
    return _words(texts, uses, declared, fill_templates)


def read_numbers(texts: Sequence[str], separator: str) -> dict[str, int | float]:
    """The number that each text of one column stands for."""
    for text in texts:
        if not numerals.is_number(text):
            raise ValueError(f"{text!r} is not a number.")
    try:
        mark = numerals.decimal_mark(texts, separator)
    except numerals.AmbiguousNumberError as error:
        raise ValueError(
            f"{error} Write no mark for thousands, and give decimals a point and other than "
            "three digits."
        ) from None
    numbers = {text: numerals.parse(text, mark) or 0.0 for text in texts}
    return {
        text: int(number) if number.is_integer() else number for text, number in numbers.items()
    }


def _tuple_value(label: Label) -> Value:
    if isinstance(label, str):
        raise ValueError(f"most values have several parts, but {label!r} has one.")
    parts = []
    for part in label:
        parts.append(read_numbers([part], ",")[part] if numerals.is_number(part) else part)
    return tuple(parts)


def _numbers(
    texts: list[str],
    uses: Counter[str],
    listed: list[str],
    separator: str,
    fill_templates: bool,
    are_spoken: bool,
) -> Labels:
    order_is_meant = bool(listed) or fill_templates
    if _are_versions(listed or texts, order_is_meant, are_spoken):
        return Labels({text: text for text in texts}, list(listed or texts))

    numbers = read_numbers(texts, separator)
    ordered = listed or texts
    counts_down = order_is_meant and _is_sorted([-numbers[text] for text in ordered])
    if not listed and not counts_down:
        ordered = sorted(texts, key=numbers.__getitem__)

    respelt = [text for text in texts if text != str(numbers[text])]
    if not order_is_meant:
        # In rows of data, 12.0 is how a table writes 12. But 07 and a recurring 2.50 are meant.
        recurs = 2 * len(texts) <= uses.total()
        meant = r"-?0\d+|-?\d+\.\d*[1-9]0+" if recurs else r"-?0\d+"
        respelt = [text for text in respelt if re.fullmatch(meant, text)]
        respelt = [text for text in respelt if float(text) == numbers[text]]  # not 1.500 for 1500
    is_one_spelling_each = len(set(numbers.values())) == len(texts)
    if are_spoken and respelt and is_one_spelling_each:
        places: dict[Value, float] = {text: numbers[text] for text in ordered}
        return Labels({text: text for text in texts}, list(ordered), places)
    values = [numbers[text] for text in ordered]
    return Labels(
        {text: numbers[text] for text in texts}, list(values if listed else dict.fromkeys(values))
    )


def _are_versions(texts: list[str], order_is_meant: bool, are_spoken: bool) -> bool:
    """Whether labels such as 3.9 and 3.10 count up after the point, unlike decimal numbers."""
    if not all(re.fullmatch(r"\d+\.(0|[1-9]\d?)", text) for text in texts):
        return False
    as_versions = [tuple(map(int, text.split("."))) for text in texts]
    as_decimals = [float(text) for text in texts]
    if order_is_meant:
        runs_as_versions = _is_sorted(as_versions) or _is_sorted(as_versions[::-1])
        runs_as_decimals = _is_sorted(as_decimals) or _is_sorted(as_decimals[::-1])
        return runs_as_versions and not runs_as_decimals
    for major, minor in as_versions:
        if are_spoken and minor == 10 and (major, 9) in as_versions:
            raise ValueError(
                f"'{major}.10' could come before or after '{major}.9'. List the `values` in order."
            )
    return False


def _is_sorted(items: list[Any]) -> bool:
    """Whether the items rise, with no repeats."""
    return items == sorted(set(items))


def _words(texts: list[str], uses: Counter[str], listed: list[str], fill_templates: bool) -> Labels:
    """Spellings that differ only in case or a last full stop are one value, unless listed."""
    declared = listed or (texts if fill_templates else [])
    usual_spelling: dict[str, str] = {}
    for text in [*declared, *sorted(texts, key=lambda text: (-uses[text], len(text)))]:
        usual_spelling.setdefault(_folded(text), text)
    value_of: dict[Label, Value] = {
        text: text if text in declared else usual_spelling[_folded(text)] for text in texts
    }
    values = list(listed or dict.fromkeys(value_of[text] for text in texts))

    try:
        calendar = calendar_places(values)
    except ValueError:
        if not listed:
            raise
        calendar = None  # The user has said what the values are.
    if calendar is None:
        if not declared:
            _refuse_rare_misspelling(Counter(str(value_of[text]) for text in uses.elements()))
        return Labels(value_of, values, is_ordered=bool(declared))

    places, length = calendar
    steps = {(places[b] - places[a]) % length for a, b in pairwise(values)}
    if not listed and not (fill_templates and steps in ({1}, {length - 1})):
        values = calendar_order(places, length)
    return Labels(value_of, values, is_cycle=len(values) == length)


def _folded(text: str) -> str:
    word = normalize("NFKC", text).rstrip(".") or text
    return word.casefold() if len(word) > 1 else word  # "a" and "A" may well be two values.


def _refuse_rare_misspelling(counts: Counter[str]) -> None:
    """A label that is both rare and nearly the same as a common one would become a value."""
    typical = statistics.median_high(counts.values())
    common = [word for word, count in counts.items() if 4 * count > typical]
    for word in counts.keys() - common:
        near = difflib.get_close_matches(word, common, n=1, cutoff=0.8)
        if near and not re.search(r"\d", word):
            raise ValueError(
                f"{word!r} is in only {counts[word]} of the rows, and {near[0]!r} is in "
                f"{counts[near[0]]}. Fix it, or list the `values` if both are meant."
            )
