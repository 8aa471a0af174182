"""Hugging Face causal language models."""

import copy
import inspect
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, DynamicCache

from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.causal import CausalLM
from manifold_steer_adapters.language.generation import Writer
from manifold_steer_adapters.language.layout import Layout


def adapt(model: Any, **options: Any) -> "HuggingFace | None":
    """Anything but a language model with its head goes on to the adapter for plain modules."""
    if "readout" in options or not hasattr(model, "can_generate"):
        return None
    if model.config.is_encoder_decoder or not model.can_generate():
        raise ValueError(
            f"{type(model).__name__} is not a causal language model. Load it with "
            "AutoModelForCausalLM, or give ms.wrap a readout function."
        )
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    # AutoModelForCausalLM also loads BERT and its kin, whose tokens would see a batch's padding.
    masked = model.config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if masked and not getattr(model.config, "is_decoder", True):
        raise ValueError(
            f"{model.config.model_type} is a masked language model, not a causal one. "
            "Give ms.wrap the loaded model and a readout function."
        )
    if unused := options.keys() - inspect.signature(HuggingFace).parameters:
        raise ValueError(f"A loaded language model takes no {', '.join(sorted(unused))}.")
    return HuggingFace(model, **options)


class HuggingFace(CausalLM):
    def __init__(
        self, model: Any, tokenizer: Any = None, layers: str | None = None, remote: bool = False
    ) -> None:
        if remote:
            raise ValueError("remote=True takes an nnsight model or a model's name.")
        self.model, self.config = model, model.config.get_text_config(decoder=True)
        name = model.config.name_or_path or type(model).__name__
        decoder = model.get_decoder() if layers is None else model
        blocks = hooks.find_blocks(decoder, layers, getattr(self.config, "num_hidden_layers", None))
        super().__init__(
            model, name, tokenizer or _tokenizer(model), blocks, model.get_input_embeddings().weight
        )
        self.head = model.get_output_embeddings()
        self.context = getattr(self.config, "max_position_embeddings", None)
        self.window = getattr(self.config, "sliding_window", None) or None

    def describe(self) -> dict[str, str]:
        return super().describe() | {"attention": str(self.config._attn_implementation)}

    def forward(self, ids: Tensor, layout: Layout | None, past: Any) -> Tensor:
        # Offloaded weights are on no device, and accelerate then moves the inputs itself.
        device = ids.device if self.embedding.is_meta else self.embedding.device
        ids = ids.to(device)
        if layout is None:
            return self.model(
                input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False
            ).logits

        def additive(window: int | None) -> Tensor:
            sees, dtype = layout.mask(window).to(device), self.embedding.dtype
            return torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)

        window = self.window if self.window and layout.keys.max() >= self.window else None
        mask: Any = additive(window)
        if window and (kinds := getattr(self.config, "layer_types", None)):
            mask = {
                kind: mask if kind == "sliding_attention" else additive(None) for kind in set(kinds)
            }
        positions = layout.positions.to(device)
        return self.model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=past,
            use_cache=True,
        ).logits

    def past(self, rows: int, copy_of: Any = None, first: int = 0) -> Any:
        if copy_of is None:
            return DynamicCache()  # given no config, it keeps every key of a sliding layer too
        past = copy.copy(copy_of)
        past.layers = [copy.copy(x) if i >= first else type(x)() for i, x in enumerate(past.layers)]
        return past

    def watch(self, writer: Writer) -> AbstractContextManager[None]:
        # A call may enter at any module round the blocks. A model with a vision tower embeds the
        # ids and expands the mask on the way in, so the outermost that saw each is believed.
        holders = [
            m
            for m in self.model.modules()
            if hasattr(m, "config") and self.blocks[0] in m.modules()
        ]
        names = {m: list(inspect.signature(type(m).forward).parameters)[1:] for m in holders}
        holders = [m for m in holders if "input_ids" in names[m]]
        given: dict[str, Any] = {}

        def tell(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            if module is holders[0]:
                given.clear()
            for name, x in (dict(zip(names[module], args, strict=False)) | kwargs).items():
                if x is not None:
                    given.setdefault(name, x)
            if module is holders[-1]:
                mask, past = given.get("attention_mask"), given.get("past_key_values")
                writer.cached = int(past.get_seq_length()) if past is not None else 0
                writer.ids = given.get("input_ids")
                writer.real = mask if getattr(mask, "ndim", 0) == 2 else self.unmasked(writer)
                given.clear()

        listeners = [hooks.before(module, tell) for module in holders]
        return hooks.together([*listeners, *map(writer.generating, self.generators())])

    def unmasked(self, writer: Writer) -> Tensor | None:
        """The real tokens of a call that gave no mask."""
        return None

    def generators(self) -> list[Any]:
        return [self.model]


_tokenizers: dict[str, Any] = {}


def _tokenizer(model: Any) -> Any:
    name = model.config.name_or_path
    try:
        if name not in _tokenizers:
            _tokenizers[name] = AutoTokenizer.from_pretrained(name)
        if _tokenizers[name].encode("a", add_special_tokens=False):
            return _tokenizers[name]
    except (OSError, ValueError):
        pass
    _tokenizers.pop(name, None)
    raise ValueError(
        f"Found no tokenizer for {name or 'this model'}. Pass it: ms.wrap(model, tokenizer)."
    )
