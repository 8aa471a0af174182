"""Top-p sampling that looks at only the likeliest tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Any other setting, of the call or of the model, might act on the sampling. Then it is left to
# transformers.
_KNOWN_SETTINGS = {
    *("do_sample", "top_k", "top_p", "temperature", "repetition_penalty"),
    *("max_new_tokens", "min_new_tokens", "max_length"),
    *("bos_token_id", "eos_token_id", "pad_token_id"),
    *("use_cache", "cache_implementation", "output_attentions", "output_hidden_states"),
    *("transformers_version", "_from_model_config"),
}


@dataclass(frozen=True)
class Nucleus:
    """A logits processor that draws a token as `top_k` and then `top_p` would, and keeps only it.

    Transformers sorts the whole vocabulary and draws a number for each token of it, although
    `top_k` has left only a few. On a CPU that takes as long as a small model's forward pass.
    """

    top_k: int
    top_p: float
    temperature: float

    def __call__(self, ids: Tensor, logits: Tensor) -> Tensor:
        best, tokens = logits.topk(min(self.top_k, logits.shape[-1]))
        probabilities = (best / self.temperature).softmax(dim=-1)
        is_beyond = probabilities.cumsum(dim=-1) - probabilities >= self.top_p
        drawn = probabilities.masked_fill(is_beyond, 0).multinomial(1)
        return torch.full_like(logits, -torch.inf).scatter_(-1, tokens.gather(-1, drawn), 0.0)


def with_quick_nucleus(options: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Options of `generate` that sample from the same distribution as these.

    `own` are the settings that the model brings.
    """
    top_k, top_p, temperature = (options.get(x) for x in ("top_k", "top_p", "temperature"))
    is_plain = options.get("do_sample") and {*options, *own} <= _KNOWN_SETTINGS
    if not (is_plain and top_k and top_p and temperature and temperature > 0 and 0 < top_p < 1):
        return dict(options)
    # These are the defaults, at which transformers does not warn that greedy search ignores them.
    greedy = {"do_sample": False, "temperature": 1.0, "top_k": 50, "top_p": 1.0}
    return {**options, **greedy, "logits_processor": [Nucleus(top_k, top_p, temperature)]}
