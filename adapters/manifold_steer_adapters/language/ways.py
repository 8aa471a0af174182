"""A language model's ways to replay, and which batches one check of them can stand for."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from manifold_steer.running import widening
from manifold_steer.running.adapter import Extent, Item, Prepare, Replay
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import NextAnswer, Outputs, Readout
from manifold_steer.running.site import Site
from manifold_steer_adapters.language.answers import AnswerTree
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.cached import STYLES, CachedReplay, Style
from manifold_steer_adapters.language.replay import MaskedReplay, Prefill
from manifold_steer_adapters.language.tails import Tails, tail_starts
from manifold_steer_adapters.stacking import grouped, in_input_order

# Attention among a row's copies is all masked out, yet grows with their square. So a row has few
# queries, unless there are too few rows to fill a matrix product.
_ROW_QUERIES, _BATCH_QUERIES = 128, 384
_SHORT_PREFIX = 4  # below this many tokens, a model may take another path through its code


@dataclass(frozen=True)
class Ways:
    backend: Backend
    tree: Callable[[Readout], AnswerTree]
    token_cost: int  # bytes for one token's pass
    logit_cost: int  # bytes for one token's logits
    prefills: dict[Hashable, Prefill] | None = None  # holds the last, if other layers will follow

    def by_name(self) -> Mapping[str, Prepare]:
        """Best first. One that the backend knows it cannot follow is left out."""
        ways: dict[str, Prepare] = {}
        if self.backend.takes_layouts:
            ways["masked"] = partial(self._in_groups, self._masked, True)
        if self.backend.takes_continuations:
            for name, style in STYLES.items():
                ways[name] = partial(self._in_groups, partial(self._cached, style), style.pads)
        return ways

    def extent(self, items: Sequence[Item], sites: Sequence[Site]) -> Extent:
        """A window, a chunk or a miscounted position that fails at one size fails at all larger.

        So those are sizes. Whatever sends a model down another path is part of the kind.
        """
        lengths = [item.size for item in items]
        starts = tail_starts(items, sites).tolist()
        tails = [length - start for length, start in zip(lengths, starts, strict=True)]
        paddings = [lengths[0] - length for length in lengths]
        kind = (
            min(*starts, _SHORT_PREFIX),
            max(tails) == 1,
            math.gcd(*paddings),
            frozenset(self.backend.regime(length) for length in (*lengths, *starts)),
            frozenset(
                self.backend.regime(length) != self.backend.regime(start)
                for length, start in zip(lengths, starts, strict=True)
            ),
        )
        return Extent(kind, (lengths[0], max(tails), max(paddings), min(len(items), 2)))

    def lengthened(self, item: Item, extra: int) -> Item | None:
        """The prompt with its own tokens before it again."""
        # Half of the room is left for answers.
        if self.backend.context and 2 * (item.size + extra) > self.backend.context + item.size:
            return None
        before = (item.data * math.ceil(extra / item.size))[:extra]
        words = {word: index + extra for word, index in item.words.items()}
        return replace(item, data=before + item.data, size=item.size + extra, words=words)

    def regime(self, item: Item, readout: Readout | None) -> Hashable:
        """Prompts may share a pass only if this is the same for them."""
        answer = int(self.tree(readout).depths.max()) if readout else 0
        return self.backend.regime(item.size + answer)

    def _in_groups(
        self,
        prepare: Prepare,
        pads: bool,
        items: Sequence[Item],
        sites: Sequence[Site],
        readout: Readout,
    ) -> Replay:
        """One replay for each group of the prompts that can share a pass."""
        groups = grouped([self.regime(x, readout) if pads else x.size for x in items])
        replays = [prepare([items[row] for row in rows], sites, readout) for rows in groups]
        if len(replays) == 1:
            return replays[0]

        def run(intervention: Intervention) -> Outputs:
            pairs = zip(replays, groups, strict=True)
            return in_input_order(groups, [x.run(intervention.part(rows)) for x, rows in pairs])

        limits = [replay.max_waypoints for replay in replays if replay.max_waypoints]
        return Replay(run, max(replay.cost for replay in replays), min(limits, default=None))

    def _masked(self, items: Sequence[Item], sites: Sequence[Site], readout: Readout) -> Replay:
        tree = self.tree(readout)
        layer = min(int(site.layer) for site in sites)
        replay = MaskedReplay(self._prefill(items, sites, readout, layer), items, layer)
        tokens = replay.tails.slots.shape[1]
        cost = self._cost(tokens, tree, is_tiled=replay.head is not None)
        queries = max(_ROW_QUERIES, _BATCH_QUERIES // len(items))
        return Replay(replay.run, cost, max_waypoints=max(1, queries // tokens))

    def _prefill(
        self, items: Sequence[Item], sites: Sequence[Site], readout: Readout, layer: int
    ) -> Prefill:
        tree, side_effects = self.tree(readout), wants_side_effects(readout)

        def run(layers: Sequence[int]) -> Prefill:
            return Prefill(self.backend, Tails(items, tree, sites), tree, layers, side_effects)

        # A check of half precision must make its own pass, in float32.
        if self.prefills is None or widening.is_widened():
            return run([layer])
        positions = frozenset(site.positions for site in sites)
        key = (tuple(items), positions, tree, side_effects)
        if key not in self.prefills:
            self.prefills.clear()
            self.prefills[key] = run(range(len(self.backend.blocks)))
        return self.prefills[key]

    def _cached(
        self, style: Style, items: Sequence[Item], sites: Sequence[Site], readout: Readout
    ) -> Replay:
        tree = self.tree(readout)
        replay = CachedReplay(self.backend, items, sites, tree, wants_side_effects(readout), style)
        cost = self._cost(replay.tokens, tree, is_tiled=replay.head is not None)
        # A block holds its new cache beside the old one for a moment.
        return Replay(replay.run, cost + 2 * replay.cache_bytes)

    def _cost(self, tokens: int, tree: AnswerTree, *, is_tiled: bool) -> int:
        logit_cost = self.logit_cost // 3 if is_tiled else self.logit_cost
        return tokens * self.token_cost + len(tree.nodes) * logit_cost


def wants_side_effects(readout: Readout) -> bool:
    return isinstance(readout, NextAnswer) and readout.side_effects
