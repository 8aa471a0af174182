"""What a fit records about its examples, so that the manifold can be judged without them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Evidence:
    """Its tensors have a row for every value, and points lie in the manifold's subspace.

    Attributes:
        counts: `[value]`, how many examples were fitted. A value that was left out has none.
        sets: `[value]`, numbers of sets of values whose prompts share no cue word.
        cue_free_points: `[value, rank]`, centroids of the prompts with the fewest cue words. None
            if those are all of the prompts.
        noise: `[value, rank]`, a draw of the centroids' sampling noise. None if too few values
            have two examples to tell.
        fingerprints: `[example]`, of the fitted inputs.
        in_context: whether the prompt is meant to teach the order, as a graph's walk is.
    """

    counts: Tensor
    sets: Tensor
    cue_free_points: Tensor | None
    noise: Tensor | None
    fingerprints: Tensor
    in_context: bool

    def saw(self, inputs: Sequence[object]) -> Tensor:
        """`[input]`: whether each was among the fitted examples."""
        return torch.isin(fingerprints(inputs), self.fingerprints)


def fingerprints(inputs: Sequence[object]) -> Tensor:
    """`[input]`: a 64-bit hash of each, which is the same for a list, an array or a tensor."""
    digests = [hashlib.blake2b(_as_bytes(item), digest_size=8).digest() for item in inputs]
    return torch.tensor([int.from_bytes(digest, "big", signed=True) for digest in digests])


def _as_bytes(item: object) -> bytes:
    if isinstance(item, Tensor):
        return item.detach().cpu().float().numpy().tobytes()
    if hasattr(item, "__array__"):
        return np.asarray(item, dtype=np.float32).tobytes()
    if isinstance(item, list | tuple):
        return b"".join(map(_as_bytes, item))
    if isinstance(item, dict):
        return b"".join(map(_as_bytes, item.items()))
    if isinstance(item, int | float):
        return np.float32(item).tobytes()
    return repr(item).encode()
