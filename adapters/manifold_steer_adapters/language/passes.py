"""Grouping prompts into few passes with little padding."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from manifold_steer.running.adapter import Item

_SIMILAR = 0.9  # prompts down to this share of the longest's length may share its batch
_FEWEST_TOKENS = 200  # a smaller batch wastes more time than padding does


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    """Ids `[row, token]`, padded on the right."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def sharing_prefixes(items: Sequence[Item]) -> list[list[int]]:
    """The items' indices in groups, where each is a prefix of its group's first."""
    groups: list[list[int]] = []
    for index in sorted(range(len(items)), key=lambda index: items[index].data, reverse=True):
        item = items[index]
        if groups and items[groups[-1][-1]].data[: item.size] == item.data:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def by_length(items: Sequence[Item], groups: Sequence[list[int]]) -> list[list[list[int]]]:
    """Those groups in buckets of about one length, from the longest down."""
    buckets: list[list[list[int]]] = []
    longest = 0
    for group in sorted(groups, key=lambda group: -items[group[0]].size):
        size = items[group[0]].size
        is_full = buckets and len(buckets[-1]) * longest >= _FEWEST_TOKENS
        if not buckets or (is_full and size < _SIMILAR * longest):
            buckets.append([])
            longest = size
        buckets[-1].append(group)
    return buckets
