"""Intervals for scores whose pairs share prompts, and whose prompts share templates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

DRAWS = 2000
_INTERVAL = (0.025, 0.975)


class Bootstrap:
    """Resamples pairs and groups of inputs independently. Every score sees the same draws.

    Args:
        groups: The group of each input, such as its template. A group is drawn as a whole.
        pairs: How many pairs of values were steered between.
        seed: Fixes the draws.
    """

    def __init__(self, groups: Sequence[int], pairs: int, seed: int) -> None:
        generator = np.random.default_rng(seed)
        distinct_groups, group_of_input = np.unique(groups, return_inverse=True)
        self._input_counts = _times_drawn(len(distinct_groups), generator)[:, group_of_input]
        self._pair_counts = _times_drawn(pairs, generator)

    def means(self, score: Tensor) -> Tensor:
        """The mean `[draw]` of a score `[input, pair]` in each draw. NaNs do not count."""
        is_known = ~score.isnan()
        return self._sums(score.nan_to_num()) / self._sums(is_known.double())

    def interval(self, score: Tensor) -> tuple[float, float]:
        """The 95% interval of the mean of a score `[input, pair]`."""
        low, high = self.means(score).nanquantile(score.new_tensor(_INTERVAL)).tolist()
        return low, high

    def p_value(self, difference: Tensor) -> float:
        """Two-sided, for the hypothesis that a paired difference `[input, pair]` has mean zero."""
        means = self.means(difference)
        on_rarer_side = min(int((means <= 0).sum()), int((means >= 0).sum()))
        return min(1.0, 2 * (on_rarer_side + 1) / (DRAWS + 1))

    def _sums(self, values: Tensor) -> Tensor:
        sums_by_pair = self._input_counts @ values
        return (sums_by_pair * self._pair_counts).sum(1)


def _times_drawn(count: int, generator: np.random.Generator) -> Tensor:
    """How often each of `count` things comes up in each draw with replacement, `[draw, thing]`."""
    equal_chances = np.full(count, 1 / count)
    return torch.from_numpy(generator.multinomial(count, equal_chances, DRAWS)).double()
