"""Encoders of text whose output is a word: masked language models and encoder-decoders."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from manifold_steer.running import scope
from manifold_steer.running.adapter import Item
from manifold_steer.running.edits import Edit
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.readout import NextAnswer, Outputs, Readout
from manifold_steer.running.site import Positions, Site
from manifold_steer_adapters.encoders.text import TextEncoder
from manifold_steer_adapters.keywords import Keywords
from manifold_steer_adapters.language.answers import AnswerTree, AnswerTrees, SideEffects
from manifold_steer_adapters.module import Context
from manifold_steer_adapters.stacking import repeated


class Answering(TextEncoder):
    """Reads the probability of each answer. A subclass says where the model gives it."""

    def __init__(self, model: Any, blocks: Sequence[nn.Module], tokenizer: Any) -> None:
        super().__init__(model, blocks, tokenizer)
        self.trees = AnswerTrees(self.prompts)

    @abstractmethod
    def log_probs(self, batch: Keywords, tree: AnswerTree) -> Tensor:
        """`[row, node, vocabulary]`: the distribution that follows each of the tree's prefixes."""

    @abstractmethod
    def resolved(self, site: Site) -> Site:
        """The site with its tokens spelled out, where it has left them to this model."""

    def readout(self, answers: Sequence[str], about: Mapping[str, Any]) -> Readout:
        return NextAnswer(tuple(answers))

    def usual_positions(self, readout: Readout) -> Positions:
        return ()

    def cost(self, item: Item, readout: Readout | None) -> int:
        nodes = len(self.trees.of(readout).nodes) if readout else 0
        return super().cost(item, readout) + nodes * 3 * 4 * self.vocabulary

    def call(self, batch: Keywords, readout: Readout) -> Outputs:
        if not readout.labels:  # Only activations are wanted, so a hook ends this pass.
            self.output(batch)
            return {}
        tree = self.trees.of(readout)
        return tree.outputs(self.log_probs(batch, tree))

    def call_repeated(self, items: Sequence[Item], times: int, readout: Readout) -> Outputs:
        tree, batch = self.trees.of(readout), self.batch_of(items)
        log_probs = self.log_probs(repeated(batch, times), tree).unflatten(0, (len(items), times))
        if not (isinstance(readout, NextAnswer) and readout.side_effects):
            return tree.outputs(log_probs)
        with scope.fresh():
            natural = self.log_probs(batch, tree)[:, 0]
        return tree.outputs(log_probs, SideEffects(tree, natural))

    def writing(self, site: Site, edit: Edit, items: Sequence[Item]) -> Context:
        return super().writing(self.resolved(site), edit, items)

    def reading(self, site: Site, items: Sequence[Item], keep: Callable[[Tensor], None]) -> Context:
        return super().reading(self.resolved(site), items, keep)

    def intervene(self, intervention: Intervention) -> Context:
        writes = [(self.resolved(site), edit) for site, edit in intervention]
        return super().intervene(Intervention(writes))
