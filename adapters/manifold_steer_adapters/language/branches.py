"""Prompts that begin alike, packed into one row so that each shared token runs once."""

from collections.abc import Sequence

import torch

from manifold_steer.running.adapter import Item
from manifold_steer_adapters.language.answers import AnswerTree
from manifold_steer_adapters.language.layout import Layout
from manifold_steer_adapters.language.passes import Row, padded
from manifold_steer_adapters.language.prompts import Tokens

# Attention grows with the square of a row, so a row takes only this many slots beyond a prompt.
_MOST_ADDED_SLOTS = 192


class Branches:
    """Rows of prompts, each followed by the answers' tree. A row holds each distinct prefix once.

    Attributes:
        ids, layout: of the rows, `[row, slot]`.
        slots: `[prompt, token]`, where each of a prompt's tokens is.
        node_slots: `[prompt, node]`, where each node's next-token distribution is read.
    """

    def __init__(self, rows: Sequence[Sequence[Item]], tree: AnswerTree) -> None:
        packed = [_TokenTree() for _ in rows]
        slots, node_slots = [], []
        for row, items in zip(packed, rows, strict=True):
            for item in items:
                slots.append(row.add(item.data))
                last = slots[-1][-1]
                node_slots.append([last, *(row.add(node, last)[-1] for node in tree.nodes[1:])])
        self.slots, self.node_slots = padded(slots), torch.tensor(node_slots)
        self.ids = padded([row.ids for row in packed])

        # Each slot sees itself and all that its parent sees. Padding sees itself and the first.
        parents = padded([row.parents for row in packed]).clamp_min(0)
        sees = torch.eye(parents.shape[1], dtype=torch.bool).repeat(len(rows), 1, 1)
        for slot in range(1, parents.shape[1]):
            sees[:, slot] |= sees[torch.arange(len(rows)), parents[:, slot]]
        self.layout = Layout(sees.sum(dim=2) - 1, sees)


class _TokenTree:
    """One row. Its prompts must all begin with the same token."""

    def __init__(self) -> None:
        self.ids: list[int] = []
        self.parents: list[int] = []  # the slot of the token before, and -1 for the first
        self._slot_of: dict[tuple[int, int], int] = {}  # by parent and token

    def add(self, tokens: Tokens, parent: int = -1) -> list[int]:
        """The slots of some tokens that follow a slot."""
        slots = []
        for token in tokens:
            if (parent, token) not in self._slot_of:
                self._slot_of[parent, token] = len(self.ids)
                self.ids.append(token)
                self.parents.append(parent)
            parent = self._slot_of[parent, token]
            slots.append(parent)
        return slots


def sharing_beginnings(items: Sequence[Item], tree: AnswerTree) -> list[Row]:
    """Rows of prompts that have at least their first token in common."""
    rows: list[Row] = []
    previous: Tokens = ()
    for index in sorted(range(len(items)), key=lambda index: items[index].data):
        tokens = items[index].data
        shared = _shared_length(previous, tokens)
        added = len(tokens) - shared + len(tree.nodes) - 1
        if shared and rows[-1].length + added <= len(tokens) + _MOST_ADDED_SLOTS:
            rows[-1].indices.append(index)
            rows[-1].length += added
        else:
            rows.append(Row([index], shared + added))
        previous = tokens
    return rows


def _shared_length(first: Tokens, second: Tokens) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
