"""What a model is asked to output for a concept, and how well it does so unsteered."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.space import Space, Value
from manifold_steer.running.adapter import Outputs, Readout


@dataclass(frozen=True, eq=False)
class Task:
    answers: tuple[str, ...]  # the words whose probabilities are read
    right: Tensor  # [value, answer], boolean
    about: dict[str, Any]
    accuracy: float | None = None  # None when outputs neither name an answer nor give an estimate
    chance: float | None = None
    concept_mass: float | None = None  # the probability of any answer
    right_mass: float | None = None  # of the right ones; on a graph, the true neighbours
    examples: int = 0

    @classmethod
    def of(cls, concept: Concept, space: Space, nodes: Tensor) -> "Task":
        words = [list(concept.answers[v]) if concept.answers else [spell(v)] for v in space.values]
        labels = [label for _, label in concept.examples]
        if space.continuous and not concept.answers and all(type(x) is int for x in labels):
            words = [[] for _ in space.values]  # a bin of whole numbers answers with any member
            for label, node in sorted(set(zip(labels, nodes.tolist(), strict=True))):
                words[node].append(spell(label))
        answers = list(dict.fromkeys(word for group in words for word in group))
        if set(answers) == set(names := [spell(value) for value in space.values]):
            answers = list(dict.fromkeys(names))
        column = {answer: i for i, answer in enumerate(answers)}
        right = torch.zeros(len(words), len(answers), dtype=torch.bool)
        for row, group in enumerate(words):
            right[row, [column[word] for word in group]] = True
        return cls(tuple(answers), right, concept.about)

    def readout(self, side_effects: bool = False) -> Readout:
        return Readout(self.answers, self.about, side_effects)

    @property
    def names_values(self) -> bool:
        """Whether the i-th answer is the i-th value, so that the top answer gives a position."""
        return torch.equal(self.right, torch.eye(len(self.right), dtype=torch.bool))

    def probabilities(self, behavior: Tensor) -> Tensor | None:
        """The answers' share `[..., answer]` of outputs that are distributions over them."""
        fits = behavior.shape[-1] - len(self.answers) in (0, 1) and bool((behavior >= 0).all())
        if not fits or ((behavior.sum(-1) - 1).abs() > 1e-2).any():
            return None
        return behavior[..., : len(self.answers)]

    def marks(self, outputs: Outputs, space: Space, nodes: Tensor) -> Tensor:
        """A batch's sums of: right, right by chance, concept mass, right mass. NaN if unknown."""
        marks = torch.full((4,), math.nan, dtype=torch.float64)
        if (probabilities := self.probabilities(outputs["behavior"].cpu())) is not None:
            right = self.right[nodes]
            marks[0] = right.gather(1, probabilities.argmax(1, keepdim=True)).sum()
            marks[1] = right.double().mean(1).sum()
            marks[2], marks[3] = probabilities.double().sum(), probabilities[right].double().sum()
        if "coordinates" in outputs:  # right means within a tenth of the range on every axis
            truth, reach = (
                space.coordinates[nodes],
                (space.coordinates.amax(0) - space.coordinates.amin(0)) / 10,
            )

            def near(a: Tensor, b: Tensor) -> Tensor:
                return (space.domain.difference(a, b).abs() <= reach).all(-1).double()

            marks[0] = near(truth, outputs["coordinates"].cpu().double()).sum()
            marks[1] = near(truth[:, None], space.coordinates).mean(1).sum()
        return marks

    def marked(self, marks: Tensor, examples: int) -> "Task":
        accuracy, chance, mass, right = (
            None if math.isnan(x) else x / examples for x in marks.tolist()
        )
        return replace(
            self,
            accuracy=accuracy,
            chance=chance,
            concept_mass=mass,
            right_mass=right,
            examples=examples,
        )

    @property
    def is_done(self) -> bool:
        """Well above chance: by a fifth of the way to perfect, and by three standard errors."""
        if self.accuracy is None or self.chance is None:
            return True
        error = math.sqrt(self.chance * (1 - self.chance) / self.examples)
        return self.accuracy - self.chance >= max(0.2 * (1 - self.chance), 3 * error)

    def __str__(self) -> str:
        parts = []
        if self.accuracy is not None:
            parts.append(f"accuracy {self.accuracy:.0%} (chance {self.chance:.0%})")
        if self.concept_mass is not None:
            parts.append(f"concept mass {self.concept_mass:.0%}")
            parts.append(f"mass on right answers {self.right_mass:.0%}")
        return ", ".join(parts)


def spell(value: Value) -> str:
    if isinstance(value, tuple):
        return " ".join(map(spell, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
