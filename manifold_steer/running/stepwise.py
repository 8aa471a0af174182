"""An edit that changes as a generation goes on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from einops import rearrange
from torch import Tensor

from manifold_steer.running.edits import Edit


@dataclass(frozen=True, eq=False)
class AddByStep(Edit):
    """Add one offset to the prompt, and the next at each later call. It serves one generation.

    Its `points` are the first step, `[input, 1, rank]`.
    """

    steps: Tensor  # [input, step, rank]
    directions: Tensor  # [width, rank]

    per_input = (*Edit.per_input, "steps")

    @property
    def width(self) -> int:
        return len(self.directions)

    def apply(self, activations: Tensor) -> Tensor:
        step = min(next(self._calls), self.steps.shape[1] - 1)
        offsets = self.steps[:, step] @ self.directions.T
        return activations + rearrange(offsets, "input width -> input 1 1 width")

    @cached_property
    def _calls(self) -> Iterator[int]:
        return count()
