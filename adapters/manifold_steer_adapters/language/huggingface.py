"""Hugging Face causal language models."""

import copy
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, DynamicCache, PretrainedConfig

from manifold_steer.running.check import ShortcutFailed
from manifold_steer_adapters import hooks
from manifold_steer_adapters.blocks import named_arguments, parameter_names
from manifold_steer_adapters.language import architecture, flash
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.causal import CausalLM
from manifold_steer_adapters.language.continuation import Continuation
from manifold_steer_adapters.language.generation import Call, Generation, Writer
from manifold_steer_adapters.language.layout import Layout
from manifold_steer_adapters.language.nucleus import with_quick_nucleus

_STATE_NAMES = ("past_key_values", "cache_params", "state")  # what models call their cache


def adapt(
    model: Any, tokenizer: Any = None, layers: str | None = None, **options: Any
) -> CausalLM | None:
    """Anything but a language model with its head goes on to the adapter for plain modules."""
    if "readout" in options or not hasattr(model, "can_generate"):
        return None
    if model.config.is_encoder_decoder or not model.can_generate():
        raise ValueError(
            f"{type(model).__name__} is not a causal language model. Load it with "
            "AutoModelForCausalLM, or give ms.wrap a readout function."
        )
    if "remote" in options:
        raise ValueError("remote=True takes an nnsight model or a model's name.")
    if options:
        raise ValueError(f"A loaded language model takes no {', '.join(sorted(options))}.")
    return CausalLM(HuggingFace(model, tokenizer, layers))


class HuggingFace(Backend):
    module: Any

    def __init__(self, model: Any, tokenizer: Any = None, layers: str | None = None) -> None:
        self.module = model
        self.config = model.config.get_text_config(decoder=True)
        self.name = model.config.name_or_path or type(model).__name__
        depth = getattr(self.config, "num_hidden_layers", None)
        self.blocks = architecture.blocks_of(model, layers, depth)
        self._streams = architecture.streams(self.config)
        self.row_axis = self._streams.split().index("row") if self._streams else 0
        self.embedding = model.get_input_embeddings().weight
        self.tokenizer = tokenizer or own_tokenizer(model.config.name_or_path, len(self.embedding))
        self.head = model.get_output_embeddings()
        context = getattr(self.config, "max_position_embeddings", None) or 0
        self.context = context if context > 0 else None
        self._rotary_switch = architecture.rotary_switch(self.config)
        self._parameters = parameter_names(type(architecture.unwrapped(model)))
        # A stand-in for a remote model cannot hand over what its blocks pass to each other.
        self.takes_continuations = hasattr(model, "can_generate")

    # These follow the model, since a user may switch its attention or its adapters at any time.
    @property
    def layers(self) -> Sequence[hooks.Place]:  # type: ignore[override]
        virtual = architecture.virtual_tokens(self.module)
        return architecture.layers_of(self.blocks, self._streams, virtual)

    @property
    def takes_layouts(self) -> bool:  # type: ignore[override]
        return architecture.takes_any_mask(self.module, self.config)

    def watched_layers(self) -> Sequence[hooks.Place]:
        if architecture.virtual_tokens(self.module):
            return architecture.layers_of(self.blocks, self._streams, virtual=0)
        return self.layers

    def describe(self) -> dict[str, str]:
        facts = {"attention": str(self.config._attn_implementation)}
        adapters = architecture.switched_on_adapters(self.module)
        return facts | {"adapters": adapters} if adapters else facts

    def regime(self, length: int) -> Hashable:
        if self._rotary_switch is None:
            return None
        return length + architecture.virtual_tokens(self.module) > self._rotary_switch

    def float32_kernels(self) -> AbstractContextManager[None]:
        return flash.standing_in()

    def has_gradients(self) -> bool:
        return architecture.has_gradients(self.module)

    def forward(self, ids: Tensor, layout: Layout | None, cache: Any) -> Tensor:
        # Offloaded weights are on no device, and accelerate then moves the inputs itself.
        device = ids.device if self.embedding.is_meta else self.embedding.device
        ids = ids.to(device)
        if isinstance(cache, Continuation) and cache.keeps_state:
            return self._continue(ids, cache)
        if layout is None:
            mask = torch.ones_like(ids)
            return self.module(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return self.module(
            input_ids=ids,
            attention_mask=self._attention_mask(layout, device),
            position_ids=layout.positions.to(device),
            past_key_values=cache,
            use_cache=True,
        ).logits

    def _continue(self, ids: Tensor, cache: Continuation) -> Tensor:
        """Run the next slots with the arguments that `generate` would give."""
        length, names = ids.shape[1], self._parameters
        state_name = next((name for name in _STATE_NAMES if name in names), _STATE_NAMES[0])
        mask = cache.mask(length)
        arguments = {"attention_mask": mask}
        if state_name != "past_key_values":  # A recurrent state holds no slots to be masked.
            arguments = {"attention_mask": mask[:, cache.done :]}
        # Some models count positions from an offset of their own, so give ours only if needed.
        if "position_ids" in names and not cache.real.all():
            arguments["position_ids"] = cache.positions(length)
        if "cache_position" in names:
            arguments["cache_position"] = torch.arange(length, device="cpu") + cache.done
        arguments = {name: x.to(ids.device) for name, x in arguments.items()}

        output = self.module(
            input_ids=ids, use_cache=True, **arguments, **{state_name: cache.state}
        )
        cache.state = output.get(state_name)
        cache.done += length
        if cache.state is None:
            raise ShortcutFailed("the model returns no cache")
        return output.logits

    def _attention_mask(self, layout: Layout, device: torch.device) -> Tensor | dict[str, Tensor]:
        """An additive 4-D mask, or one for each type of layer where only some have a window."""

        def additive(window: int | None) -> Tensor:
            sees, dtype = layout.mask(window).to(device), self.embedding.dtype
            return torch.zeros_like(sees, dtype=dtype).masked_fill_(~sees, torch.finfo(dtype).min)

        window = getattr(self.config, "sliding_window", None)
        if not window or layout.key_positions.max() < window:
            return additive(None)
        if not (types := getattr(self.config, "layer_types", None)):
            return additive(window)
        return {x: additive(window if x == "sliding_attention" else None) for x in set(types)}

    def generate(self, ids: Tensor, mask: Tensor, options: Mapping[str, Any]) -> Tensor:
        device = ids.device if self.embedding.is_meta else self.embedding.device
        # A row that has finished is filled with an end token, at which the caller cuts it.
        filling = {"pad_token_id": min(self.end_tokens(options), default=0)}
        return self.module.generate(
            input_ids=ids.to(device),
            attention_mask=mask.to(device),
            **(with_quick_nucleus(options, self.module.generation_config.to_diff_dict()) | filling),
        )

    def new_cache(self, rows: int) -> Any:
        return DynamicCache()  # given no config, it keeps every key of a sliding layer too

    def copy_cache(self, cache: Any, first_block: int) -> Any:
        copied = copy.copy(cache)
        copied.layers = [
            copy.copy(layer) if index >= first_block else type(layer)()
            for index, layer in enumerate(cache.layers)
        ]
        return copied

    def watch(self, writer: Writer) -> AbstractContextManager[None]:
        # `generate` compiles its steps when it has a static cache. The writer turns that off, but
        # only if the compiler is loaded by then.
        import_module("torch._dynamo")
        generate = partial(_generate, writer, architecture.virtual_tokens(self.module))
        return hooks.together(
            [
                *self._announcing_calls(writer),
                hooks.wrapping(self.module, "generate", generate),
                hooks.wrapping(
                    self.module, "prepare_inputs_for_generation", partial(_step, writer)
                ),
                hooks.after(self.module, partial(_after_step, writer)),
            ]
        )

    def _announcing_calls(self, writer: Writer) -> list[AbstractContextManager[None]]:
        """A call may enter at any module round the blocks.

        A model with a vision tower embeds the ids and expands the mask on the way in, so the
        outermost module that saw each argument is believed.
        """
        entries = [
            module
            for module in self.module.modules()
            if hasattr(module, "config")
            and "input_ids" in parameter_names(type(module))
            and self.blocks[0] in module.modules()
        ]
        by_thread = threading.local()

        def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            given = vars(by_thread)
            if module is entries[0]:
                given.clear()
            for name, value in named_arguments(module, args, kwargs).items():
                if value is not None:
                    given.setdefault(name, value)
            if module is entries[-1]:
                writer.announce(self.call_of(given, writer.generation))
                given.clear()

        return [hooks.before(module, partial(note, module)) for module in entries]

    def call_of(self, arguments: dict[str, Any], generation: Generation | None) -> Call:
        """What a forward call with these arguments holds."""
        if "cu_seq_lens_q" in arguments:
            raise ValueError("Prompts that are packed into one row cannot be steered. Pad them.")
        mask, cache = arguments.get("attention_mask"), arguments.get("past_key_values")
        tokens = arguments.get("input_ids", arguments.get("inputs_embeds"))
        is_next_step = (
            generation and generation.prompt and tokens is not None and tokens.shape[1] == 1
        )
        if is_next_step:  # asking a static cache for its length would wait for the GPU
            cached = None
        elif cache is not None:
            cached = int(cache.get_seq_length())
        else:  # a recurrent model's state does not know its length
            cached = None if "cache_params" in arguments or "state" in arguments else 0
        mask = mask if getattr(mask, "ndim", 0) == 2 else None
        if not is_next_step and (virtual := architecture.virtual_tokens(self.module)):
            mask = _with_virtual_tokens(mask, tokens, virtual)
        return Call(arguments.get("input_ids"), mask, cached)


def _with_virtual_tokens(mask: Tensor | None, inputs: Any, count: int) -> Tensor:
    """Prompt tuning's tokens come first. They are no part of the prompt, so count as padding."""
    if mask is None:
        mask = torch.ones(inputs.shape[:2], dtype=torch.long, device="cpu")
    return nn.functional.pad(mask, (count, 0))


def _generate(
    writer: Writer, virtual_tokens: int, generate: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """The prompt is taken from the arguments, so no setting of the generation has to be known."""
    given = [*args[:1], kwargs.get("inputs"), kwargs.get("input_ids")]
    ids = next((x for x in given if isinstance(x, Tensor)), None)
    embeddings, mask = kwargs.get("inputs_embeds"), kwargs.get("attention_mask")
    generation = Generation()
    if embeddings is not None or ids is not None:
        prompts, length = (ids if embeddings is None else embeddings).shape[:2]  # type: ignore[union-attr]
        if virtual_tokens:
            mask = _with_virtual_tokens(
                mask, ids if embeddings is None else embeddings, virtual_tokens
            )
        length = length if mask is None else mask.shape[1]
        generation = Generation(prompts=prompts, length=length, ids=ids, mask=mask)
    with writer.generating(generation):
        return generate(*args, **kwargs)


def _step(writer: Writer, prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`generate` prepares each of its own steps here. Guidance calls the model without."""
    if writer.generation:
        writer.generation.is_own_step = True
        writer.generation.prepares_steps = True
    return prepare(*args, **kwargs)


def _after_step(writer: Writer, output: Any) -> None:
    if writer.generation and writer.generation.prepares_steps:
        writer.generation.is_own_step = False


def own_tokenizer(name: str, vocabulary: int) -> Any:
    """The tokenizer that was saved with a model, unless the model has been given more tokens."""
    tokenizer = _tokenizer(name)
    # Many models have spare rows in their embedding, so only the saved size shows a change.
    saved = vocabulary if len(tokenizer) == vocabulary else _saved_vocabulary(name)
    if saved not in (None, vocabulary):
        raise ValueError(
            f"This model's embedding was resized from {saved} to {vocabulary} tokens, so the "
            f"tokenizer of {name} is not its own. Pass yours: ms.wrap(model, tokenizer)."
        )
    return tokenizer


@cache
def _saved_vocabulary(name: str) -> int | None:
    settings, _ = PretrainedConfig.get_config_dict(name)
    return (settings.get("text_config") or settings).get("vocab_size")


@cache
def _tokenizer(name: str) -> Any:
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        if tokenizer.encode("a", add_special_tokens=False):
            return tokenizer
    except (OSError, ValueError):
        pass
    raise ValueError(
        f"Found no tokenizer for {name or 'this model'}. Pass it: ms.wrap(model, tokenizer)."
    )
