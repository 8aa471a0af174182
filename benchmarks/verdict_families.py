"""Small models whose true shape is known, for measuring how often the verdict is wrong.

Each model keeps a key for every value. An input is a key, plus an offset that its template adds,
plus noise, and the output is a softmax over how near the activation is to each key. So every model
does its task and, unless its write is cut off, can be steered through its keys in any order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

import manifold_steer as ms

WIDTH = 24
TEMPLATES = 12

Keys = Callable[[Tensor], Tensor]  # from coordinates in [0, 1), [value, axis], to [value, dim]


@dataclass(frozen=True)
class Family:
    """A kind of model, and the concept that is declared for it.

    Attributes:
        keys: the true places of the values.
        domain: the declared shape.
        is_real: whether the claim of geometry is true.
        quirk: the most that a key strays from its true place, as a share of the shape's radius.
        reach: how much of the written site the output depends on.
        readout: "shifted" reads each value as the one half-way round, and "vector" also does not
            say what its outputs mean.
    """

    keys: Keys
    domain: tuple[str, ...]
    is_real: bool = False
    quirk: float = 0.5
    reach: float = 1.0
    readout: Literal["right", "shifted", "vector"] = "right"


def wave(turns: Tensor) -> Tensor:
    return torch.cat([(math.tau * turns).cos(), (math.tau * turns).sin()], dim=1)


def clusters(*cuts: float) -> Keys:
    def keys(u: Tensor) -> Tensor:
        members = torch.bucketize(u[:, 0].contiguous(), torch.tensor(cuts))
        return torch.eye(len(cuts) + 1)[members] + 0.1 * torch.randn(len(u), len(cuts) + 1)

    return keys


def scattered(dimensions: int) -> Keys:
    return lambda u: torch.randn(len(u), dimensions)


def heavy_tailed(u: Tensor) -> Tensor:
    return torch.randn(len(u), 8) * torch.randn(len(u), 1).mul(0.6).exp()


def knot(u: Tensor) -> Tensor:
    return torch.cat([wave(u), 0.7 * wave(2 * u), 0.4 * wave(3 * u)], dim=1)


def helix(u: Tensor) -> Tensor:
    return torch.cat([wave(1.5 * u), 6 * u], dim=1)


def saddle(u: Tensor) -> Tensor:
    x, y = (2 * u - 0.8).unbind(1)
    return torch.stack([x, y, 2 * x**2, 2 * y**2, x * y], dim=1)


def tube(u: Tensor) -> Tensor:
    return torch.cat([wave(0.5 * u[:, :1]), wave(u[:, 1:])], dim=1)


def one_axis(u: Tensor) -> Tensor:
    return torch.cat([wave(0.7 * u[:, :1]), 0.15 * torch.randn(len(u), 6)], dim=1)


LINE, CIRCLE, SHEET = ("line",), ("circle",), ("line", "line")

SEEN = {
    "no structure": Family(scattered(WIDTH), CIRCLE),
    "line declared a circle": Family(lambda u: u, CIRCLE),
    "open arc declared a circle": Family(lambda u: wave(0.7 * u), CIRCLE),
    "two clusters": Family(clusters(0.5), LINE),
    "three unequal clusters": Family(clusters(0.2, 0.55), LINE),
    "straight line": Family(lambda u: u, LINE, quirk=0),
    "write that does nothing": Family(wave, CIRCLE, reach=0),
    "wrong labels, named answers": Family(wave, CIRCLE, readout="shifted"),
    "ring": Family(wave, CIRCLE, is_real=True),
    "arc": Family(lambda u: wave(0.6 * u), LINE, is_real=True),
    "curved sheet": Family(lambda u: wave(0.6 * u), SHEET, is_real=True),
}

# No test or threshold was chosen with these in view. One that leads to a change moves up.
KEPT_BACK = {
    "no structure, in 3 dimensions": Family(scattered(3), LINE),
    "no structure, heavy tails": Family(heavy_tailed, CIRCLE),
    "no structure, declared a sheet": Family(scattered(WIDTH), SHEET),
    "line declared a circle, cut elsewhere": Family(lambda u: (u + 0.3) % 1, CIRCLE),
    "helix declared a circle": Family(helix, CIRCLE),
    "four unequal clusters": Family(clusters(0.2, 0.45, 0.8), LINE),
    "four clusters declared a circle": Family(clusters(0.24, 0.49, 0.74), CIRCLE),
    "sheet with one ordered axis": Family(one_axis, SHEET),
    "straight line, unevenly spaced": Family(lambda u: (2 * u).exp(), LINE, quirk=0),
    "flat sheet": Family(lambda u: u, SHEET, quirk=0),
    "write that barely reaches": Family(wave, CIRCLE, reach=0.1),
    "wrong labels, plain vector": Family(wave, CIRCLE, readout="vector"),
    "ring with harmonics": Family(knot, CIRCLE, is_real=True),
    "uneven ring": Family(lambda u: wave(u + 0.06 * (math.tau * u).sin()), CIRCLE, is_real=True),
    "helix": Family(helix, LINE, is_real=True),
    "saddle": Family(saddle, SHEET, is_real=True),
    "cylinder": Family(tube, ("line", "circle"), is_real=True),
}


class NearestKey(nn.Module):
    """Names the key that is nearest to the activation at its one site."""

    def __init__(self, keys: Tensor, reach: float) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([nn.Identity()])
        self.register_buffer("keys", keys)
        self.reach, self.sharpness = reach, 2 / spacing(keys) ** 2

    def forward(self, x: Tensor) -> Tensor:
        read = torch.lerp(x, self.blocks[0](x.clone()), self.reach)[:, :WIDTH]
        return (-self.sharpness * torch.cdist(read, self.keys).square()).softmax(-1)


def spacing(keys: Tensor) -> float:
    """The usual distance from a key to its nearest."""
    return float(torch.cdist(keys, keys).fill_diagonal_(math.inf).amin(1).median())


def draw(family: Family, seed: int) -> tuple[object, ms.Concept]:
    """A wrapped model of the family and its concept. The seed also sets their size and noise."""
    torch.manual_seed(seed)
    if len(family.domain) == 1:
        sizes = [int(torch.randint(8, 21, ()))]
    else:
        sizes = [int(torch.randint(4, 7, ())), int(torch.randint(5, 8, ()))]
    places = torch.cartesian_prod(*map(torch.arange, sizes)).reshape(-1, len(sizes))
    count = len(places)

    keys = family.keys(places / torch.tensor(sizes))
    keys = keys - keys.mean(0)
    keys = keys / keys.square().sum(1).mean().sqrt()
    keys = nn.functional.pad(keys, (0, WIDTH - keys.shape[1]))
    quirk = family.quirk * float(torch.empty(()).uniform_(0.2, 1))
    keys = keys + quirk * torch.randn(count, WIDTH) / math.sqrt(WIDTH)

    names = [f"v{i}" for i in range(count)]
    groups = []
    for _ in range(TEMPLATES):
        noisy = keys + 0.2 * spacing(keys) * torch.randn(count, WIDTH)
        template = torch.randn(4).expand(count, 4)
        groups.append(list(zip(torch.cat([noisy, template], dim=1), names, strict=True)))
    concept = ms.Concept.from_groups(
        groups, names, family.domain, coordinates=dict(zip(names, places.tolist(), strict=True))
    )

    readouts = {
        "right": None,
        "shifted": lambda shares: shares.roll(count // 2, dims=1),
        "vector": lambda shares: shares.roll(count // 2, dims=1) @ keys,
    }
    model = NearestKey(keys, family.reach)
    return ms.wrap(model, layers="blocks", readout=readouts[family.readout]), concept
