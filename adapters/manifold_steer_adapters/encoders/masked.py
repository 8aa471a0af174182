"""Masked language models, such as BERT, which give their answer at a mask token."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer.running.adapter import Adapter, Item
from manifold_steer.running.readout import Readout
from manifold_steer.running.site import Positions, Site
from manifold_steer_adapters import hooks
from manifold_steer_adapters.encoders.answering import Answering
from manifold_steer_adapters.encoders.text import TextEncoder, Words
from manifold_steer_adapters.keywords import Keywords
from manifold_steer_adapters.language.answers import AnswerTree

_MASK = "the mask"  # the name of that token's position among an item's words


class MaskedLM(Answering):
    """The usual site is the mask token. A text that has none is given one at its end."""

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        return super().encode([self._with_mask(given) for given in inputs], positions)

    def _with_mask(self, given: Any) -> Any:
        mask = self.tokenizer.mask_token
        if not isinstance(given, str) or not given.strip() or mask in given:
            return given
        if other := next((x for x in ("[MASK]", "<mask>") if x in given), None):
            raise ValueError(
                f"The mask token of {self.name} is {mask}, but {given!r:.80} has {other}."
            )
        # Without the full stop, the model would fill the mask with one.
        return f"{given.rstrip()} {mask}."

    def own_words(self, ids: Sequence[int], row: int) -> Words:
        masks = [index for index, token in enumerate(ids) if token == self.tokenizer.mask_token_id]
        if len(masks) != 1:
            raise ValueError(
                f"A prompt needs one {self.tokenizer.mask_token}, and prompt {row} has "
                f"{len(masks)}: {self.prompts.text(ids)!r:.80}."
            )
        return {_MASK: masks[0]}

    def resolved(self, site: Site) -> Site:
        return replace(site, positions=site.positions or (_MASK,))

    def for_features(self) -> Adapter:
        """A text is described as it stands, and needs no mask."""
        return TextEncoder(self.model, self.blocks, self.tokenizer)

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        for answer in answers:
            tokens = self.prompts.spell(f" {answer.strip()}")
            if len(tokens) > 1 or self.tokenizer.unk_token_id in tokens:
                pieces = self.tokenizer.convert_ids_to_tokens(list(tokens))
                raise ValueError(
                    f"{self.name} fills its mask with one word of its vocabulary, but it reads "
                    f"{answer!r} as {pieces}. Use values that are such words, or name some with "
                    "Concept(..., answers=)."
                )
        return super().readout(answers, about)

    def log_probs(self, batch: Keywords, tree: AnswerTree) -> Tensor:
        is_mask = batch["input_ids"] == self.tokenizer.mask_token_id

        def at_mask(x: Tensor) -> Tensor:
            return x[is_mask.to(x.device)][:, None]

        # The head costs a third of a pass, so it is shown only the mask.
        head = self.model.get_output_embeddings()
        with hooks.before(head, lambda args, kwargs: ((at_mask(args[0]), *args[1:]), kwargs)):
            logits = self.output(batch).logits
        if logits.shape[1] > 1:  # Some models use their head's weights without calling it.
            logits = at_mask(logits)
        return logits.log_softmax(dim=-1, dtype=torch.float32)
