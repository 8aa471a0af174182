"""Replay for causal language models: each prompt runs once, then only its tail, above the site."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from manifold_steer.running.adapter import Item, Outputs, Readout
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.answers import SideEffects
from manifold_steer_adapters.language.layout import Tails

if TYPE_CHECKING:
    from manifold_steer_adapters.language.causal import CausalLM

_TILE = 512  # tokens of the vocabulary at a time


class Prefix:
    """A batch of prompts, with the keys and values of the blocks above a layer."""

    def __init__(
        self, model: "CausalLM", items: Sequence[Item], layer: int, readout: Readout
    ) -> None:
        self.model, self.layer, self.tree = model, layer, model.tree(readout)
        self.tails, self.rows = Tails(items, self.tree), torch.arange(len(items))
        self.head = model.linear_head()
        natural = self._prefill(readout.side_effects)
        if natural is None:  # the model does more to the head's logits, such as capping them
            self.head = None
            natural = self._prefill(readout.side_effects)
        self.side_effects = (
            SideEffects(self.tree, natural)
            if readout.side_effects and natural is not None
            else None
        )
        if self.head and self.side_effects:
            # The mean logit under the natural distribution is linear in the final activation.
            self.mean_head = [self.side_effects.outside @ x for x in self.head]

    def _prefill(self, wants_natural: bool) -> Tensor | None:
        """Fill the cache, keep the tails, and give any natural log-probabilities."""
        model, tails, past = self.model, self.tails, self.model.past(len(self.rows))
        kept: list[Tensor] = []
        shells: list[Any] = []  # what kind of thing a block returns
        ends = self.rows, tails.read[:, 0]
        with (
            model.recording([self.layer], self.rows[:, None], tails.slots, kept),
            model.blocks[self.layer].register_forward_hook(
                lambda *call: shells.append(hooks.with_hidden(call[2], None))
            ),
        ):
            if self.head is None:
                natural = model.run(tails.ids, ends if wants_natural else None, tails.layout, past)
            elif (final := model.final(tails.ids, tails.layout, past)) is None:
                return None
            else:
                natural = torch.nn.functional.linear(
                    final[ends if wants_natural else (slice(0), 0)], *self.head
                ).log_softmax(-1)
        self.past = model.past(len(self.rows), past, self.layer + 1)
        self.tail, self.shell = kept[0], shells[0]  # [input, tail, width]
        return natural

    def __call__(self, replacements: Tensor) -> Outputs:
        model, k = self.model, replacements.shape[1]
        rest = self.tail[:, None, 1:].expand(-1, k, -1, -1)
        h = torch.cat([replacements[:, :, None].to(self.tail), rest], dim=2).flatten(1, 2)
        ids = self.tails.ids.gather(1, self.tails.slots).repeat(1, k)
        layout, read = self.tails.copies(k)
        picks, past = (
            (self.rows[:, None, None], read),
            model.past(len(self.rows), self.past, self.layer + 1),
        )
        with hooks.together(self._skipping(i, h) for i in range(self.layer + 1)):
            if self.head is None:
                return self.tree.outputs(model.run(ids, picks, layout, past), self.side_effects)
            final = model.final(ids, layout, past)
        if final is None:
            raise RuntimeError("The model changed how it treats its logits.")
        return self._tiled(final[picks], *self.head)

    def _skipping(self, index: int, h: Tensor) -> AbstractContextManager[None]:
        """Make a block return h. The site's own module still sees it, and so the user's hooks."""
        block, site = self.model.blocks[index], self.model.sites[index]

        def forward(*_: Any, **__: Any) -> Any:
            return hooks.with_hidden(
                self.shell, site(h) if index == self.layer and site is not block else h
            )

        return hooks.patched(block, "forward", forward)

    def _tiled(self, final: Tensor, weight: Tensor, bias: Tensor) -> Outputs:
        """The readout from final activations `[input, k, node, width]`, without all the logits.

        Only the normaliser needs the whole vocabulary. Summed a tile at a time it stays in the
        processor's cache, which on GPT-2 takes a third less time than the head and a softmax.
        """
        flat, tree = final.flatten(0, -2), self.tree
        tiles = zip(weight.split(_TILE), bias.split(_TILE), strict=True)
        totals = torch.stack([torch.addmm(b, flat, w.T).logsumexp(1) for w, b in tiles])
        total = totals.logsumexp(0).view(final.shape[:-1])
        log_probs = final @ weight[tree.tokens].T + bias[tree.tokens] - total[..., None]
        outputs = {"behavior": tree.shares(log_probs)}
        if self.side_effects:
            mean_weight, mean_bias = self.mean_head
            mean = (
                (final[:, :, 0] @ mean_weight[..., None])[..., 0]
                + mean_bias[:, None]
                - total[..., 0]
            )
            outputs["side_effects"] = self.side_effects(log_probs[:, :, 0], mean)
        return outputs
