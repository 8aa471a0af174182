"""Intervals for scores whose pairs share prompts, and whose prompts share templates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

DRAWS = 2000


class Bootstrap:
    """Resamples pairs and prompt groups independently. Every score sees the same draws."""

    def __init__(self, groups: Sequence[int], pairs: int, seed: int) -> None:
        generator = np.random.default_rng(seed)
        distinct, members = np.unique(groups, return_inverse=True)

        def counts(n: int) -> Tensor:
            return torch.from_numpy(generator.multinomial(n, np.full(n, 1 / n), DRAWS)).double()

        self.inputs, self.pairs = counts(len(distinct))[:, members], counts(pairs)

    def means(self, score: Tensor) -> Tensor:
        """`[draw]` for a score `[input, pair]`, passing over its NaNs."""
        total, count = (
            (self.inputs @ x * self.pairs).sum(1)
            for x in (score.nan_to_num(), (~score.isnan()).double())
        )
        return total / count

    def interval(self, score: Tensor) -> tuple[float, float]:
        low, high = self.means(score).nanquantile(score.new_tensor([0.025, 0.975])).tolist()
        return low, high

    def p_value(self, difference: Tensor) -> float:
        """Two-sided, for the hypothesis that a paired difference has mean zero."""
        means = self.means(difference)
        rarer = min(int((means <= 0).sum()), int((means >= 0).sum()))
        return min(1.0, 2 * (rarer + 1) / (DRAWS + 1))
