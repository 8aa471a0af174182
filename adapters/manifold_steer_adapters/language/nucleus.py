"""Top-p sampling without sorting the vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Nucleus:
    """A logits processor that keeps the tokens that `top_k` and then `top_p` would.

    Transformers sorts all of the logits for `top_p`, although `top_k` has left only a few. On a
    CPU that takes as long as a small model's forward pass.
    """

    top_k: int
    top_p: float
    temperature: float

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        best, tokens = logits.topk(min(self.top_k, logits.shape[-1]))
        probabilities = (best / self.temperature).softmax(dim=-1)
        is_beyond = probabilities.cumsum(dim=-1) - probabilities >= self.top_p
        kept = best.masked_fill(is_beyond, -torch.inf)
        return torch.full_like(logits, -torch.inf).scatter(-1, tokens, kept)


def with_quick_nucleus(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options of `generate` that sample from the same distribution as these."""
    top_k, top_p, temperature = (options.get(x) for x in ("top_k", "top_p", "temperature"))
    is_plain = options.get("do_sample") and not {"logits_processor", "num_beams"} & set(options)
    if not (is_plain and top_k and top_p and temperature and 0 < top_p < 1):
        return dict(options)
    nucleus = Nucleus(top_k, top_p, temperature)
    return {**options, "top_k": 0, "top_p": 1.0, "logits_processor": [nucleus]}
