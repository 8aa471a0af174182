"""An intervention: edits, each at its site. Several layers or concepts are a longer list."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn

from manifold_steer.running import scope
from manifold_steer.running.edits import Edit, Index
from manifold_steer.running.site import Site


@dataclass(frozen=True, eq=False)
class Intervention:
    """Edits that are made in one pass. Those at one layer are made in the order of the list."""

    writes: Sequence[tuple[Site, Edit]] = ()

    def __iter__(self) -> Iterator[tuple[Site, Edit]]:
        return iter(self.writes)

    def __bool__(self) -> bool:
        return bool(self.writes)

    def __add__(self, later: "Intervention") -> "Intervention":
        return Intervention([*self, *later])

    @property
    def sites(self) -> list[Site]:
        return [site for site, _ in self]

    @property
    def edits(self) -> list[Edit]:
        return [edit for _, edit in self]

    @property
    def waypoints(self) -> int:
        """How many times each input is run. With no edit, that is once."""
        return max((edit.waypoints for edit in self.edits), default=1)

    def part(self, inputs: Index = slice(None), waypoints: Index = slice(None)) -> "Intervention":
        """The intervention on some of the inputs, at some of the waypoints."""
        return Intervention([(site, edit.part(inputs, waypoints)) for site, edit in self])

    def pick(self, inputs: Sequence[int], waypoints: Sequence[int]) -> "Intervention":
        """The intervention that takes each of these inputs to the one waypoint beside it."""
        return Intervention([(site, edit.pick(inputs, waypoints)) for site, edit in self])

    def without_repeats(self) -> tuple["Intervention", Tensor]:
        """The same with each distinct waypoint once, and the new index of each old waypoint."""
        count = self.waypoints
        if count == 1:
            return self, torch.zeros(1, dtype=torch.long)
        # Two routes to one point differ in float64's last digits, which the model never sees.
        keys = [
            rearrange(edit.points.float(), "input waypoint rank -> waypoint (input rank)")
            for edit in self.edits
            if edit.waypoints > 1
        ]
        distinct, new_indices = torch.cat(keys, dim=1).unique(dim=0, return_inverse=True)
        first_uses = torch.full((len(distinct),), count)
        first_uses = first_uses.scatter_reduce(0, new_indices, torch.arange(count), "amin")
        return self.part(waypoints=first_uses), new_indices


@dataclass(eq=False)
class Block:
    """A `with ms.steering(...)` block."""

    module: nn.Module | None
    intervention: Intervention
    is_open: bool = True
    was_used: bool = False  # by one of the library's own calls


@contextmanager
def opened(module: nn.Module | None, intervention: Intervention) -> Iterator[Block]:
    """Make an intervention known to the library's own calls on this model."""
    block = Block(module, intervention)
    try:
        with scope.holding(block):
            yield block
    finally:
        block.is_open = False


def surrounding(module: nn.Module | None, inputs: int | None = None) -> Intervention:
    """The edits of the steering blocks that the caller is inside.

    Those blocks' hooks follow the user's own calls, and could not tell the prompts in our batches
    from padding and answers. So our passes switch them off, and make these edits themselves.
    """
    total = Intervention()
    for block in scope.held():
        if isinstance(block, Block) and block.is_open and block.module is module:
            block.was_used = True
            total += block.intervention
    if inputs is not None:
        for edit in total.edits:
            edit.check_inputs(inputs)
    return total
