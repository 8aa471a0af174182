"""Reading a causal language model's activations, with as few tokens run twice as can be."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch

from manifold_steer.running import check, widening
from manifold_steer.running.adapter import Captured, Item
from manifold_steer.running.batches import in_batches, is_out_of_memory
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import joined
from manifold_steer.running.site import Site
from manifold_steer_adapters.language import passes
from manifold_steer_adapters.language.answers import AnswerTree
from manifold_steer_adapters.language.branches import Branches, sharing_beginnings
from manifold_steer_adapters.language.passes import Row
from manifold_steer_adapters.language.sites import Recording, writing

if TYPE_CHECKING:
    from manifold_steer_adapters.language.causal import CausalLM

_LEAST_SAVING = 200  # tokens; packing that saves fewer does not pay for its check
_MOST_SHARE_LEFT = 0.85  # of the tokens; and one that leaves more does not pay for its mask


class Capture:
    """Some prompts, read at some sites. With no tree, no output is read and no shortcut taken."""

    def __init__(
        self,
        adapter: "CausalLM",
        items: Sequence[Item],
        sites: Sequence[Site],
        tree: AnswerTree | None,
        intervention: Intervention,
    ) -> None:
        self.adapter, self.backend = adapter, adapter.backend
        self.items, self.sites, self.tree, self.intervention = items, sites, tree, intervention

    def batches(self) -> Iterator[Captured]:
        """The hardest rows go first, since the first batch is the one that is checked."""
        items, tree = self.items, self.tree
        nodes = len(tree.nodes) if tree else 1
        if self.intervention or nodes > 1:
            rows = [Row([index], item.size + nodes - 1) for index, item in enumerate(items)]
        else:
            rows = passes.sharing_prefixes(items)
        if tree and self._may_pack():
            packed = sharing_beginnings(items, tree)
            before, after = (sum(row.length for row in each) for each in (rows, packed))
            if after <= min(before - _LEAST_SAVING, _MOST_SHARE_LEFT * before):
                return self._packed(packed)
        # Answers of several tokens follow each prompt as one masked tree.
        return self._in_batches(rows, is_masked=nodes > 1)

    def _may_pack(self) -> bool:
        """Half precision is checked by running a few prompts again, which would not be packed."""
        is_float32 = self.backend.embedding.dtype == torch.float32
        is_plain = not self.intervention and not widening.can_widen(self.backend.module)
        return self.backend.takes_layouts and is_float32 and is_plain

    def _packed(self, rows: Sequence[Row]) -> Iterator[Captured]:
        """A mask goes wrong first in the longest prompt, or at the end of the fullest row."""
        longest = max(rows, key=lambda row: max(self.items[index].size for index in row.indices))
        fullest = max((row for row in rows if len(row.indices) > 1), key=lambda row: row.length)
        hardest = [fullest] if longest is fullest else [longest, fullest]
        try:
            yield _joined([self._masked([row]) for row in hardest])
            yield from self._in_batches([x for x in rows if x not in hardest], is_masked=True)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise check.ShortcutFailed("one row of packed prompts does not fit") from error

    def _in_batches(self, rows: Sequence[Row], *, is_masked: bool) -> Iterator[Captured]:
        adapter, read = self.adapter, self._masked if is_masked else self._plain
        token_cost = adapter.token_cost
        if is_masked:  # Such a pass keeps every block's keys and values.
            token_cost += 2 * 4 * adapter.width * adapter.depth
        nodes = len(self.tree.nodes) if self.tree else 0

        def work(bucket: list[Row], part: slice) -> Captured:
            return read(bucket[part])

        for bucket in passes.by_length(rows):
            reads = nodes * max(len(row.indices) for row in bucket)
            cost = bucket[0].length * token_cost + reads * adapter.logit_cost
            for _, captured in in_batches(adapter, len(bucket), partial(work, bucket), cost=cost):
                yield captured

    def _masked(self, rows: Sequence[Row]) -> Captured:
        backend, tree = self.backend, self.tree
        assert tree is not None
        if not backend.takes_layouts:
            raise check.ShortcutFailed("this model takes no mask of ours")
        indices, row_of = passes.members(rows)
        chosen = [self.items[index] for index in indices]
        branches = Branches([[self.items[index] for index in row.indices] for row in rows], tree)
        layout, picks = branches.layout, (row_of[:, None], branches.node_slots)
        recording = Recording(backend.layers, self.sites, chosen, row_of, branches.slots)
        writes = writing(backend.layers, self.intervention.part(indices), chosen, layout.positions)
        with check.attempt(), writes, recording.hooks(branches.ids):
            log_probs = backend.log_probs(branches.ids, picks, layout, backend.new_cache(len(rows)))
        return Captured(indices, recording.activations, tree.outputs(log_probs), took_shortcut=True)

    def _plain(self, rows: Sequence[Row]) -> Captured:
        """Each row runs its first prompt, and the others are read off that."""
        backend, tree = self.backend, self.tree
        indices, row_of = passes.members(rows)
        chosen = [self.items[index] for index in indices]
        ids = passes.padded([self.items[row.indices[0]].data for row in rows])
        places = torch.arange(ids.shape[1]).expand(len(chosen), -1)
        recording = Recording(backend.layers, self.sites, chosen, row_of, places)
        writes = writing(backend.layers, self.intervention.part(indices), chosen, places)
        with writes, recording.hooks(ids, stop_when_done=tree is None):
            if tree is None:
                backend.run_blocks(ids)
                return Captured(indices, recording.activations, {})
            last_tokens = torch.tensor([item.size - 1 for item in chosen])
            log_probs = backend.log_probs(ids, (row_of[:, None], last_tokens[:, None]))
        return Captured(indices, recording.activations, tree.outputs(log_probs))


def _joined(batches: Sequence[Captured]) -> Captured:
    by_site = zip(*(batch.activations for batch in batches), strict=True)
    return Captured(
        [row for batch in batches for row in batch.rows],
        [torch.cat(parts) for parts in by_site],
        joined([batch.outputs for batch in batches], dim=0),
        took_shortcut=True,
    )
