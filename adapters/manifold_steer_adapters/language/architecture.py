"""What a Hugging Face model's configuration and wrappers say about how it must be run."""

from collections.abc import Sequence
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from manifold_steer_adapters import hooks
from manifold_steer_adapters.blocks import find_blocks, parameter_names

_MASKED_ATTENTION = ("eager", "sdpa")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "attention"}


def unwrapped(model: Any) -> Any:
    """The model inside a PEFT wrapper, or else the model itself."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def blocks_of(model: Any, path: str | None, depth: int | None) -> list[nn.Module]:
    """The text decoder's blocks, or those at a path."""
    if path is not None:
        return find_blocks(model, path)
    decoder = model.get_decoder()
    try:
        return find_blocks(decoder, None, depth)
    except ValueError:
        # Some count their depth in another way, or have a tower that is as deep as the decoder.
        for owner in (decoder, unwrapped(model).base_model):
            if isinstance(getattr(owner, "layers", None), nn.ModuleList):
                return list(owner.layers)
        raise


def takes_any_mask(model: Any, config: Any) -> bool:
    """Whether it is safe to try a 4-D mask with positions of our own.

    Flash attention would index such a mask out of bounds, which on a GPU ends the process.
    """
    names = parameter_names(type(unwrapped(model)))
    has_no_positions = "input_ids" in names and "position_ids" not in names
    is_recurrent = getattr(model, "_is_stateful", False)
    return (
        (config._attn_implementation or "eager") in _MASKED_ATTENTION
        and set(getattr(config, "layer_types", None) or ()) <= _ATTENTION_LAYERS
        and not (has_no_positions or is_recurrent or streams(config) or virtual_tokens(model))
    )


def rotary_switch(config: Any) -> int | None:
    """The length past which LongRoPE changes every position's rotation, in the whole batch."""
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    by_layer_type = [x for x in rope.values() if isinstance(x, dict)]
    for settings in (rope, *by_layer_type):
        if settings.get("rope_type", settings.get("type")) == "longrope":
            key = "original_max_position_embeddings"
            return settings.get(key) or getattr(config, key, config.max_position_embeddings)
    return None


def streams(config: Any) -> str | None:
    """The axes of a block's output, where the model keeps several residual streams in it."""
    if getattr(config, "altup_num_inputs", None):
        return "stream row token width"
    return "row token stream width" if getattr(config, "hc_mult", None) else None


def virtual_tokens(model: Any) -> int:
    """How many learnt tokens PEFT puts before each prompt. Prefix tuning's are only in a cache."""
    tuning = getattr(model, "active_peft_config", None)
    if tuning is None or not tuning.is_prompt_learning or tuning.peft_type == "PREFIX_TUNING":
        return 0
    # `disable_adapter` puts the plain model's method on the wrapper.
    is_disabled = getattr(model.forward, "__self__", model) is not model
    return 0 if is_disabled else tuning.num_virtual_tokens


def layers_of(blocks: Sequence[nn.Module], axes: str | None, virtual: int) -> list[hooks.Place]:
    """The blocks' outputs as `[row, token, width]`: real tokens only, with streams side by side."""
    if not axes and not virtual:
        return list(blocks)
    flat_axes = "row token (stream width)"

    def flat(output: Tensor) -> Tensor:
        return rearrange(output, f"{axes} -> {flat_axes}") if axes else output

    def show(output: Tensor) -> Tensor:
        return flat(output)[:, virtual:]

    def put_back(new: Tensor, output: Tensor) -> Tensor:
        if virtual:
            new = torch.cat([flat(output)[:, :virtual], new], dim=1)
        if axes:
            new = rearrange(new, f"{flat_axes} -> {axes}", width=output.shape[-1])
        return new.contiguous()

    return [hooks.View(block, show, put_back) for block in blocks]


def switched_on_adapters(model: Any) -> str:
    """The PEFT adapters that act now, with their scales. Switching them changes no weight."""
    if not getattr(model, "peft_config", None):
        return ""
    found = {f"{count} virtual tokens"} if (count := virtual_tokens(model)) else set()
    if getattr(model, "_adapters_disabled", False):
        found.add("disabled")
    for module in model.modules():
        if hasattr(module, "adapter_layer_names") and not module.disable_adapters:
            scales = getattr(module, "scaling", None)
            for name in module.active_adapters:
                scale = scales.get(name) if isinstance(scales, dict) else None
                found.add(name if scale is None else f"{name} × {scale:g}")
    return ", ".join(sorted(found)) or "none"


def has_gradients(model: Any) -> bool:
    """Kernels for inference alone, such as MXFP4's experts, drop their part of a gradient."""
    quantizer = getattr(model, "hf_quantizer", None)
    if quantizer is None or getattr(quantizer.quantization_config, "dequantize", False):
        return True
    return bool(quantizer.is_trainable)
