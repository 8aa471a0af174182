"""Several subspaces side by side, which act as one."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from manifold_steer.geometry.subspace import Subspace


@dataclass(frozen=True, eq=False)
class StackedSubspace:
    """It takes the parts' activations concatenated, and gives their components concatenated."""

    parts: tuple[Subspace, ...]

    @cached_property
    def mean(self) -> Tensor:
        return torch.cat([part.mean for part in self.parts])

    @cached_property
    def variances(self) -> Tensor:
        return torch.cat([part.variances for part in self.parts])

    @property
    def basis(self) -> Tensor:
        """`[width, rank]`. It is mostly zeros, so nothing here keeps or uses it."""
        return torch.block_diag(*(part.basis for part in self.parts))

    @property
    def rank(self) -> int:
        return sum(part.rank for part in self.parts)

    def project(self, activations: Tensor) -> Tensor:
        """`[..., width]` to `[..., rank]`."""
        pieces = activations.split([len(part.mean) for part in self.parts], dim=-1)
        return torch.cat([part.project(x) for part, x in zip(self.parts, pieces, strict=True)], -1)

    def lift(self, components: Tensor) -> Tensor:
        """`[..., rank]` to `[..., width]`."""
        pieces = components.split([part.rank for part in self.parts], dim=-1)
        return torch.cat([part.lift(x) for part, x in zip(self.parts, pieces, strict=True)], -1)


def stacked(parts: tuple[Subspace, ...]) -> Subspace | StackedSubspace:
    """The one subspace, or all of them as one."""
    return parts[0] if len(parts) == 1 else StackedSubspace(parts)
