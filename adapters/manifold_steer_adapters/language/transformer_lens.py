"""TransformerLens: `HookedTransformer` (versions 2 and 3) and `TransformerBridge` (3 and 4)."""

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.causal import CausalLM
from manifold_steer_adapters.language.continuation import Continuation
from manifold_steer_adapters.language.generation import Call, Generation, Writer
from manifold_steer_adapters.language.huggingface import HuggingFace
from manifold_steer_adapters.language.layout import Layout


def adapt(model: Any, tokenizer: Any = None, **options: Any) -> CausalLM | None:
    if "readout" in options or not hasattr(model, "to_tokens"):
        return None
    if options:
        raise ValueError(f"A TransformerLens model takes no {', '.join(options)}.")
    tokenizer = tokenizer or model.tokenizer
    if tokenizer is None:
        raise ValueError("This model has no tokenizer. Pass it: ms.wrap(model, tokenizer).")
    backend = Bridge if hasattr(model, "original_model") else Hooked
    return CausalLM(backend(model, tokenizer))


class Bridge(HuggingFace):
    """A bridge wraps the blocks of a Hugging Face model, which runs as usual."""

    def __init__(self, bridge: Any, tokenizer: Any) -> None:
        super().__init__(bridge.original_model, tokenizer)
        self.bridge = bridge

    @property
    def layers(self) -> Sequence[hooks.Place]:  # type: ignore[override]
        return [block.hook_out for block in self.bridge.blocks]

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        return _tokenise(self.bridge, self.tokenizer, texts)

    def head_weights(self) -> tuple[Tensor, Tensor | None] | None:
        head = getattr(self.head, "original_component", None)
        return (head.weight, head.bias) if type(head) is nn.Linear else None

    def call_of(self, arguments: dict[str, Any], generation: Generation | None) -> Call:
        call = super().call_of(arguments, generation)
        if call.mask is None and call.ids is not None and call.cached == 0:
            return replace(call, mask=_evident_mask(call.ids, self.tokenizer))
        return call

    def watch(self, writer: Writer) -> AbstractContextManager[None]:
        own_generate = hooks.wrapping(self.bridge, "generate", partial(_generate, writer))
        return hooks.together([super().watch(writer), own_generate])


class Hooked(Backend):
    module: Any
    generates_with_padding = False

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.module = model
        self.name = model.cfg.model_name
        self.tokenizer = tokenizer
        self.blocks = list(model.blocks)
        self.layers = [block.hook_resid_post for block in model.blocks]
        self.embedding = model.W_E
        self.head = model.unembed
        self.context = model.cfg.n_ctx
        self.takes_layouts = model.cfg.positional_embedding_type != "alibi"

    def tokenise(self, texts: list[str]) -> list[list[int]]:
        return _tokenise(self.module, self.tokenizer, texts)

    def head_weights(self) -> tuple[Tensor, Tensor]:
        return self.module.W_U.T, self.module.b_U

    def forward(self, ids: Tensor, layout: Layout | None, cache: Any) -> Tensor:
        model, ids = self.module, ids.to(self.embedding.device)
        with hooks.wrapping(model.unembed, "forward", self._unembed):
            if isinstance(cache, Continuation) and cache.keeps_state:
                return self._continue(ids, cache)
            if layout is None:
                return model(ids, attention_mask=torch.ones_like(ids))
            residual = self._embedded(ids, layout.positions)
            with self._following(layout):
                return model(residual, start_at_layer=0, past_kv_cache=cache)

    def _continue(self, ids: Tensor, cache: Continuation) -> Tensor:
        length = ids.shape[1]
        residual = self._embedded(ids, cache.positions(length))
        mask = cache.mask(length).to(ids.device)
        cache.state = cache.state or self.new_cache(len(ids))
        cache.done += length
        return self.module(
            residual, start_at_layer=0, attention_mask=mask, past_kv_cache=cache.state
        )

    def _embedded(self, ids: Tensor, positions: Tensor) -> Tensor:
        model = self.module
        residual = model.hook_embed(model.embed(ids))
        if model.cfg.positional_embedding_type == "standard":
            return residual + model.hook_pos_embed(model.W_pos[positions])
        return residual

    def generate(self, ids: Tensor, mask: Tensor, options: Mapping[str, Any]) -> Tensor:
        settings = {"verbose": False, "eos_token_id": sorted(self.end_tokens(options)), **options}
        with hooks.wrapping(self.module.unembed, "forward", self._unembed):
            return self.module.generate(ids.to(self.embedding.device), **settings)

    def _unembed(self, original: Callable[..., Tensor], final: Tensor) -> Tensor:
        """The head's own forward copies its whole matrix on each call."""
        head = self.module.unembed
        hook_in = getattr(head, "hook_in", nn.Identity())
        hook_out = getattr(head, "hook_out", nn.Identity())
        return hook_out(nn.functional.linear(hook_in(final), head.W_U.T, head.b_U))

    def _following(self, layout: Layout) -> AbstractContextManager[None]:
        """The model takes neither a 4-D mask nor position ids, so hand them to its attention."""
        # It finds a rotary position as the running sum of the attention mask, less one.
        positions = layout.key_positions
        steps = positions.diff(dim=1, prepend=-torch.ones_like(positions[:, :1]))

        def masked(window: int | None, original: Any, scores: Tensor, *_: Any) -> Tensor:
            return scores.masked_fill(~layout.mask(window).to(scores.device), -torch.inf)

        def rotated(original: Callable[..., Tensor], x: Tensor, offset: int, _: Any) -> Tensor:
            to_first_query = steps[:, : offset + 1].sum(dim=1, keepdim=True)
            return original(x, 0, torch.cat([to_first_query, steps[:, offset + 1 :]], dim=1))

        patches = []
        for attention in (block.attn for block in self.module.blocks):
            window = self.module.cfg.window_size if attention.attn_type == "local" else None
            patches.append(hooks.wrapping(attention, "apply_causal_mask", partial(masked, window)))
            patches.append(hooks.wrapping(attention, "apply_rotary", rotated))
        return hooks.together(patches)

    def new_cache(self, rows: int) -> Any:
        return [_CacheEntry(rows) for _ in self.blocks]

    def copy_cache(self, cache: Any, first_block: int) -> Any:
        return [copy.copy(x) if index >= first_block else None for index, x in enumerate(cache)]

    def watch(self, writer: Writer) -> AbstractContextManager[None]:
        """`generate` embeds the ids itself and calls `forward` directly, so listen further in."""
        by_thread = threading.local()

        def note_ids(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            by_thread.ids = args[0]

        def announce(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            entry, mask = kwargs.get("past_kv_cache_entry"), kwargs.get("attention_mask")
            cached = 0 if entry is None else entry.past_keys.shape[1]
            ids = getattr(by_thread, "ids", None)
            if ids is not None and ids.shape != args[0].shape[:2]:
                ids = None
            if mask is None and ids is not None and not cached:
                mask = _evident_mask(ids, self.tokenizer)
            writer.announce(Call(ids, mask, cached))

        return hooks.together(
            [
                hooks.before(self.module.embed, note_ids),
                hooks.before(self.blocks[writer.first_layer], announce),
                hooks.wrapping(self.module, "generate", partial(_generate, writer)),
            ]
        )


class _CacheEntry:
    """One block's keys and values, as its attention uses them. The class moved between versions."""

    def __init__(self, rows: int) -> None:
        self.past_keys = self.past_values = torch.empty(rows, 0)

    def append(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.past_keys.numel():
            keys = torch.cat([self.past_keys, keys], dim=1)
            values = torch.cat([self.past_values, values], dim=1)
        self.past_keys, self.past_values = keys, values
        return keys, values


def _generate(writer: Writer, generate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with writer.generating(Generation()):
        return generate(*args, **kwargs)


def _tokenise(model: Any, tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """As `to_tokens`, which would also pad, and truncate in silence."""
    adds_start = model.cfg.default_prepend_bos and tokenizer.bos_token
    start = [tokenizer.bos_token_id] if adds_start else []
    rows = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    return [start + ids for ids in rows]


def _evident_mask(ids: Tensor, tokenizer: Any) -> Tensor | None:
    """These models pad a list of strings on the right, and then pass no mask."""
    if tokenizer.pad_token_id is None:
        return None
    slots = torch.arange(ids.shape[1], device=ids.device)
    last_real = (slots * (ids != tokenizer.pad_token_id)).amax(dim=1, keepdim=True)
    # The longest row has no padding, so any such token at its end is part of its text.
    return (slots <= last_real) | (last_real == last_real.max())
