"""Cached replay: each prompt's prefix runs once, and its cache is repeated for each waypoint.

It asks no more of a model than `generate` does, so it serves recurrent and hybrid models, ALiBi
and flash attention. Only each prompt's tail runs again, through the blocks above the first site.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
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
from manifold_steer_adapters.language.continuation import Continuation
from manifold_steer_adapters.language.head import LinearHead, TiledReadout
from manifold_steer_adapters.language.lower_blocks import LowerBlocks
from manifold_steer_adapters.language.passes import padded
from manifold_steer_adapters.language.sites import writing
from manifold_steer_adapters.language.tails import tail_starts


@dataclass(frozen=True)
class Style:
    """What a replay asks of a model. Each thing that is asked makes it faster."""

    pads: bool = True  # it ignores padding on the left, so prompts of all lengths share a pass
    takes_many_tokens: bool = True  # it adds several tokens to its cache in one pass
    skips: bool = True  # its upper blocks run without the lower ones
    caches: bool = True  # it has a cache at all


STYLES = {
    "cached": Style(),
    "cached unpadded": Style(pads=False),
    "cached stepwise": Style(takes_many_tokens=False),
    "cached plainly": Style(pads=False, takes_many_tokens=False, skips=False),
    "skipping": Style(pads=False, caches=False),
}


class _HeadIsNotLinear(Exception):
    """The model caps or scales its logits."""


class CachedReplay:
    """A batch of prompts that end in one slot, with the cache of all that is before their tails.

    A tail has a row for each leaf of the answers' tree, in which that leaf follows the prompt.
    """

    def __init__(
        self,
        backend: Backend,
        items: Sequence[Item],
        sites: Sequence[Site],
        tree: AnswerTree,
        with_side_effects: bool,
        style: Style,
    ) -> None:
        self.backend, self.items, self.tree, self.style = backend, items, tree, style
        self.layer = min(int(site.layer) for site in sites)
        self.head = LinearHead.of(backend)
        self._skipped = self.layer + 1 if style.skips else 0

        prefixes = self._lay_out(sites)
        self._prefill(prefixes)
        try:
            natural = self._run_unsteered(with_side_effects)
        except _HeadIsNotLinear:
            self.head = None
            natural = self._run_unsteered(with_side_effects)
        self._side_effects = None if natural is None else SideEffects(tree, natural)
        self._tiled = self.head and TiledReadout(self.head, tree, self._side_effects)

    @property
    def tokens(self) -> int:
        """How many run for one waypoint of one input."""
        return self._tails[0].numel()

    @property
    def cache_bytes(self) -> int:
        """What is copied for one waypoint of one input."""
        row_bytes = self._prefix.row_bytes(self._skipped, len(self.backend.blocks))
        return len(self.tree.leaves) * row_bytes

    def run(self, intervention: Intervention) -> Outputs:
        try:
            read = self._run_tails(intervention, is_recording=False, nodes=len(self.tree.nodes))
        except _HeadIsNotLinear:
            raise ShortcutFailed("the model has changed how it treats its logits") from None
        return self._tiled(read) if self._tiled else self.tree.outputs(read, self._side_effects)

    def _lay_out(self, sites: Sequence[Site]) -> Tensor:
        """Cut the prompts into tails and prefixes, and give the prefixes' ids `[input, slot]`."""
        items, tree = self.items, self.tree
        sizes = torch.tensor([item.size for item in items], device="cpu")
        width = int(sizes.max())
        tail = int((sizes - tail_starts(items, sites)).max()) if self.style.caches else width
        prompts = padded([item.data[::-1] for item in items]).flip(dims=[1])
        # A leaf begins with a placeholder here, since the only one may be empty.
        leaves = padded([(0, *tree.nodes[leaf]) for leaf in tree.leaves])[:, 1:]
        parts = [
            repeat(prompts[:, -tail:], "input slot -> input leaf slot", leaf=len(leaves)),
            leaves.expand(len(items), -1, -1),
        ]
        self._tails = torch.cat(parts, dim=2)  # [input, leaf, slot]

        slots = torch.arange(width + leaves.shape[1], device="cpu")
        places = (slots - (width - sizes[:, None])).clamp_min(-1)
        self._places = places[:, width - tail :]
        self._prefix = Continuation(places >= 0, keeps_state=self.style.caches)
        self._node_leaves = tree.sees[tree.leaves].long().argmax(dim=0)
        self._node_slots = tail - 1 + tree.depths

        length = self._tails.shape[2]
        ends = [0, length] if self.style.takes_many_tokens else range(length + 1)
        self._steps = [slice(start, stop) for start, stop in pairwise(ends)]
        return prompts[:, :-tail]

    def _prefill(self, prefixes: Tensor) -> None:
        if prefixes.shape[1]:
            self._advance(prefixes, self._prefix)

    def _run_unsteered(self, wants_natural: bool) -> Tensor | None:
        """Note what the lower blocks give. If asked, give the natural log-probabilities."""
        self._lower = [LowerBlocks(self.backend, self.layer) for _ in self._steps]
        read = self._run_tails(Intervention(), is_recording=True, nodes=int(wants_natural))
        if not wants_natural:
            return None
        return self.head.log_probs(read[:, 0, 0]) if self.head else read[:, 0, 0]

    def _run_tails(self, intervention: Intervention, *, is_recording: bool, nodes: int) -> Tensor:
        """What `_read` gives at the tree's first nodes, `[input, waypoint, node, ...]`."""
        backend, count = self.backend, intervention.waypoints
        inputs, leaves, _ = self._tails.shape
        unsteered_rows = repeat(
            torch.arange(inputs * leaves, device="cpu"),
            "(input leaf) -> (input waypoint leaf)",
            leaf=leaves,
            waypoint=count,
        )
        ids = self._tails.flatten(end_dim=1)[unsteered_rows]
        rows = torch.arange(len(ids), device="cpu").view(inputs, count, leaves)
        skipped = 0 if is_recording else self._skipped
        cache = self._prefix.select(unsteered_rows // leaves, skipped, len(backend.blocks))

        by_node: dict[int, Tensor] = {}
        for step, lower in zip(self._steps, self._lower, strict=True):
            lower_blocks: Any = nullcontext()
            if self.style.skips:
                lower_blocks = (
                    lower.recording() if is_recording else lower.repeating(unsteered_rows)
                )
            places = self._places[:, step].repeat(1, leaves)
            slots = self._node_slots[:nodes]
            due = ((slots >= step.start) & (slots < step.stop)).nonzero()[:, 0]
            picks = rows[..., self._node_leaves[due]], slots[due] - step.start
            with (
                lower_blocks,
                writing(backend.layers, intervention, self.items, places),
                cache.differentiable(),
            ):
                read = self._read(ids[:, step], picks, cache)
            by_node.update(zip(due.tolist(), read.unbind(dim=2), strict=True))
        return torch.stack([by_node[node] for node in range(nodes)], dim=2) if nodes else read

    def _read(self, ids: Tensor, picks: tuple[Tensor, Tensor], cache: Continuation) -> Tensor:
        """At some tokens, what enters a linear head, or else the log-probabilities."""
        if self.head:
            final = self.head.inputs(self.backend, ids, None, cache)
            if final is None:
                raise _HeadIsNotLinear
            return final[:, -ids.shape[1] :][picks]
        if picks[1].numel():
            return self.backend.log_probs(ids, picks, None, cache)
        self._advance(ids, cache)
        return torch.empty(picks[0].shape, device="cpu")

    def _advance(self, ids: Tensor, cache: Continuation) -> None:
        """A pass for its cache alone. It must reach its end to hand that over."""

        def no_tokens(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return (args[0][:1, :0], *args[1:]), kwargs

        backend = self.backend
        narrowing = [hooks.before(backend.head, no_tokens)] if backend.head else []
        with hooks.evaluating(backend.module), hooks.together(narrowing):
            backend.forward(ids, None, cache)
