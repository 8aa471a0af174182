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
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language.answers import AnswerTree, SideEffects
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.head import LinearHead, TiledReadout
from manifold_steer_adapters.language.sites import writing
from manifold_steer_adapters.language.tails import Tails


class Prefill:
    """One unsteered pass over a batch, from which a replay can begin at any of some layers.

    Attributes:
        tails: where the prompts' tails are.
        activations: for each of the layers, the tails there: `[input, tail, width]`.
        empty_outputs: for each, its block's output without the activation, such as a tuple.
        cache: the keys and values of the blocks above the lowest of them.
        head: the model's head, if we may apply it ourselves.
        side_effects: measures those, if they were asked for.
    """

    def __init__(
        self,
        backend: Backend,
        tails: Tails,
        tree: AnswerTree,
        layers: Sequence[int],
        with_side_effects: bool,
    ) -> None:
        self.backend, self.tails, self.tree = backend, tails, tree
        self.head = LinearHead.of(backend)
        self.activations: dict[int, Tensor] = {}
        self.empty_outputs: dict[int, Any] = {}
        with hooks.together([self._keeping(layer) for layer in layers]):
            cache, natural = self._run(with_side_effects)
        self.cache = backend.copy_cache(cache, min(layers) + 1)
        self.side_effects = None if natural is None else SideEffects(tree, natural)

    def _keeping(self, layer: int) -> AbstractContextManager[None]:
        def keep_tails(activations: Tensor) -> None:
            rows, slots = torch.arange(len(self.tails.ids), device="cpu")[:, None], self.tails.slots
            device = activations.device
            self.activations[layer] = activations[rows.to(device), slots.to(device)].detach()

        def keep_form(output: Any) -> None:
            self.empty_outputs[layer] = hooks.with_hidden(output, None)

        return hooks.together(
            [
                hooks.rewriting(self.backend.layers[layer], keep_tails),
                hooks.after(self.backend.blocks[layer], keep_form),
            ]
        )

    def _run(self, wants_natural: bool) -> tuple[Any, Tensor | None]:
        """The filled cache and, if asked, the natural log-probabilities."""
        backend, ids, layout = self.backend, self.tails.ids, self.tails.layout
        last_tokens = torch.arange(len(ids)), self.tails.node_slots[:, 0]
        cache = backend.new_cache(len(ids))
        if self.head:
            final = self.head.inputs(backend, ids, layout, cache)
            if final is not None:
                return cache, self.head.log_probs(final[last_tokens]) if wants_natural else None
            self.head = None
        elif not wants_natural:
            backend.run_blocks(ids, layout, cache)
        if not wants_natural:
            return cache, None
        cache = backend.new_cache(len(ids))
        return cache, backend.log_probs(ids, last_tokens, layout, cache)


class MaskedReplay:
    """A batch of prompts, ready to run on from a layer of its prefill."""

    def __init__(self, prefill: Prefill, items: Sequence[Item], layer: int) -> None:
        self.backend, self.tails, self.tree = prefill.backend, prefill.tails, prefill.tree
        self.items, self.layer, self.head = items, layer, prefill.head
        self._tails, self._empty_output = prefill.activations[layer], prefill.empty_outputs[layer]
        self._cache, self._side_effects = prefill.cache, prefill.side_effects
        self._rows = torch.arange(len(items))
        self._tiled = self.head and TiledReadout(self.head, self.tree, self._side_effects)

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
