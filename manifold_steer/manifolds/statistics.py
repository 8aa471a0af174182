"""All that a fit keeps of its examples. Its size does not depend on how many they are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from manifold_steer.geometry.subspace import Scatter
from manifold_steer.manifolds.task import Tally
from manifold_steer.running.site import Site


@dataclass(frozen=True)
class Sample:
    """The shortest example, which the manifold keeps in order to know its model again."""

    size: int
    row: int
    activations: dict[Site, Tensor]  # each [width]

    def or_shorter(self, other: "Sample | None") -> "Sample":
        return other if other and (other.size, other.row) < (self.size, self.row) else self


@dataclass
class Sums:
    """Sums over each value's examples."""

    counts: Tensor  # [value]
    behavior: Tensor  # [value, output]
    activations: dict[Site, Tensor]  # each [value, width]

    @classmethod
    def empty(cls, values: int, outputs: int, sample: Sample) -> "Sums":
        """For so many values, with activations as wide as the sample's."""
        return cls(
            counts=torch.zeros(values, dtype=torch.long),
            behavior=torch.zeros(values, outputs, dtype=torch.float64),
            activations={
                site: torch.zeros(values, len(activation), dtype=torch.float64)
                for site, activation in sample.activations.items()
            },
        )

    def add(self, nodes: Tensor, activations: dict[Site, Tensor], behavior: Tensor) -> None:
        """Take in a batch, in float64. `nodes` has the index of each example's value."""
        self.counts += nodes.bincount(minlength=len(self.counts))
        self.behavior.index_add_(0, nodes, behavior)
        for site, points in activations.items():
            if points.shape[1] != self.activations[site].shape[1]:
                raise ValueError("The site is all tokens, so every example needs the same length.")
            self.activations[site].index_add_(0, nodes, points)

    def at(self, sites: Sequence[Site]) -> "Sums":
        """These sums at only some of their sites."""
        return replace(self, activations={site: self.activations[site] for site in sites})

    def centroids(self) -> Tensor:
        """`[value, width]`, with the sites side by side. A value with no examples gets zeros."""
        return torch.cat(list(self.activations.values()), dim=1) / self.counts.clamp_min(1)[:, None]

    def mean_behavior(self) -> Tensor:
        """`[value, output]`."""
        return self.behavior / self.counts.clamp_min(1)[:, None]

    def __add__(self, other: "Sums") -> "Sums":
        activations = {site: x + other.activations[site] for site, x in self.activations.items()}
        return Sums(self.counts + other.counts, self.behavior + other.behavior, activations)

    def __sub__(self, other: "Sums") -> "Sums":
        activations = {site: x - other.activations[site] for site, x in self.activations.items()}
        return Sums(self.counts - other.counts, self.behavior - other.behavior, activations)


@dataclass
class Statistics:
    sums: Sums
    subsets: dict[str, Sums]  # the same over some of the examples, by the name of each subset
    scatters: dict[Site, Scatter]
    tally: Tally
    sample: Sample
    kept: dict[int, dict[Site, Tensor]] = field(default_factory=dict)  # a few examples, by row

    @classmethod
    def empty(
        cls, values: int, outputs: int, sample: Sample, subsets: Iterable[str]
    ) -> "Statistics":
        return cls(
            sums=Sums.empty(values, outputs, sample),
            subsets={name: Sums.empty(values, outputs, sample) for name in subsets},
            scatters={site: Scatter() for site in sample.activations},
            tally=Tally(),
            sample=sample,
        )

    def add(
        self,
        nodes: Tensor,
        activations: dict[Site, Tensor],
        behavior: Tensor,
        members: dict[str, Tensor],
    ) -> None:
        """Take in a batch. `members` says for each subset which of the examples belong to it."""
        self.sums.add(nodes, activations, behavior)
        for site, points in activations.items():
            self.scatters[site].add(points)
        for name, is_member in members.items():
            some = {site: points[is_member] for site, points in activations.items()}
            self.subsets[name].add(nodes[is_member], some, behavior[is_member])

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            sums=self.sums + other.sums,
            subsets={name: sums + other.subsets[name] for name, sums in self.subsets.items()},
            scatters={site: x + other.scatters[site] for site, x in self.scatters.items()},
            tally=self.tally + other.tally,
            sample=self.sample.or_shorter(other.sample),
            kept=self.kept | other.kept,
        )

    def activations_of(self, rows: Sequence[int], sites: Sequence[Site]) -> Tensor:
        """Of examples that were kept: `[example, width]`, with the sites side by side."""
        return torch.stack([torch.cat([self.kept[row][site] for site in sites]) for row in rows])
