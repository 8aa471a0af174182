"""Prompts from templates, and templates from prompts."""

import re
from collections.abc import Callable, Sequence

from manifold_steer.concepts.values import Value

_STEPS_BACK = {"value": 0, "x": 1, "w": 2, "v": 3}
"""Each placeholder, and how many steps before the answer its value lies."""

_PLACEHOLDER = re.compile(r"\{(" + "|".join(_STEPS_BACK) + r")\}")


def reach(template: str) -> int:
    """How many steps back a template looks."""
    if not (names := _PLACEHOLDER.findall(template)):
        raise ValueError(
            f"The template {template!r} has no placeholder. Write {{value}} for the value itself, "
            "or {x} for the one before it."
        )
    return max(_STEPS_BACK[name] for name in names)


def filled(template: str, values: Sequence[Value], answer: int) -> str:
    """The prompt whose right answer is `values[answer]`. Other braces are left as text."""

    def value_for(placeholder: re.Match[str]) -> str:
        index = (answer - _STEPS_BACK[placeholder[1]]) % len(values)
        return str(values[index])

    return _PLACEHOLDER.sub(value_for, template)


def blanker(words: Sequence[object]) -> Callable[[str], str]:
    """A function that blanks these words and all numbers, so that one template's prompts match."""
    # The longest come first, so that "New York" is blanked whole where "New" is also a word.
    longest_first = sorted({str(word).lower() for word in words}, key=len, reverse=True)
    any_word = "|".join(map(re.escape, longest_first))
    any_number = r"\d+(?:[.,]\d+)*"
    pattern = re.compile(rf"(?<!\w)(?:{any_word})(?!\w)|{any_number}", re.IGNORECASE)
    return lambda prompt: pattern.sub("_", prompt)
