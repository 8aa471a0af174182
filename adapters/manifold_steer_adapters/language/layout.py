"""Many texts in one row: who sits at which position, and who sees whom."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """The queries are the last of the keys. The keys before them are in the cache."""

    key_positions: Tensor  # [row, key]
    sees: Tensor  # [row, query, key], boolean

    @property
    def positions(self) -> Tensor:
        """Of the queries, `[row, query]`."""
        return self.key_positions[:, -self.sees.shape[1] :]

    def mask(self, window: int | None = None) -> Tensor:
        """`[row, 1, query, key]`, boolean."""
        if window is None:
            return self.sees[:, None]
        distances = self.positions[..., None] - self.key_positions[:, None]
        return (self.sees & (distances < window))[:, None]
