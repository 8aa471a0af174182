"""Where in a model an activation is read or written: a layer, and some of its tokens.

Every call spells tokens in the same way, and `parse_positions` is the one reader of that grammar:

| Spelling | Tokens |
|---|---|
| `None` | the model's usual site, such as a prompt's last token |
| `-3` | the token with that index, among an input's real tokens |
| `"[[May]]"` | the last token of that word's last use |
| `"marked"` | the last token of whichever word each prompt has in [[double brackets]] |
| `"+1"`, `"+2"` | the first and second token that follow the prompt: those of the answer |
| `"generated"` | the prompt's last token, and every later one |
| `"all"` | every token |
| a list | each of these |
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.concepts.values import Position

Layer = int | str
"""The index of the block whose output is meant, or the name of another place, such as "embed"."""

Positions = tuple[int | str, ...]
"""Checked positions. The empty tuple is the model's usual site."""

WORD = re.compile(r"\[\[(.+?)\]\]", re.DOTALL)
_ANSWER_TOKEN = re.compile(r"\+[1-9]\d*")
_SPANS = ("generated", "all")
_NEVER = 2**62  # a position that no text reaches


@dataclass(frozen=True)
class Site:
    """One layer, and the tokens that are meant there.

    A site of several tokens is read as their mean, and each of them is written. A site
    `by_token` is only for reading, and gives every token of the input apart: `[token, width]`.
    """

    layer: Layer
    positions: Positions = ()
    by_token: bool = field(default=False, repr=False)

    @property
    def is_span(self) -> bool:
        """Whether it runs on to the end of the text, however long that becomes."""
        return any(position in _SPANS for position in self.positions)

    @property
    def is_pooled(self) -> bool:
        """Whether it holds several tokens."""
        return self.is_span or len(self.positions) > 1

    @property
    def answer_token(self) -> int:
        """n if the site is the answer's nth token, and 0 if it is not one of the answer's."""
        return answer_token(self.positions[0]) if len(self.positions) == 1 else 0


def parse_positions(spelled: Position) -> Positions:
    """Check positions as a user spells them."""
    if spelled is None:
        return ()
    if hasattr(spelled, "tolist"):
        spelled = spelled.tolist()
    is_list = isinstance(spelled, Sequence) and not isinstance(spelled, str)
    listed = list(spelled) if is_list else [spelled]  # type: ignore[arg-type]
    if not listed:
        raise ValueError("The list of positions is empty, so no token is meant.")
    return tuple(dict.fromkeys(_checked(position) for position in listed))


def spell_positions(positions: Positions) -> Position:
    """The reverse of `parse_positions`."""
    if len(positions) > 1:
        return list(positions)
    return positions[0] if positions else None


def answer_token(position: int | str) -> int:
    """n for the position "+n", and 0 for any other."""
    is_in_answer = isinstance(position, str) and _ANSWER_TOKEN.fullmatch(position)
    return int(position) if is_in_answer else 0


def _checked(position: object) -> int | str:
    if isinstance(position, Integral) and not isinstance(position, bool):
        return int(position)
    if isinstance(position, str) and (
        position in (*_SPANS, "marked") or WORD.fullmatch(position) or answer_token(position)
    ):
        return position
    raise ValueError(
        'A position is a token\'s index, a word such as "[[May]]", "marked", "+1", "generated" '
        f'or "all", or a list of these, not {position!r}.'
    )


@dataclass(frozen=True)
class Selection:
    """Positions as numbers, for each of a batch of inputs. Tokens are counted from 0."""

    indices: Tensor  # [input, index]: single tokens
    span_starts: Tensor  # [input]: every token from this one on is selected too

    @classmethod
    def of(
        cls,
        positions: Positions,
        lengths: Sequence[int],
        words: Sequence[Mapping[str, int]] | None = None,
    ) -> "Selection":
        """Find positions in inputs of these lengths. The usual site is the last token.

        `words` gives, for each input, the tokens that only a tokenizer could find.
        """
        positions = positions or (-1,)
        singles = [position for position in positions if position not in _SPANS]
        indices, span_starts = [], []
        for row, length in enumerate(lengths):
            found = words[row] if words else {}
            indices.append([_index(position, length, found, row) for position in singles])
            if "all" in positions:
                span_starts.append(0)
            else:
                span_starts.append(length - 1 if "generated" in positions else _NEVER)
        return cls(
            torch.tensor(indices, dtype=torch.long, device="cpu"),
            torch.tensor(span_starts, device="cpu"),
        )

    @property
    def first(self) -> Tensor:
        """The earliest selected token `[input]`."""
        return torch.cat([self.indices, self.span_starts[:, None]], dim=1).amin(dim=1)

    def mask(self, places: Tensor) -> Tensor:
        """Which slots `[input, slot]` are selected, given each one's place in its text.

        Padding has the place -1.
        """
        indices = rearrange(self.indices, "input index -> input 1 index")
        is_listed = (places[..., None] == indices).any(dim=-1)
        return is_listed | (places >= self.span_starts[:, None])


def _index(position: int | str, length: int, words: Mapping[str, int], row: int) -> int:
    if isinstance(position, int):
        if not -length <= position < length:
            raise ValueError(f"Input {row} has {length} tokens, and so no position {position}.")
        return position % length
    if position in words:
        return words[position]
    if answer_token(position):
        return length - 1 + answer_token(position)
    raise ValueError(f"The position {position!r} needs a language model, and a prompt as text.")
