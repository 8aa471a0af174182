"""The keys that a concept file may use, and what each may hold. Every format shares them."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from manifold_steer import numerals
from manifold_steer.concepts.texts import PAIR_FIELDS, is_message

Label = str | tuple[str, ...]
"""A value as it was typed. On several axes it may have several parts."""


@dataclass(frozen=True)
class Row:
    where: str  # such as "line 7", for messages
    # The checked cells, under `KEYS`. A document's top level adds three more keys: "about",
    # "share" (of the examples to hold out) and "subject" (the value that the row describes).
    cells: dict[str, Any]
    extras: dict[str, Any] = field(default_factory=dict)  # the columns that the schema lacks
    separator: str = ","  # between the cells of a table, which hints at its decimal mark


def _text(cell: Any) -> str:
    """Spaces at its ends are kept, since they are part of a prompt."""
    if not isinstance(cell, str):
        raise ValueError("must be text or a number")
    return normalize("NFC", str(cell))  # macOS stores an accent apart from its letter.


def _word(cell: Any) -> str:
    return _text(cell).strip()


def _keyword(cell: Any) -> str:
    """For the schema's own words, where the way they are typed cannot matter."""
    return normalize("NFKC", _word(cell)).lower().rstrip(".")


def _input(cell: Any) -> Any:
    """Text, a chat, or a list of token ids."""
    if not isinstance(cell, list):
        return _text(cell)
    if all(isinstance(part, str) and part.isdecimal() for part in cell):
        return [int(part) for part in cell]
    if not all(map(is_message, cell)):
        raise ValueError("must be text, token ids, or messages with a role and content")
    return [{"role": str(part["role"]), "content": str(part["content"])} for part in cell]


def label(cell: Any) -> Label:
    return tuple(map(_word, cell)) if isinstance(cell, list) else _word(cell)


def number(cell: Any) -> int | float:
    """A lone number, in which a point is always the decimal mark."""
    text = _word(cell)
    with_point, with_comma = numerals.parse(text, "."), numerals.parse(text, ",")
    if "," in text and None not in (with_point, with_comma):
        raise ValueError(f"is {text!r}, whose mark could be for thousands or decimals")
    parsed = with_comma if with_point is None else with_point
    if parsed is None:
        raise ValueError(f"must be a number, not {text!r}")
    return int(parsed) if parsed.is_integer() else parsed


def _whole_number(cell: Any) -> int:
    if not isinstance(parsed := number(cell), int):
        raise ValueError(f"must be a whole number, not {cell!r}")
    return parsed


def _one_or_several(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A table's cell has no lists, so there they are written in brackets: [1, 2]."""

    def read_all(cell: Any) -> Any:
        if isinstance(cell, str) and (
            inside := re.fullmatch(r"[(\[](?!\[)(.*)[)\]]", cell.strip())
        ):
            cell = [part.strip(" '\"") for part in inside[1].split(",")]
        return tuple(map(read, cell)) if isinstance(cell, list) else read(cell)

    return read_all


def _period(cell: Any) -> float | None:
    is_blank = cell is None or _keyword(cell) in ("", "none", "null", "~")
    return None if is_blank else number(cell)


def _position(cell: Any) -> Any:
    # Without quotes, YAML takes the word [[May]] for a list within a list.
    if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], list):
        return f"[[{_word(cell[0][0] if len(cell[0]) == 1 else None)}]]"
    if isinstance(cell, list):
        return [_position(part) for part in cell]

    def one_position(part: Any) -> int | str:
        word = _word(part)
        if word.lower() in ("marked", "generated", "all"):
            return word.lower()
        if word.startswith("[[") and word.endswith("]]"):
            return word
        if not numerals.is_number(word):
            raise ValueError(
                f"must be a token's index, a [[word]], marked, generated or all, not {word!r}"
            )
        return _whole_number(word)

    positions = _one_or_several(one_position)(cell)
    return list(positions) if isinstance(positions, tuple) else positions


def _is_held_out(cell: Any) -> bool:
    word = _keyword(cell)
    if word in ("true", "yes", "1", "test", "validation", "valid", "val", "dev", "eval"):
        return True
    if word in ("false", "no", "0", "train", "training"):
        return False
    raise ValueError(f"must be true or false, or train or test, not {cell!r}")


def _answers(cell: Any) -> tuple[str, ...]:
    return tuple(map(_word, cell if isinstance(cell, list) else _text(cell).split("|")))


@dataclass(frozen=True)
class Key:
    read: Callable[[Any], Any]  # checks a cell, and gives what it means
    other_spellings: tuple[str, ...] = ()


_POSITIVE_NAMES, _NEGATIVE_NAMES = zip(*PAIR_FIELDS, strict=True)

KEYS = {
    # These say something of one example.
    "prompt": Key(_input, ("prompts", "text", "texts", "input", "sentence", "messages")),
    "template": Key(_text, ("templates",)),
    "value": Key(label, ("label", "labels", "answer")),
    "group": Key(_word, ("groups",)),
    "held_out": Key(_is_held_out, ("heldout", "split")),
    "positive": Key(_input, _POSITIVE_NAMES),
    "negative": Key(_input, _NEGATIVE_NAMES),
    # These say something of one value.
    "values": Key(label),
    "coordinate": Key(_one_or_several(_word), ("coordinates", "order")),
    "answers": Key(_answers),
    "instruction": Key(_text, ("instructions",)),
    # These say something of the whole concept.
    "kind": Key(_keyword),
    "name": Key(_word),
    "domain": Key(_one_or_several(_keyword)),
    "period": Key(_one_or_several(_period)),
    "axes": Key(_one_or_several(_word)),
    "position": Key(_position, ("positions",)),
    "bins": Key(_one_or_several(_whole_number)),
}

_KEY_OF_SPELLING = {
    spelling: name for name, key in KEYS.items() for spelling in (name, *key.other_spellings)
}


@lru_cache(maxsize=1024)
def plain_key(name: str) -> str:
    """A key or column's name, without the differences that people do not mean."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def schema_key(name: str) -> str | None:
    """The schema's key for one of its spellings."""
    return _KEY_OF_SPELLING.get(plain_key(name))


@lru_cache(maxsize=1024)  # Every line of a JSON Lines file asks about the same names.
def nearest_key(name: str, more: tuple[str, ...] = (), cutoff: float = 0.6) -> str | None:
    close = difflib.get_close_matches(plain_key(name), [*_KEY_OF_SPELLING, *more], 1, cutoff)
    return close[0] if close else None


@dataclass(frozen=True)
class Columns:
    """Which of the user's columns is which key, given the ones that the caller has named."""

    text: str | None = None
    value: str | None = None
    axes: Sequence[str] = ()

    def keys(self, names: Sequence[str]) -> list[str | None]:
        """The key of each column, or None for a column that the schema does not know."""
        chosen = {"prompt": self.text, "value": self.value}
        named = {plain_key(name): key for key, name in chosen.items() if name is not None}
        axes = set(map(plain_key, self.axes))
        keys: list[str | None] = []
        for name in map(plain_key, names):
            key = named.get(name) or schema_key(name)
            is_displaced = name not in named and (name in axes or key in named.values())
            keys.append(None if is_displaced else key)
        return keys

    def refuse_misspelt(self, where: str, names: Sequence[str]) -> None:
        """Rows may have columns of the user's own, unless one is a slip for an absent key."""
        keys = self.keys(names)
        for name, key in zip(names, keys, strict=True):
            if key is not None or schema_key(name) or plain_key(name) in map(plain_key, self.axes):
                continue
            near = nearest_key(name, cutoff=0.8)
            if near and abs(len(near) - len(plain_key(name))) <= 1 and schema_key(near) not in keys:
                raise ValueError(
                    f"{where} has {name!r}, which is no key. Did you mean {near!r}? "
                    "If not, rename it."
                )


def checked_row(
    where: str, cells: Iterable[tuple[str, str | None, Any]], separator: str = ","
) -> Row:
    """A row from its `(name in the file, key, cell)` triples. Blank cells are left out."""
    row = Row(where, {}, separator=separator)
    for name, key, cell in cells:
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            continue
        if key is None:
            row.extras[plain_key(name)] = cell
        elif key in row.cells:
            raise ValueError(
                f"{where}: two columns give the {key}. Remove one, or name the right one with "
                "text= or value=."
            )
        else:
            try:
                row.cells[key] = KEYS[key].read(cell)
            except ValueError as error:
                raise ValueError(f"{where}: {name} {error}.") from None
    return row


def keyed_row(where: str, cells: Mapping[str, Any]) -> Row:
    """A row whose cells are already under the schema's keys."""
    return checked_row(where, [(key, key, cell) for key, cell in cells.items()])


def distinct_cells(rows: list[Row], key: str) -> list[Any]:
    """The distinct cells under a key, in order."""
    cells = {repr(row.cells[key]): row.cells[key] for row in rows if key in row.cells}
    return list(cells.values())


def extra_columns(rows: list[Row]) -> list[str]:
    """The names of the columns that are the user's own."""
    return list(dict.fromkeys(name for row in rows for name in row.extras))


def setting(rows: list[Row], key: str) -> Any:
    """What the file says of the whole concept. A table may repeat it on any of its rows."""
    given = distinct_cells(rows, key)
    if len(given) > 1:
        raise ValueError(f"it gives more than one {key}: {given[0]!r} and {given[1]!r}.")
    return given[0] if given else None
