"""A model whose geometry is known: it reads a place off its input, and names the nearest value."""

import math

import torch
from torch import nn

import manifold_steer as ms


def features(u, periods):
    """Each axis on an arc or a circle, with a second harmonic."""
    angles = u * torch.tensor([math.tau / p if p else 0.6 for p in periods])
    return torch.cat(
        [angles.cos(), angles.sin(), 0.5 * (2 * angles).cos(), 0.5 * (2 * angles).sin()], -1
    )


class Toy(nn.Module):
    """The input is the features, then two numbers that do not matter."""

    def __init__(self, nodes, periods):
        super().__init__()
        self.register_buffer("keys", features(nodes, periods))
        self.blocks = nn.ModuleList(
            nn.Linear(self.keys.shape[1] + 2, self.keys.shape[1] + 2) for _ in range(3)
        )
        for block in self.blocks:
            nn.init.eye_(block.weight), nn.init.zeros_(block.bias)

    def forward(self, x):
        h = x
        for i, block in enumerate(self.blocks):
            h = block(x if i == 1 else h)  # block 0 leads nowhere: readable, but not writable
        return (-3 * torch.cdist(h[:, :-2], self.keys).square()).softmax(-1)


def world(shape=(10,), kinds=("circle",), labels=None):
    """A wrapped model and its concept. `labels` relabels the nodes."""
    periods = [n if kind == "circle" else None for n, kind in zip(shape, kinds, strict=True)]
    nodes = torch.cartesian_prod(*(torch.arange(float(n)) for n in shape)).reshape(-1, len(shape))
    names, generator = [f"v{i}" for i in range(len(nodes))], torch.Generator().manual_seed(0)
    groups = []
    for _ in range(16):
        x = nn.functional.pad(features(nodes, periods), (0, 2))
        x[:, -2:] = torch.randn(2, generator=generator)
        x += 0.05 * torch.randn(x.shape, generator=generator)
        groups.append(list(zip(x, labels(names) if labels else names, strict=True)))
    places = dict(zip(names, nodes.tolist(), strict=True))
    concept = ms.Concept.from_groups(
        groups, names, kinds, coordinates=places, axes=("a", "b")[: len(shape)]
    )
    return ms.wrap(Toy(nodes, periods), layers="blocks"), concept
