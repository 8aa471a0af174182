"""Masked replay: each prompt runs once, and its waypoints then run as extra query tokens.

A write changes nothing before its token or below its layer. So only each prompt's tail runs again,
through the blocks above the first site, with a mask that keeps the copies from seeing each other.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from einops import repeat
from torch import Tensor

from manifold_steer.running.adapter import Item
from manifold_steer.running.check import ShortcutFailed
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import Outputs
from manifold_steer.running.site import Site
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.answers import AnswerTree, SideEffects
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.head import LinearHead, TiledReadout
from manifold_steer_adapters.language.layout import Tails
from manifold_steer_adapters.language.sites import writing


class MaskedReplay:
    """A batch of prompts, with the keys and values of the blocks above the first site."""

    def __init__(
        self,
        backend: Backend,
        items: Sequence[Item],
        sites: Sequence[Site],
        tree: AnswerTree,
        with_side_effects: bool,
    ) -> None:
        self.backend, self.items, self.tree = backend, items, tree
        self.layer = min(int(site.layer) for site in sites)
        self.tails = Tails(items, tree, sites)
        self.head = LinearHead.of(backend)
        self._rows = torch.arange(len(items))
        natural = self._prefill(with_side_effects)
        self._side_effects = None if natural is None else SideEffects(tree, natural)
        self._tiled = self.head and TiledReadout(self.head, tree, self._side_effects)

    def _prefill(self, wants_natural: bool) -> Tensor | None:
        """Fill the cache and keep the tails. If asked, give the natural log-probabilities."""
        backend, tails, cache = self.backend, self.tails, self.backend.new_cache(len(self.items))
        last_tokens, natural = (self._rows, tails.node_slots[:, 0]), None

        def keep_tails(activations: Tensor) -> None:
            rows, slots = (x.to(activations.device) for x in (self._rows[:, None], tails.slots))
            self._tails = activations[rows, slots].detach()  # [input, tail, width]

        def keep_form(output: Any) -> None:
            self._empty_output = hooks.with_hidden(output, None)  # a tuple, say, with its extras

        with (
            hooks.rewriting(backend.layers[self.layer], keep_tails),
            hooks.after(backend.blocks[self.layer], keep_form),
        ):
            if self.head:
                final = self.head.inputs(backend, tails.ids, tails.layout, cache)
                if final is None:
                    self.head = None
                elif wants_natural:
                    natural = self.head.log_probs(final[last_tokens])
            elif not wants_natural:
                backend.run_blocks(tails.ids, tails.layout, cache)
            if wants_natural and natural is None:
                cache = backend.new_cache(len(self.items))
                natural = backend.log_probs(tails.ids, last_tokens, tails.layout, cache)
        self._cache = backend.copy_cache(cache, self.layer + 1)
        return natural

    def run(self, intervention: Intervention) -> Outputs:
        backend, count = self.backend, intervention.waypoints
        tails = repeat(self._tails, "input tail ... -> input (copy tail) ...", copy=count).clone()
        ids = self.tails.ids.gather(1, self.tails.slots).repeat(1, count)
        layout, node_slots = self.tails.copies(count)
        picks = self._rows[:, None, None], node_slots
        cache = backend.copy_cache(self._cache, self.layer + 1)
        with (
            hooks.together([self._skipping(index, tails) for index in range(self.layer + 1)]),
            writing(backend.layers, intervention, self.items, self.tails.places),
        ):
            if not (self.head and self._tiled):
                log_probs = backend.log_probs(ids, picks, layout, cache)
                return self.tree.outputs(log_probs, self._side_effects)
            final = self.head.inputs(backend, ids, layout, cache)
        if final is None:
            raise ShortcutFailed("the model has changed how it treats its logits")
        return self._tiled(final[picks])

    def _skipping(self, index: int, tails: Tensor) -> AbstractContextManager[None]:
        """Make a block return the tails. At the site they still pass the hooks, ours included."""
        block, layer = self.backend.blocks[index], hooks.module_of(self.backend.layers[index])
        has_inner_hook_point = index == self.layer and layer is not block

        def forward(*args: Any, **kwargs: Any) -> Any:
            return hooks.with_hidden(
                self._empty_output, layer(tails) if has_inner_hook_point else tails
            )

        return hooks.wrapping(block, "forward", forward)
