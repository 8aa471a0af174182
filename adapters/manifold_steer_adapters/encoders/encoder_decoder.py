"""Encoder-decoders of text, such as T5 and BART."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from manifold_steer.running.adapter import Item
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.site import Layer, Positions, Selection, Site, answer_token
from manifold_steer_adapters import hooks
from manifold_steer_adapters.encoders.answering import Answering
from manifold_steer_adapters.encoders.encoder import find_stack
from manifold_steer_adapters.encoders.text import ids_of
from manifold_steer_adapters.keywords import Keywords, named_arguments
from manifold_steer_adapters.language.answers import AnswerTree
from manifold_steer_adapters.language.generation import Call, Generation, Writer
from manifold_steer_adapters.language.prompts import Tokens
from manifold_steer_adapters.module import Context

_GAP = "<extra_id_0>"  # T5's mask token, which its reply repeats before it fills the gap


class EncoderDecoder(Answering):
    """The layers are the encoder's blocks, and then the decoder's.

    The answer is read where the reply begins, or after any `decoder_input_ids` of the input. Those
    are the decoder's prompt, whose last token is its usual site. A word is found in the encoder,
    and in the decoder it too means that last token.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        encoder_blocks = find_stack(model.get_encoder())
        super().__init__(model, encoder_blocks + find_stack(model.get_decoder()), tokenizer)
        self.encoder_depth = len(encoder_blocks)
        gap = self.prompts.plain_ids(_GAP)
        self._gap = gap[0] if len(gap) == 1 else None

    def in_decoder(self, layer: Layer) -> bool:
        return isinstance(layer, int) and layer >= self.encoder_depth

    def check_positions(self, positions: Positions) -> None:
        """Which positions there are depends on the stack, so `resolved` checks them."""

    def resolved(self, site: Site) -> Site:
        if not self.in_decoder(site.layer):
            if any(_is_in_reply(position) for position in site.positions):
                raise ValueError(
                    f"Layer {site.layer} is in the encoder, which sees no generated token. The "
                    f"decoder has layers {self.encoder_depth} to {self.depth - 1}."
                )
            return replace(site, positions=site.positions or (-1,))
        if site.by_token:
            raise ValueError(
                f"Layer {site.layer} is in the decoder, which does not hold a text's tokens. The "
                f"encoder has layers 0 to {self.encoder_depth - 1}."
            )
        positions = [
            position
            if isinstance(position, int) or _is_in_reply(position) or position == "all"
            else -1
            for position in site.positions
        ]
        return Site(site.layer, tuple(dict.fromkeys(positions)) or (-1,))

    def opening(self, ids: Sequence[int]) -> Tokens:
        """The tokens with which the model begins every reply to this prompt."""
        settings = self.model.generation_config
        start = settings.decoder_start_token_id
        tokens = [settings.bos_token_id if start is None else start, settings.forced_bos_token_id]
        if self._gap in ids:
            tokens.append(self._gap)
        return tuple(token for token in tokens if token is not None)

    def arguments(self, item: Item) -> Keywords:
        opening = torch.tensor([self.opening(ids_of(item.data))], device="cpu")
        given = {"decoder_input_ids": opening} | super().arguments(item)
        # The padding is gone, and the decoder's prompt will be followed by the answers' tokens.
        return {
            name: x for name, x in given.items() if name not in ("decoder_attention_mask", "labels")
        }

    def _prompt_length(self, items: Sequence[Item]) -> int:
        """Of the decoder, in a batch of these items."""
        return self.arguments(items[0])["decoder_input_ids"].shape[1]

    def log_probs(self, batch: Keywords, tree: AnswerTree) -> Tensor:
        """The encoder runs once, and the decoder once for each leaf of the tree."""
        batch = self.all_placed(batch)
        prompt = batch.pop("decoder_input_ids")
        encoded = self.model.get_encoder()(**batch)
        by_node: dict[Tokens, Tensor] = {}
        for leaf in (tree.nodes[index] for index in tree.leaves):
            ids = torch.cat([prompt, prompt.new_tensor(leaf).expand(len(prompt), -1)], dim=1)
            logits = self.model(
                encoder_outputs=encoded,
                attention_mask=batch.get("attention_mask"),
                decoder_input_ids=ids,
                use_cache=False,
            ).logits
            for depth in range(len(leaf) + 1):
                by_node.setdefault(leaf[:depth], logits[:, prompt.shape[1] - 1 + depth])
        logits = torch.stack([by_node[node] for node in tree.nodes], dim=1)
        return logits.log_softmax(dim=-1, dtype=torch.float32)

    def once(self, layer: Layer, function: hooks.Rewrite) -> Context:
        """A pass reaches a layer of the decoder once for each leaf, and each time counts."""
        return self.at(layer, function)

    def chosen(self, items: Sequence[Item], site: Site, length: int) -> Tensor:
        if not self.in_decoder(site.layer):
            return super().chosen(items, site, length)
        places = torch.arange(length, device="cpu")[None]
        return Selection.of(site.positions, [self._prompt_length(items)]).mask(places)

    def reading(self, site: Site, items: Sequence[Item], keep: Callable[[Tensor], None]) -> Context:
        if self.in_decoder(site.layer):  # A mean must leave out the answers that follow the prompt.
            chosen = self.chosen(items, self.resolved(site), self._prompt_length(items))
            site = Site(site.layer, tuple(chosen[0].nonzero()[:, 0].tolist()))
        return super().reading(site, items, keep)

    def intervene(self, intervention: Intervention) -> Context:
        in_encoder = [(x, edit) for x, edit in intervention if not self.in_decoder(x.layer)]
        in_decoder = [
            (self.resolved(x), edit) for x, edit in intervention if self.in_decoder(x.layer)
        ]
        contexts = [super().intervene(Intervention(in_encoder))]
        if in_decoder:
            contexts.append(self._following_decoder(Writer(Intervention(in_decoder), self.prompts)))
        return hooks.together(contexts)

    def _following_decoder(self, writer: Writer) -> Context:
        """The decoder is a causal model, so the writer of those follows its steps."""
        decoder: nn.Module = self.model.get_decoder()

        def announce(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            given = named_arguments(decoder, args, kwargs)
            mask, cache = given.get("attention_mask"), given.get("past_key_values")
            cached = 0 if cache is None else int(cache.get_seq_length())
            is_by_token = getattr(mask, "ndim", 0) == 2
            writer.announce(Call(given.get("input_ids"), mask if is_by_token else None, cached))

        def generate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            with writer.generating(self._generation(args, kwargs)):
                return original(*args, **kwargs)

        # `generate` may compile its steps. The writer turns that off, if the compiler is loaded.
        import_module("torch._dynamo")
        return hooks.together(
            [
                hooks.before(decoder, announce),
                hooks.wrapping(self.model, "generate", generate),
                writer.hooks(self.blocks),
            ]
        )

    def _generation(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Generation:
        """`generate` writes a reply's opening token by token, but here all of it is the prompt."""
        given = [*args[:1], kwargs.get("inputs"), kwargs.get("input_ids")]
        ids = next((x for x in given if isinstance(x, Tensor)), None)
        if ids is None:
            return Generation()
        if kwargs.get("decoder_input_ids") is not None:
            return Generation(prompts=len(ids))
        lengths = {len(self.opening(row)) for row in ids.tolist()}
        if len(lengths) > 1:
            raise ValueError(
                f"Only some of these prompts have {_GAP}, so their answers begin at different "
                "steps. Generate from the two kinds in separate calls."
            )
        return Generation(prompts=len(ids), length=lengths.pop())


def _is_in_reply(position: int | str) -> bool:
    return position == "generated" or bool(answer_token(position))
