"""Centred principal components, from statistics that stream and merge."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manifold_steer.geometry.precision import Device, moved, on_host, without_autocast

_SPARE_ROWS = 64
"""Keeps a stream of narrow points from being factorised again after every few rows."""


class NoVariance(ValueError):
    """All of the points are the same."""


@dataclass(frozen=True, eq=False)
class Subspace:
    """An affine subspace. It is fitted in float64 on the CPU."""

    mean: Tensor  # [width]
    basis: Tensor  # [width, rank], orthonormal columns, with the largest variance first
    variances: Tensor  # [rank]

    @classmethod
    def fit(cls, points: Tensor, rank: int) -> "Subspace":
        """The leading principal components of points `[point, width]`."""
        scatter = Scatter()
        scatter.add(points)
        return scatter.subspace(rank)

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def to(self, device: Device, dtype: torch.dtype = torch.float32) -> "Subspace":
        """A copy that computes on this device and in this dtype."""
        return Subspace(
            mean=moved(self.mean, device, dtype),
            basis=moved(self.basis, device, dtype),
            variances=moved(self.variances, device, dtype),
        )

    def project(self, points: Tensor) -> Tensor:
        """The components `[..., rank]` of points `[..., width]`."""
        with without_autocast(self.mean):
            return (self._converted(points) - self.mean) @ self.basis

    def lift(self, components: Tensor) -> Tensor:
        """The points `[..., width]` of the subspace that have these components `[..., rank]`."""
        with without_autocast(self.mean):
            return self.mean + self._converted(components) @ self.basis.T

    def _converted(self, tensor: Tensor) -> Tensor:
        return moved(tensor, self.mean.device, self.mean.dtype)


class Scatter:
    """The mean and scatter of a stream of points, in memory that does not grow with their number.

    It keeps each point as a row with a 1 in front. Once the rows far outnumber the columns, it
    swaps them for the R of their QR factorisation. That leaves every product of two columns as it
    was, and never squares a large mean. A few very wide points, such as all of a forecaster's
    tokens, never need a width-by-width matrix.
    """

    def __init__(self) -> None:
        self.blocks: list[Tensor] = []

    def add(self, points: Tensor) -> None:
        """Take in points `[point, width]`."""
        points = on_host(points.detach())
        ones = points.new_ones(len(points), 1)
        self._extend([torch.cat([ones, points], dim=1)])

    def __add__(self, other: "Scatter") -> "Scatter":
        merged = Scatter()
        merged._extend(self.blocks + other.blocks)
        return merged

    def subspace(self, rank: int) -> Subspace:
        """At most `rank` directions, and none that holds no variance."""
        if not isinstance(rank, int) or rank < 1:
            raise ValueError(f"rank must be a whole number of at least 1, not {rank!r}.")
        count, mean, centred = self._centred()

        # The rows' products and the columns' have the same eigenvalues, so take the smaller.
        is_wide = len(centred) < centred.shape[1]
        products = centred @ centred.T if is_wide else centred.T @ centred
        eigenvalues, eigenvectors = torch.linalg.eigh(products)
        eigenvalues, eigenvectors = eigenvalues.flip(0), eigenvectors.flip(1)

        solver_rounding = 1e-12 * eigenvalues[0]
        inference_rounding = count * torch.finfo(torch.float32).eps ** 2 * (mean @ mean)
        rank = min(rank, int((eigenvalues > solver_rounding + inference_rounding).sum()))
        if rank == 0:
            raise NoVariance("Every example gives the same activation, so there is no shape.")

        basis = eigenvectors[:, :rank]
        if is_wide:
            basis = torch.linalg.qr(centred.T @ basis).Q
        # Making each direction's largest entry positive gives one fit, whatever the batches were.
        largest_entries = basis.gather(0, basis.abs().argmax(0, keepdim=True))
        basis = (basis * largest_entries.sign()).contiguous()
        return Subspace(mean, basis, variances=eigenvalues[:rank] / (count - 1))

    def _centred(self) -> tuple[Tensor, Tensor, Tensor]:
        """The number of points, their mean, and rows that have the centred points' scatter."""
        stacked = torch.cat(self.blocks)
        ones, rows = stacked[:, 0], stacked[:, 1:]
        count = ones @ ones
        mean = ones @ rows / count
        return count, mean, rows - ones[:, None] * mean

    def _extend(self, blocks: list[Tensor]) -> None:
        self.blocks += blocks
        if not self.blocks:
            return
        row_count = sum(len(block) for block in self.blocks)
        column_count = self.blocks[0].shape[1]
        if row_count > 2 * column_count + _SPARE_ROWS:
            self.blocks = [torch.linalg.qr(torch.cat(self.blocks), mode="r").R]
