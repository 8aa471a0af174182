"""Batches of inputs that are tensors, or tuples or dicts of them."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only

from manifold_steer.running.adapter import Item
from manifold_steer.running.readout import Outputs, joined


def grouped(keys: Sequence[Hashable]) -> list[list[int]]:
    """The indices of equal keys, in the order in which each key first comes."""
    groups: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def by_shape(inputs: Sequence[Any]) -> list[list[int]]:
    """The inputs' indices, in groups that can be stacked."""
    flattened = (tree_flatten(given) for given in inputs)
    return grouped([(str(layout), *(x.shape for x in tensors)) for tensors, layout in flattened])


def in_input_order(groups: Sequence[Sequence[int]], outputs: Sequence[Outputs]) -> Outputs:
    """Each group's outputs as one, in the order of the items."""
    if len(groups) == 1:
        return outputs[0]
    in_order = torch.tensor([index for group in groups for index in group]).argsort()
    return {name: x[in_order] for name, x in joined(outputs, dim=0).items()}


def stacked(items: Sequence[Item]) -> Any:
    """The data of items of one shape, as a batch."""
    return tree_map(lambda *parts: torch.stack(parts), *(item.data for item in items))


def repeated(batch: Any, times: int) -> Any:
    """Each row of each tensor in a batch, several times running."""
    return tree_map_only(Tensor, lambda x: x.repeat_interleave(times, dim=0), batch)
