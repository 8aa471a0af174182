"""The part of each prompt that a write can change, and copies of it side by side."""

from collections.abc import Sequence

import torch
from einops import repeat
from torch import Tensor

from manifold_steer.running.adapter import Item
from manifold_steer.running.site import Site
from manifold_steer_adapters.language.answers import AnswerTree
from manifold_steer_adapters.language.branches import Branches
from manifold_steer_adapters.language.layout import Layout
from manifold_steer_adapters.language.prompts import selection


def tail_starts(items: Sequence[Item], sites: Sequence[Site]) -> Tensor:
    """`[input]`: the first token of each prompt that a write can change, or else its last."""
    starts = torch.tensor([item.size - 1 for item in items], device="cpu")
    for positions in {site.positions for site in sites}:
        starts = torch.minimum(starts, selection(positions, items).first)
    return starts


class Tails:
    """Prompts, each followed by the answers' tree.

    A prompt's tail is all that a write at some sites can change: the first of their tokens, the
    rest of the prompt, and the tree.

    Attributes:
        ids, layout: of the whole rows, `[input, slot]`.
        node_slots: `[input, node]`, where each node's next-token distribution is read.
        starts: `[input]`, each tail's first slot.
        slots: `[input, tail]`, all of its slots. A short tail repeats the row's last one.
        places: `[input, tail]`, their places in the text.
    """

    def __init__(self, items: Sequence[Item], tree: AnswerTree, sites: Sequence[Site] = ()) -> None:
        rows = Branches([[item] for item in items], tree)
        self.ids, self.layout, self.node_slots = rows.ids, rows.layout, rows.node_slots

        self.starts = tail_starts(items, sites)
        length = int((self.node_slots[:, -1] - self.starts).max()) + 1
        self.slots = (self.starts[:, None] + torch.arange(length)).clamp_max(self.ids.shape[1] - 1)
        self.places = self.layout.positions.gather(1, self.slots)

    def copies(self, count: int) -> tuple[Layout, Tensor]:
        """So many tails after the cached row: their layout, and slots `[input, copy, node]`."""
        inputs, length = self.slots.shape
        sees = self.layout.sees[torch.arange(inputs)[:, None], self.slots]  # [input, tail, slot]
        sees_prefix = sees & (torch.arange(sees.shape[2]) < self.starts[:, None, None])
        sees_tail = sees.gather(2, repeat(self.slots, "input key -> input q key", q=length)).tril()
        copy_of = torch.arange(count).repeat_interleave(length)
        sees_own_copy = sees_tail.repeat(1, count, count) & (copy_of[:, None] == copy_of)
        layout = Layout(
            torch.cat([self.layout.key_positions, self.places.repeat(1, count)], dim=1),
            torch.cat([sees_prefix.repeat(1, count, 1), sees_own_copy], dim=2),
        )
        within_tail = self.node_slots - self.starts[:, None]
        return layout, within_tail[:, None] + length * torch.arange(count)[:, None]
