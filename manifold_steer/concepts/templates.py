"""Prompts from templates, and templates from prompts."""

import re
from collections.abc import Callable, Sequence

from manifold_steer.concepts.values import Value

BACK = {"value": 0, "x": 1, "w": 2, "v": 3}
"""Each placeholder, and how many steps before the answer its value lies."""

_PLACEHOLDER = re.compile(r"\{(" + "|".join(BACK) + r")\}")


def reach(template: str) -> int:
    """How many steps back a template looks."""
    if not (names := _PLACEHOLDER.findall(template)):
        raise ValueError(
            f"The template {template!r} has no placeholder. Write {{value}} for the value itself, "
            "or {x} for the one before it."
        )
    return max(BACK[name] for name in names)


def filled(template: str, values: Sequence[Value], answer: int) -> str:
    """The prompt whose right answer is `values[answer]`. Other braces are left as text."""
    return _PLACEHOLDER.sub(lambda m: str(values[(answer - BACK[m[1]]) % len(values)]), template)


def blanker(words: Sequence[object]) -> Callable[[str], str]:
    """A function that blanks these words and all numbers, so that one template's prompts match."""
    listed = sorted({str(word).lower() for word in words}, key=len, reverse=True)
    pattern = re.compile(
        rf"(?<!\w)(?:{'|'.join(map(re.escape, listed))})(?!\w)|\d+(?:[.,]\d+)*", re.I
    )
    return lambda prompt: pattern.sub("_", prompt)
