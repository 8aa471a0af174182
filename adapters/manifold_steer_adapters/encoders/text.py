"""Encoders of text, such as BERT under a classifier or a sentence embedder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from manifold_steer.running.adapter import Inputs, Item
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Readout
from manifold_steer.running.site import WORD, Positions, Site, answer_token
from manifold_steer_adapters.encoders.encoder import Encoder
from manifold_steer_adapters.keywords import Keywords, among_real_tokens, one_row
from manifold_steer_adapters.language.generation import refuse_marks
from manifold_steer_adapters.language.prompts import Prompts, Tokens, selection
from manifold_steer_adapters.language.spelling import token_texts
from manifold_steer_adapters.module import Context

Words = dict[str, int]


class TextEncoder(Encoder):
    """Inputs are texts, token ids or keyword tensors. A position may be a word.

    An item holds its token ids, or a dict if it has more than those and their mask.
    """

    def __init__(self, model: Any, blocks: Sequence[nn.Module], tokenizer: Any) -> None:
        super().__init__(model, blocks)
        self.tokenizer = tokenizer
        self.vocabulary, self.width = model.get_input_embeddings().weight.shape
        self.prompts = NormalisedPrompts(
            tokenizer,
            tokenise=lambda texts: tokenizer(texts, verbose=False)["input_ids"],
            vocabulary=self.vocabulary,
            context=_context(model),
        )

    def tokens(self, prompts: Inputs) -> list[list[int]]:
        """The token ids that a prompt, or each of a list, is run as."""
        return [list(ids_of(item.data)) for item in self.encode(self.split(prompts), ())]

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        self.check_positions(positions)
        rows = [one_row(x, i) if isinstance(x, Mapping) else x for i, x in enumerate(inputs)]
        prompts = [ids_of(row) if isinstance(row, dict) else row for row in rows]
        items = self.prompts.encode(prompts, positions)
        for index, row in enumerate(rows):
            if isinstance(row, dict) and row.keys() - {"input_ids", "attention_mask"}:
                if items[index].size != len(prompts[index]):
                    raise ValueError(f"Input {index} is padded, so it needs its attention_mask.")
                items[index] = replace(items[index], data=row)
        return [
            replace(item, words={**item.words, **self.own_words(ids_of(item.data), index)})
            for index, item in enumerate(items)
        ]

    def own_words(self, ids: Sequence[int], row: int) -> Words:
        """Tokens that this kind of model always needs to have found."""
        return {}

    def check_positions(self, positions: Positions) -> None:
        for position in positions:
            if position == "generated" or answer_token(position):
                raise ValueError(f"{self.name} generates no tokens, so it has no {position!r}.")

    def usual_positions(self, readout: Readout) -> Positions:
        """A classifier reads its first token, and an embedding is the mean of them all."""
        return (0,) if self.classifies else ("all",)

    def language(self) -> NoReturn:
        raise ValueError(
            f"ms.generate and concepts of texts need a causal language model, and {self.name} is "
            "not one. To steer its own output, call it inside ms.steering."
        )

    def text(self, item: Item) -> str:
        return self.prompts.text(ids_of(item.data))

    def token_texts(self, item: Item) -> list[str]:
        return token_texts(ids_of(item.data), self.prompts.text)

    def answer_length(self, answer: str) -> int:
        return len(self.prompts.spell(f" {answer.strip()}"))

    def cost(self, item: Item, readout: Readout | None) -> int:
        # The widest point of a block, and the attention among its tokens.
        return 4 * item.size * (32 * self.width + 16 * item.size)

    def arguments(self, item: Item) -> Keywords:
        if isinstance(item.data, dict):
            return item.data
        ids = torch.tensor([item.data], device="cpu")
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def chosen(self, items: Sequence[Item], site: Site, length: int) -> Tensor:
        self._check_length(length, items[0].size)
        places = torch.arange(length, device="cpu").expand(len(items), -1)
        return selection(site.positions, items).mask(places)

    def pool(self, activations: Tensor, batch: Keywords) -> Tensor:
        self._check_length(activations.shape[1], batch["input_ids"].shape[1])
        return super().pool(activations, batch)

    def _check_length(self, length: int, given: int) -> None:
        if length != given:
            raise ValueError(
                f"Given {given} tokens, a layer of {self.name} has {length}, so it cannot be told "
                "which is which. Steer it as a plain module, by giving ms.wrap a readout function."
            )

    def intervene(self, intervention: Intervention) -> Context:
        refuse_marks(intervention)
        return super().intervene(intervention)

    def chosen_in_call(self, arguments: Mapping[str, Any], site: Site, length: int) -> Tensor:
        if not any(isinstance(position, str) and position != "all" for position in site.positions):
            return super().chosen_in_call(arguments, site, length)
        ids, mask = arguments.get("input_ids"), arguments.get("attention_mask")
        if ids is None:
            raise ValueError(f"This call has no input_ids, in which to find {site.positions[0]!r}.")
        ids = ids.cpu()
        real = self.real_tokens(torch.ones_like(ids) if mask is None else mask, length)
        words = []
        for row, (row_ids, is_real) in enumerate(zip(ids, real, strict=True)):
            own = row_ids[is_real].tolist()
            found = self.prompts.find_words(own, site.positions, row)
            is_all_found = all(x in found or isinstance(x, int) for x in site.positions)
            words.append(found if is_all_found else found | self.own_words(own, row))
        return among_real_tokens(site.positions, real, words)


class NormalisedPrompts(Prompts):
    """For tokenizers that change a text, such as those that drop its capitals and accents."""

    def find_words(self, ids: Sequence[int], positions: Positions, row: int) -> Words:
        found = {}
        for position in positions:
            if isinstance(position, str) and (word := WORD.fullmatch(position)):
                as_read = f"[[{self.text(self.plain_ids(word[1]))}]]"
                found[position] = super().find_words(ids, (as_read,), row)[as_read]
        return found


def ids_of(data: Keywords | Tokens) -> Tokens:
    """The token ids in what an item holds."""
    if not isinstance(data, dict):
        return data
    if "input_ids" not in data:
        raise ValueError(f"A model of text needs input_ids, and this input has {sorted(data)}.")
    return tuple(data["input_ids"][0].tolist())


def _context(model: Any) -> int | None:
    """The most tokens. RoBERTa and its kin count positions from just after the padding's index."""
    slots = getattr(model.config, "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return slots if slots is None or padding is None else slots - padding - 1
