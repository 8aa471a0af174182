"""Centred principal components, from statistics that stream and merge."""

from dataclasses import dataclass

import torch
from torch import Tensor


class NoVariance(ValueError):
    """All of the points are the same."""


@dataclass(frozen=True, eq=False)
class Subspace:
    """An affine subspace, in float64."""

    mean: Tensor  # [width]
    basis: Tensor  # [width, rank], orthonormal columns, by falling variance
    variances: Tensor  # [rank]

    @classmethod
    def fit(cls, points: Tensor, rank: int) -> "Subspace":
        """The leading principal components of points `[n, width]`."""
        scatter = Scatter()
        scatter.add(points)
        return scatter.subspace(rank)

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def project(self, x: Tensor) -> Tensor:
        """`[..., width]` to `[..., rank]`."""
        return (x.to(self.mean.device).to(self.mean.dtype) - self.mean) @ self.basis

    def lift(self, z: Tensor) -> Tensor:
        """`[..., rank]` to `[..., width]`."""
        return self.mean + z.to(self.mean) @ self.basis.T


class Scatter:
    """The mean and scatter of a stream of points, in memory that does not grow with their number.

    It keeps rows [1, x], and swaps them for their QR factor once they outnumber the columns. That
    leaves every product of two columns as it was, and never squares a large mean. A few very wide
    points, such as all of a forecaster's tokens, never need a width-by-width matrix.
    """

    def __init__(self) -> None:
        self.blocks: list[Tensor] = []

    def add(self, points: Tensor) -> None:
        """Take in points `[n, width]`."""
        points = points.detach().cpu().double()
        self._extend([torch.cat([points.new_ones(len(points), 1), points], dim=1)])

    def __add__(self, other: "Scatter") -> "Scatter":
        merged = Scatter()
        merged._extend(self.blocks + other.blocks)
        return merged

    def _extend(self, blocks: list[Tensor]) -> None:
        self.blocks += blocks
        if self.blocks and sum(map(len, self.blocks)) > 2 * self.blocks[0].shape[1] + 64:
            self.blocks = [torch.linalg.qr(torch.cat(self.blocks), mode="r").R]

    def subspace(self, rank: int) -> Subspace:
        """At most `rank` directions, and none that holds no variance."""
        if not isinstance(rank, int) or rank < 1:
            raise ValueError(f"rank must be a whole number of at least 1, not {rank!r}.")
        rows = torch.cat(self.blocks)
        ones, rows = rows[:, 0], rows[:, 1:]
        count = ones @ ones
        mean = ones @ rows / count
        rows = rows - ones[:, None] * mean
        wide = len(rows) < rows.shape[1]
        squares, vectors = torch.linalg.eigh(rows @ rows.T if wide else rows.T @ rows)
        squares, vectors = squares.flip(0), vectors.flip(1)
        # Below the first term lies this solver's rounding, below the second float32 inference's.
        floor = 1e-12 * squares[0] + count * torch.finfo(torch.float32).eps ** 2 * (mean @ mean)
        rank = min(rank, int((squares > floor).sum()))
        if rank == 0:
            raise NoVariance("Every example gives the same activation, so there is no shape.")
        basis = torch.linalg.qr(rows.T @ vectors[:, :rank]).Q if wide else vectors[:, :rank]
        # A sign convention makes the fit the same however the examples were batched.
        signs = basis.gather(0, basis.abs().argmax(0, keepdim=True)).sign()
        return Subspace(mean, (basis * signs).contiguous(), squares[:rank] / (count - 1))
