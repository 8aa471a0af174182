"""All that a fit keeps of its examples. Its size does not depend on how many they are."""

from dataclasses import dataclass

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
class Statistics:
    counts: Tensor  # [value]
    behavior_sums: Tensor  # [value, output]
    activation_sums: dict[Site, Tensor]  # each [value, width]
    scatters: dict[Site, Scatter]
    tally: Tally
    sample: Sample

    @classmethod
    def empty(cls, values: int, outputs: int, sample: Sample) -> "Statistics":
        """For so many values, with activations as wide as the sample's."""
        return cls(
            counts=torch.zeros(values, dtype=torch.long),
            behavior_sums=torch.zeros(values, outputs, dtype=torch.float64),
            activation_sums={
                site: torch.zeros(values, len(activation), dtype=torch.float64)
                for site, activation in sample.activations.items()
            },
            scatters={site: Scatter() for site in sample.activations},
            tally=Tally(),
            sample=sample,
        )

    def add(self, nodes: Tensor, activations: dict[Site, Tensor], behavior: Tensor) -> None:
        """Take in a batch, in float64. `nodes` has the index of each example's value."""
        self.counts += nodes.bincount(minlength=len(self.counts))
        self.behavior_sums.index_add_(0, nodes, behavior)
        for site, points in activations.items():
            if points.shape[1] != self.activation_sums[site].shape[1]:
                raise ValueError("The site is all tokens, so every example needs the same length.")
            self.activation_sums[site].index_add_(0, nodes, points)
            self.scatters[site].add(points)

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            counts=self.counts + other.counts,
            behavior_sums=self.behavior_sums + other.behavior_sums,
            activation_sums={
                site: sums + other.activation_sums[site]
                for site, sums in self.activation_sums.items()
            },
            scatters={site: x + other.scatters[site] for site, x in self.scatters.items()},
            tally=self.tally + other.tally,
            sample=self.sample.or_shorter(other.sample),
        )
