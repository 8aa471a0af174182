"""Many continuations of a prompt in one row: who sits at which position, and who sees whom."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from manifold_steer.running.adapter import Item
from manifold_steer_adapters.language.answers import AnswerTree


@dataclass(frozen=True)
class Layout:
    """The queries are the last of the keys; the keys before them are in the cache."""

    keys: Tensor  # [row, key]: their positions
    sees: Tensor  # [row, query, key], boolean

    @property
    def positions(self) -> Tensor:
        return self.keys[:, -self.sees.shape[1] :]

    def mask(self, window: int | None = None) -> Tensor:
        """`[row, 1, query, key]`, boolean."""
        if window is None:
            return self.sees[:, None]
        return (self.sees & (self.positions[..., None] - self.keys[:, None] < window))[:, None]


class Tails:
    """Prompts, each followed by the answers' tree.

    A prompt's tail is all that a write can change: the site, the tokens after it, and the tree.
    """

    def __init__(self, items: Sequence[Item], tree: AnswerTree) -> None:
        sizes, self.sites = torch.tensor([(item.size, item.position) for item in items]).T
        extra, slot = len(tree.nodes) - 1, torch.arange(int(sizes.max()) + len(tree.nodes) - 1)
        tokens = tuple(node[-1] for node in tree.nodes[1:])
        self.ids = torch.tensor([(x.data + tokens + (0,) * len(slot))[: len(slot)] for x in items])

        # The prompt's last token is the tree's root. Padding counts as the root too, unseen.
        node = slot - (sizes[:, None] - 1)
        in_tree = (node >= 0) & (node <= extra)
        node = torch.where(in_tree, node, 0)
        positions = torch.minimum(slot, sizes[:, None] - 1) + tree.depths[node]
        sees = (slot[:, None] >= slot) & tree.sees[node[:, :, None], node[:, None]]
        self.layout = Layout(positions, sees)

        self.read = sizes[:, None] - 1 + torch.arange(extra + 1)  # [input, node]: their slots
        length = int((sizes - self.sites).max()) + extra
        self.slots = (self.sites[:, None] + torch.arange(length)).clamp_max(len(slot) - 1)

    def copies(self, k: int) -> tuple[Layout, Tensor]:
        """The layout of k tails after the cached row, and the nodes' slots `[input, k, node]`."""
        rows, length = torch.arange(len(self.slots))[:, None], self.slots.shape[1]
        sees = self.layout.sees[rows, self.slots]  # [input, tail, slot]
        before = sees & (torch.arange(sees.shape[2]) < self.sites[:, None, None])
        within = sees.gather(2, self.slots[:, None].expand(-1, length, -1)).tril()
        copy = torch.arange(k).repeat_interleave(length)
        among = within.repeat(1, k, k) & (copy[:, None] == copy)
        keys = torch.cat([self.layout.keys, self.layout.keys[rows, self.slots].repeat(1, k)], dim=1)
        read = (self.read - self.sites[:, None])[:, None] + length * torch.arange(k)[:, None]
        return Layout(keys, torch.cat([before.repeat(1, k, 1), among], dim=2)), read
