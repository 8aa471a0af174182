"""Telling quickly whether a model's weights have changed."""

from collections import defaultdict
from collections.abc import Hashable

import torch
from torch import Tensor, nn

_SAMPLES = 32  # from each weight


@torch.no_grad()
def fingerprint(module: nn.Module) -> Hashable:
    """A value that changes when the weights do. It costs the same for any size of weight.

    Torch counts most changes in place, however few entries they touch. It misses fused optimisers,
    writes to `.data` and weights that are swapped for others, so some entries of each are read too.
    """
    counts, samples = [], defaultdict(list)
    for weight in module.parameters():
        if weight.is_meta:  # It is offloaded, and each pass makes it anew.
            continue
        counts.append((id(weight), 0 if weight.is_inference() else weight._version))
        if type(weight) is nn.Parameter and weight.numel():
            samples[weight.device, weight.dtype].append(_sample(weight))
    contents = [torch.cat(x).cpu().view(torch.uint8).numpy().tobytes() for x in samples.values()]
    return hash((*counts, *contents))


def _sample(weight: Tensor) -> Tensor:
    """Evenly spaced entries, without a copy of the weight."""
    span = weight.numel()
    if not weight.is_contiguous():
        axes = zip(weight.shape, weight.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in axes)
    step = span // _SAMPLES + 1  # one more, so that the entries do not all fall in one column
    return weight.as_strided(((span - 1) // step + 1,), (step,))
