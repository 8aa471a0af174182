"""A stand-in for flash attention's kernel, which takes no float32, for use while checking.

A shortcut and the plain hook both run on it, so it only has to agree with the kernel on which keys
each query sees. It leaves out the capping of scores and attention sinks.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from transformers.integrations import flash_attention

from manifold_steer_adapters import hooks

_KERNEL = "_flash_attention_forward"


def standing_in() -> AbstractContextManager[None]:
    """For the calling thread alone."""
    if not hasattr(flash_attention, _KERNEL):  # The check then runs in the model's own dtype.
        return nullcontext()
    return hooks.wrapping(flash_attention, _KERNEL, _attend)


def _attend(
    kernel: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    real: Tensor | None,
    *,
    softmax_scale: float | None = None,
    sliding_window: int | None = None,
    **settings: Any,
) -> Tensor:
    """Causal attention on `[row, token, head, width]`. `real` is `[row, key]`: 0 at padding."""
    slots = torch.arange(key.shape[1], device=key.device)
    distances = slots[-query.shape[1] :, None] - slots
    sees = (distances >= 0) & (distances < (sliding_window or len(slots)))
    if real is not None:
        is_real = rearrange(real[:, -len(slots) :].bool(), "row key -> row 1 1 key")
        # Padding sees itself, since a query that sees nothing gives NaN.
        sees = sees & (is_real | (distances == 0))
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    output = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, attn_mask=sees, scale=softmax_scale, enable_gqa=True
    )
    return output.transpose(1, 2)
