"""What a concept's examples are made of."""

from collections.abc import Sequence
from typing import Any

Value = str | int | float | tuple[Any, ...]
"""A label: a word, a number, or a tuple with one of those for each axis."""

Example = tuple[Any, Value]
"""An input for the model, and its right value."""

Position = int | str | Sequence[int | str] | None
"""Which tokens: an index, a word such as "[[May]]", "marked", "generated", "all", or a list."""


def plain(value: Any) -> Value:
    """A value made of Python's own types, so that it can be a dict's key and can be saved."""
    if hasattr(value, "tolist"):  # It is a NumPy or torch number or array.
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(plain(part) for part in value)
    if not isinstance(value, str | int | float):
        raise ValueError(f"A value is text, a number or a tuple of them, not {value!r}.")
    return value


def is_numeric(value: Value) -> bool:
    """Whether a value is a number, or a tuple of numbers. True and False do not count."""
    parts = value if isinstance(value, tuple) else (value,)
    return all(isinstance(part, int | float) and not isinstance(part, bool) for part in parts)
