"""Grouping prompts into few passes with little padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from manifold_steer.running.adapter import Item

_SIMILAR = 0.9  # prompts down to this share of the longest's length may share its batch
_FEWEST_TOKENS = 200  # a smaller batch wastes more time than padding does
_PASS_COST = 16  # in tokens; a row that needs more padding is better off in another batch


@dataclass
class Row:
    """Prompts that share one row of a pass."""

    indices: list[int]
    length: int  # in slots


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    """Ids `[row, token]`, padded on the right."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def members(rows: Sequence[Row]) -> tuple[list[int], Tensor]:
    """The prompts of some rows in one list, and the row `[prompt]` of each."""
    indices = [index for row in rows for index in row.indices]
    return indices, torch.tensor([number for number, row in enumerate(rows) for _ in row.indices])


def sharing_prefixes(items: Sequence[Item]) -> list[Row]:
    """Rows in which each prompt is a prefix of the first."""
    rows: list[Row] = []
    for index in sorted(range(len(items)), key=lambda index: items[index].data, reverse=True):
        item = items[index]
        if rows and items[rows[-1].indices[-1]].data[: item.size] == item.data:
            rows[-1].indices.append(index)
        else:
            rows.append(Row([index], item.size))
    return rows


def by_length(rows: Sequence[Row]) -> list[list[Row]]:
    """Rows in buckets of about one length, from the longest down."""
    buckets: list[list[Row]] = []
    longest = 0
    for row in sorted(rows, key=lambda row: -row.length):
        is_full = buckets and len(buckets[-1]) * longest >= _FEWEST_TOKENS
        is_costly = is_full or longest - row.length > _PASS_COST
        if not buckets or (is_costly and row.length < _SIMILAR * longest):
            buckets.append([])
            longest = row.length
        buckets[-1].append(row)
    return buckets
