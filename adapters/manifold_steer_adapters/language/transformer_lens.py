"""TransformerLens: `HookedTransformer` (versions 2 and 3) and `TransformerBridge` (3 and 4)."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.causal import CausalLM
from manifold_steer_adapters.language.generation import Writer
from manifold_steer_adapters.language.huggingface import HuggingFace
from manifold_steer_adapters.language.layout import Layout


def adapt(model: Any, **options: Any) -> CausalLM | None:
    if "readout" in options or not hasattr(model, "to_tokens"):
        return None
    if unused := options.keys() - {"tokenizer"}:
        raise ValueError(f"A TransformerLens model takes no {', '.join(unused)}.")
    tokenizer = options.get("tokenizer") or model.tokenizer
    if tokenizer is None:
        raise ValueError("This model has no tokenizer. Pass it: ms.wrap(model, tokenizer).")
    return (Bridge if hasattr(model, "original_model") else Hooked)(model, tokenizer)


def _tokenise(model: Any, tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """As `to_tokens`, which would also pad, and truncate in silence."""
    start = (
        [tokenizer.bos_token_id] if model.cfg.default_prepend_bos and tokenizer.bos_token else []
    )
    return [
        start + ids
        for ids in tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    ]


def _unpadded(ids: Tensor | None, tokenizer: Any) -> Tensor | None:
    """These models pad a list of strings on the right, and then pass no mask."""
    if ids is None or tokenizer.pad_token_id is None:
        return None
    real = (ids != tokenizer.pad_token_id).flip(1).cumsum(1).flip(1) > 0
    return (
        real
        | (real.sum(1, keepdim=True) == real.sum(1).max())
        | (torch.arange(ids.shape[1], device=ids.device) == 0)
    )


class Bridge(HuggingFace):
    """A bridge wraps the blocks of a Hugging Face model, which runs as usual."""

    def __init__(self, bridge: Any, tokenizer: Any) -> None:
        super().__init__(bridge.original_model, tokenizer)
        self.bridge, self.sites = bridge, [block.hook_out for block in bridge.blocks]

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        return _tokenise(self.bridge, self.tokenizer, texts)

    def head_weights(self) -> tuple[Tensor, Tensor | None] | None:
        head = getattr(self.head, "original_component", None)
        return (head.weight, head.bias) if type(head) is nn.Linear else None

    def unmasked(self, writer: Writer) -> Tensor | None:
        return None if writer.cached else _unpadded(writer.ids, self.tokenizer)

    def generators(self) -> list[Any]:
        return [self.bridge, self.model]


class Hooked(CausalLM):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model, model.cfg.model_name, tokenizer, list(model.blocks), model.W_E)
        self.model, self.head, self.context = model, model.unembed, model.cfg.n_ctx
        self.sites = [block.hook_resid_post for block in model.blocks]

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        return _tokenise(self.model, self.tokenizer, texts)

    def head_weights(self) -> tuple[Tensor, Tensor]:
        return self.model.W_U.T, self.model.b_U

    def forward(self, ids: Tensor, layout: Layout | None, past: Any) -> Tensor:
        with hooks.together(self._patches(layout)):
            ids = ids.to(self.embedding.device)
            if layout is None:
                return self.model(ids, attention_mask=torch.ones_like(ids))
            residual = self.model.hook_embed(self.model.embed(ids))
            if self.model.cfg.positional_embedding_type == "standard":
                residual = residual + self.model.hook_pos_embed(self.model.W_pos[layout.positions])
            return self.model(residual, start_at_layer=0, past_kv_cache=past)

    def _patches(self, layout: Layout | None) -> Iterator[AbstractContextManager[None]]:
        head = self.model.unembed
        enter, leave = (getattr(head, name, nn.Identity()) for name in ("hook_in", "hook_out"))

        def unembed(x: Tensor) -> Tensor:  # its own forward copies the whole matrix on each call
            return leave(nn.functional.linear(enter(x), head.W_U.T, head.b_U))

        yield hooks.patched(head, "forward", unembed)
        if layout is None:
            return
        # The model takes neither a 4-D mask nor position ids, so hand them to its attention.
        # It finds a rotary position as the running sum of the attention mask, less one.
        steps = layout.keys.diff(dim=1, prepend=-torch.ones_like(layout.keys[:, :1]))
        for attention in (block.attn for block in self.model.blocks):
            window = self.model.cfg.window_size if attention.attn_type == "local" else None

            def masked(scores: Tensor, *_: Any, window: int | None = window) -> Tensor:
                return scores.masked_fill(~layout.mask(window).to(scores.device), -torch.inf)

            def rotated(
                x: Tensor, offset: int, _: Any, inner: Any = attention.apply_rotary
            ) -> Tensor:
                return inner(
                    x,
                    0,
                    torch.cat(
                        [steps[:, : offset + 1].sum(1, keepdim=True), steps[:, offset + 1 :]], 1
                    ),
                )

            yield hooks.patched(attention, "apply_causal_mask", masked)
            yield hooks.patched(attention, "apply_rotary", rotated)

    def past(self, rows: int, copy_of: Any = None, first: int = 0) -> Any:
        if copy_of is None:
            return [_Entry(rows) for _ in self.blocks]
        return [copy.copy(entry) if i >= first else None for i, entry in enumerate(copy_of)]

    def watch(self, writer: Writer) -> AbstractContextManager[None]:
        # `generate` embeds the ids itself and calls `forward` directly, so listen further in.
        def embedding(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            writer.ids = args[0]

        def tell(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
            entry, mask = kwargs.get("past_kv_cache_entry"), kwargs.get("attention_mask")
            writer.cached = entry.past_keys.shape[1] if entry is not None else 0
            fresh = (
                writer.ids is not None
                and writer.ids.shape == args[0].shape[:2]
                and not writer.cached
            )
            writer.real = (
                mask if mask is not None or not fresh else _unpadded(writer.ids, self.tokenizer)
            )

        listeners = [
            hooks.before(self.model.embed, embedding),
            *(hooks.before(b, tell) for b in self.blocks[:1]),
        ]
        return hooks.together([*listeners, writer.generating(self.model)])


class _Entry:
    """One block's keys and values, as its attention uses them. The class moved between versions."""

    def __init__(self, rows: int) -> None:
        self.past_keys = self.past_values = torch.empty(rows, 0)

    def append(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.past_keys.numel():
            keys, values = (
                torch.cat([self.past_keys, keys], 1),
                torch.cat([self.past_values, values], 1),
            )
        self.past_keys, self.past_values = keys, values
        return keys, values
