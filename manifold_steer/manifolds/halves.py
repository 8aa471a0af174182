"""How much of the centroids is sampling noise, from two halves of each value's examples."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor


def second_half(nodes: Tensor, groups: Sequence[int]) -> Tensor:
    """`[example]`: whether each is in the second half of its value's examples.

    Whole templates are dealt in turn, in the same order for every value. What a template adds to
    all values alike then moves each half by a constant, and is not taken for noise.
    """
    members: dict[int, list[int]] = defaultdict(list)
    for example, node in enumerate(nodes.tolist()):
        members[node].append(example)

    is_second = [False] * len(nodes)
    for examples in members.values():
        keys = [groups[example] for example in examples]
        if len(set(keys)) == 1:
            keys = examples
        rank = {key: index for index, key in enumerate(sorted(set(keys)))}
        for example, key in zip(examples, keys, strict=True):
            is_second[example] = rank[key] % 2 == 1
    return torch.tensor(is_second)


def noise_draw(
    first: Tensor, second: Tensor, first_counts: Tensor, second_counts: Tensor
) -> Tensor | None:
    """Points `[value, dim]` that vary as the sampling error of each value's mean does.

    Args:
        first, second: the mean of each half, `[value, dim]`.
        first_counts, second_counts: the size of each half, `[value]`.

    Returns:
        The halves' difference, scaled. None if most values have one example, and so no scatter.
    """
    counts = (first_counts + second_counts).double()
    is_split = (first_counts > 0) & (second_counts > 0)
    share_split = float(is_split.sum() / (counts > 0).sum())
    if share_split < 0.5:
        return None
    difference = first - second
    difference = difference - difference[is_split].mean(dim=0)
    scale = (first_counts * second_counts).double().sqrt() / counts.clamp_min(1)
    # The values that could not be split are noisy too, and the others stand in for them.
    return difference * scale[:, None] / share_split**0.5
