"""JSON and YAML as plain lists and dicts, in which every word and number stays as it was typed."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

_DEEPEST = 32
_TOO_DEEP = f"its lists and keys are nested more than {_DEEPEST} deep."


class Unquoted(str):
    """Text that stood without quotes, so that it may also be meant as a number, true or false."""


def load_json(text: str) -> Any:
    """Raises `json.JSONDecodeError` if the text is not one JSON value."""
    try:
        document = json.loads(
            text,
            parse_int=Unquoted,
            parse_float=Unquoted,
            parse_constant=lambda _: None,  # pandas writes NaN for a missing cell.
            object_pairs_hook=_without_repeats,
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check_size(document, len(text))
    return document


def load_yaml(text: str) -> Any:
    import yaml

    # The base loader makes only text, lists and dicts, so it can run no code from the file.
    class Loader(yaml.BaseLoader):
        def construct_scalar(self, node: Any) -> str:
            if node.style in ("|", ">"):  # The line break that ends a block is only layout.
                return node.value.rstrip("\n")
            return Unquoted(node.value) if node.style is None else node.value

        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            return _without_repeats(self.construct_pairs(node, deep))

    try:
        document = yaml.load(text, Loader=Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check_size(document, len(text))
    return document


def with_types(part: Any) -> Any:
    """Part of a document, with its unquoted numbers, true, false and null as Python's."""
    if isinstance(part, dict):
        return {str(key): with_types(item) for key, item in part.items()}
    if isinstance(part, list):
        return [with_types(item) for item in part]
    if isinstance(part, Unquoted):
        try:
            return json.loads(part)
        except json.JSONDecodeError:
            return str(part)
    return part


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Both formats would otherwise keep the last of two equal keys, in silence."""
    pairs = [(key, _as_typed(item)) for key, item in pairs]
    if not all(isinstance(key, str) for key, _ in pairs):
        raise ValueError(
            "a key must be text. Put quotes round a template that starts with a brace."
        )
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"the key {key!r} is given twice. Join the two, or remove one.")
    return dict(pairs)


def _as_typed(item: Any) -> Any:
    """JSON's true and false, as the words that they are in YAML."""
    if isinstance(item, list):
        return [Unquoted(json.dumps(part)) if isinstance(part, bool) else part for part in item]
    return Unquoted(json.dumps(item)) if isinstance(item, bool) else item


def _check_size(document: Any, characters: int) -> None:
    """A few lines of YAML aliases can stand for billions of items."""
    budget = 10 * characters + 10_000
    unvisited = [(document, 0)]
    while unvisited:
        part, depth = unvisited.pop()
        if depth > _DEEPEST:
            raise ValueError(_TOO_DEEP)
        if isinstance(part, dict | list):
            budget -= len(part)
            items = part.values() if isinstance(part, dict) else part
            unvisited += [(item, depth + 1) for item in items]
        if budget < 0:
            raise ValueError("its aliases stand for far more than the file holds. Write them out.")
