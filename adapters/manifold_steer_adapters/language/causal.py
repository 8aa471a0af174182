"""The adapter for every causal language model, whichever library runs it.

Batches are padded on the right. No real token of a causal model can see that padding, so the plain
pass needs no mask and no position ids, and is right for any architecture.
"""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from einops import repeat

from manifold_steer.running.adapter import Adapter, Captured, Extent, Inputs, Item, Prepare
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.language import Language
from manifold_steer.running.readout import NextAnswer, Outputs, Readout
from manifold_steer.running.site import Positions, Site, answer_token
from manifold_steer_adapters import hooks
from manifold_steer_adapters.language import passes
from manifold_steer_adapters.language.answers import AnswerTree, AnswerTrees, SideEffects
from manifold_steer_adapters.language.backend import Backend
from manifold_steer_adapters.language.capture import Capture
from manifold_steer_adapters.language.generation import Writer
from manifold_steer_adapters.language.prompts import Prompts, real_ids
from manifold_steer_adapters.language.replay import Prefill
from manifold_steer_adapters.language.sites import writing
from manifold_steer_adapters.language.spelling import token_texts
from manifold_steer_adapters.language.ways import Ways, wants_side_effects
from manifold_steer_adapters.language.writing import CausalLanguage
from manifold_steer_adapters.stacking import grouped, in_input_order


class CausalLM(Adapter):
    """Reads the probability of each answer after a prompt.

    Attributes:
        backend: the library that runs the model.
        model, tokenizer: the user's own.
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.module, backend.name, len(backend.blocks))
        self.backend = backend
        self.model = backend.module
        self.tokenizer = backend.tokenizer
        self.vocabulary, self.width = backend.embedding.shape
        self.prompts = Prompts(self.tokenizer, backend.tokenise, self.vocabulary, backend.context)
        self._trees = AnswerTrees(self.prompts)
        self._prefills: dict[Hashable, Prefill] | None = None
        # Bytes for a token: the widest point of a block, and two blocks' keys and values.
        self.token_cost = 32 * 4 * self.width
        self.logit_cost = 3 * 4 * self.vocabulary

    @property
    def _ways(self) -> Ways:
        """Made anew, since keeping it would be a cycle that holds this adapter's tensors."""
        return Ways(self.backend, self.tree, self.token_cost, self.logit_cost, self._prefills)

    @property
    def gradients(self) -> bool:  # type: ignore[override]
        return self.backend.has_gradients()

    def tokens(self, prompts: Inputs) -> list[list[int]]:
        """The token ids that a prompt, or each of a list, is run as."""
        return [list(item.data) for item in self.encode(self.split(prompts), ())]

    def split(self, inputs: Inputs) -> list[Any]:
        is_tokenised = isinstance(inputs, Mapping) and "input_ids" in inputs
        return super().split(real_ids(inputs) if is_tokenised else inputs)  # type: ignore[arg-type]

    def encode(self, inputs: Sequence[Any], positions: Positions) -> list[Item]:
        return self.prompts.encode(inputs, positions)

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        return NextAnswer(tuple(answers))

    def language(self) -> Language:
        return CausalLanguage(self)

    def text(self, item: Item) -> str:
        return self.prompts.text(item.data)

    def token_texts(self, item: Item) -> list[str]:
        return token_texts(item.data, self.prompts.text)

    def answer_length(self, answer: str) -> int:
        return len(self.prompts.spell(f" {answer.strip()}"))

    def usual_positions(self, readout: Readout) -> Positions:
        """A write at one token decides only the next one, so a longer answer needs a site each."""
        longest = max((self.answer_length(answer) for answer in readout.labels), default=1)
        return (-1, *(f"+{token}" for token in range(1, longest))) if longest > 1 else ()

    def continued(self, item: Item, answer: str, positions: Positions) -> Item:
        ends_in_space = self.prompts.text(item.data[-2:])[-1:].isspace()
        tokens = self.prompts.spell(answer.strip() if ends_in_space else f" {answer.strip()}")
        # An answer that is too short for a position gives its last token.
        words = {str(x): item.size - 1 + min(answer_token(x), len(tokens)) for x in positions}
        return replace(item, data=item.data + tokens, size=item.size + len(tokens), words=words)

    def tree(self, readout: Readout) -> AnswerTree:
        return self._trees.of(readout)

    def describe(self) -> dict[str, str]:
        first, embedding = self.prompts.ids(["a"])[0][0], self.backend.embedding
        facts = {
            "model": self.name,
            "dtype": str(embedding.dtype).removeprefix("torch."),
            "tokenizer": str(getattr(self.tokenizer, "name_or_path", "")),
            "start token": str(first) if first == self.tokenizer.bos_token_id else "none",
        }
        if not embedding.is_meta:
            rows = embedding[:64].detach().float()
            is_centred = rows.mean(dim=1).abs().max() < 1e-3 * rows.std()
            facts["weights"] = "centred" if is_centred else "raw"
        return facts | self.backend.describe()

    def cost(self, item: Item, readout: Readout | None) -> int:
        if readout is None:
            return item.size * self.token_cost
        tree = self.tree(readout)
        return len(tree.leaves) * item.size * self.token_cost + len(tree.nodes) * self.logit_cost

    def float32_kernels(self) -> AbstractContextManager[None]:
        return self.backend.float32_kernels()

    def extra_rounding(self) -> AbstractContextManager[None]:
        return hooks.jittered(self.backend.layers)

    def intervene(self, intervention: Intervention) -> AbstractContextManager[None]:
        writer = Writer(intervention, self.prompts)
        writes = writer.hooks(self.backend.watched_layers())
        return hooks.together([self.backend.watch(writer), writes])

    def run(self, items: Sequence[Item], intervention: Intervention, readout: Readout) -> Outputs:
        groups = grouped([self._ways.regime(item, readout) for item in items])
        outputs = [
            self._run_together([items[row] for row in rows], intervention.part(rows), readout)
            for rows in groups
        ]
        return in_input_order(groups, outputs)

    def _run_together(
        self, items: Sequence[Item], intervention: Intervention, readout: Readout
    ) -> Outputs:
        """There is a row for each input, each waypoint, and each leaf of the answers' tree."""
        tree, backend = self.tree(readout), self.backend
        leaves = [tree.nodes[leaf] for leaf in tree.leaves]
        ids = repeat(
            passes.padded([item.data + leaf for item in items for leaf in leaves]),
            "(input leaf) token -> (input waypoint leaf) token",
            leaf=len(leaves),
            waypoint=intervention.waypoints,
        )
        places = torch.arange(ids.shape[1]).repeat(len(items), len(leaves))
        rows = torch.arange(len(ids)).view(len(items), intervention.waypoints, len(leaves))
        leaf_through_node = tree.sees[tree.leaves].long().argmax(dim=0)
        last_tokens = torch.tensor([item.size - 1 for item in items])
        picks = rows[..., leaf_through_node], last_tokens[:, None, None] + tree.depths
        with writing(backend.layers, intervention, items, places):
            log_probs = backend.log_probs(ids, picks)
        if not wants_side_effects(readout):
            return tree.outputs(log_probs)
        prompts = passes.padded([item.data for item in items])
        natural = backend.log_probs(prompts, (torch.arange(len(items)), last_tokens))
        return tree.outputs(log_probs, SideEffects(tree, natural))

    def replays(self) -> Mapping[str, Prepare]:
        return self._ways.by_name()

    def for_layer_by_layer(self) -> "CausalLM":
        adapter = copy.copy(self)
        adapter._prefills = {}
        return adapter

    def extent(self, items: Sequence[Item], sites: Sequence[Site]) -> Extent:
        return self._ways.extent(items, sites)

    def lengthened(self, item: Item, extra: int) -> Item | None:
        return self._ways.lengthened(item, extra)

    def capture(
        self,
        items: Sequence[Item],
        sites: Sequence[Site],
        readout: Readout | None,
        intervention: Intervention,
    ) -> Iterator[Captured]:
        tree = self.tree(readout) if readout else None
        by_regime = grouped([self._ways.regime(item, readout) for item in items])
        # The longest go first, since the first batch is the one that is checked.
        for rows in sorted(by_regime, key=lambda rows: -items[rows[0]].size):
            chosen = [items[row] for row in rows]
            capture = Capture(self, chosen, sites, tree, intervention.part(rows))
            for batch in capture.batches():
                yield replace(batch, rows=[rows[index] for index in batch.rows])
