"""The English names of weekdays and months, whose order needs no declaring."""

from collections.abc import Sequence

from manifold_steer.concepts.values import Value

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def calendar_places(values: Sequence[Value]) -> tuple[dict[Value, int], int] | None:
    """Each value's place in the week or the year, and the length of that cycle.

    Names may be shortened, as in "Sept." or "tue". The result is None unless the values are
    weekdays or months. If nearly all of them are, the odd one is taken for a mistake.
    """
    for names, unit in ((WEEKDAYS, "weekday"), (MONTHS, "month")):
        places = {value: _place(value, names) for value in values}
        named = {value: place for value, place in places.items() if place is not None}
        if len(named) < max(2, 0.75 * len(values)):
            continue
        if others := [value for value in values if value not in named]:
            raise ValueError(
                f"{others[0]!r} is not a {unit}, as the other values are. "
                "Fix it, or list the `values` in order."
            )
        first_at: dict[int, Value] = {}
        for value, place in named.items():
            if first_at.setdefault(place, value) != value:
                raise ValueError(
                    f"{first_at[place]!r} and {value!r} are the same {unit}. Spell it one way."
                )
        return named, len(names)
    return None


def calendar_order(places: dict[Value, int], length: int) -> list[Value]:
    """The values in the calendar's order, starting after the widest gap: November to February."""
    ordered = sorted(places, key=places.__getitem__)
    gaps = [(places[value] - places[ordered[i - 1]]) % length for i, value in enumerate(ordered)]
    start = gaps.index(max(gaps))
    return ordered[start:] + ordered[:start]


def _place(value: Value, names: Sequence[str]) -> int | None:
    word = str(value).casefold().rstrip(".")
    for place, name in enumerate(names):
        if word == name.casefold() or (3 <= len(word) <= 5 and name.casefold().startswith(word)):
            return place
    return None
