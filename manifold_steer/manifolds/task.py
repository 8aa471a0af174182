"""What a model is asked to output for a concept, and how well it does so unsteered."""

import math
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import Value
from manifold_steer.running.readout import Kind, Outputs, Readout

_SUM_TOLERANCE = 1e-2  # by which a distribution in half precision may miss 1
_NEAR = 0.1  # an estimate within this share of an axis's range counts as right


@dataclass(frozen=True)
class Tally:
    """Sums over examples. A sum is NaN if some example's output does not allow it."""

    examples: int = 0
    distributions: int = 0  # outputs that are one
    estimates: int = 0  # outputs that come with an estimate of the coordinate
    right: float = 0.0
    right_by_chance: float = 0.0
    concept_mass: float = 0.0
    right_mass: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True, eq=False)
class Task:
    """The answers that are right at each value, and the unsteered model's record on the examples.

    Attributes:
        answers: the words whose probabilities are read.
        right: `[value, answer]`, whether that answer is right at that value.
        about: the concept's settings for a readout.
        gives: what kind of thing the readout gave.
        accuracy, chance: the share of examples that the model gets right, and that a guess would.
            None if its outputs neither name an answer nor estimate the coordinate.
        concept_mass: the mean probability of any answer.
        right_mass: that of the right ones. On a graph, these are the true neighbours.
        examples: how many there were.
    """

    answers: tuple[str, ...]
    right: Tensor
    about: dict[str, Any]
    gives: Kind | None = None
    accuracy: float | None = None
    chance: float | None = None
    concept_mass: float | None = None
    right_mass: float | None = None
    examples: int = 0

    @classmethod
    def of(cls, concept: Concept, space: Space, nodes: Tensor) -> "Task":
        """The task of a concept whose examples lie at these nodes `[example]` of a space."""
        right_words = _right_words(concept, space, nodes)
        answers = list(dict.fromkeys(word for words in right_words for word in words))
        names = list(dict.fromkeys(spell(value) for value in space.values))
        if set(answers) == set(names):
            answers = names
        column = {answer: index for index, answer in enumerate(answers)}
        right = torch.zeros(len(right_words), len(answers), dtype=torch.bool)
        for row, words in enumerate(right_words):
            right[row, [column[word] for word in words]] = True
        return cls(tuple(answers), right, concept.about)

    @property
    def names_values(self) -> bool:
        """Whether the nth answer is the nth value, so that the top answer gives a position."""
        return torch.equal(self.right, torch.eye(len(self.right), dtype=torch.bool))

    def first_answers(self, nodes: Tensor) -> list[str]:
        """One right answer for each of the values with these indices."""
        return [self.answers[column] for column in self.right[nodes].byte().argmax(1).tolist()]

    def probabilities(self, behavior: Tensor) -> Tensor | None:
        """The answers' probabilities `[..., answer]`, if that is what the outputs are."""
        return behavior[..., : len(self.answers)] if self.gives == "answers" else None

    def tally(self, outputs: Outputs, space: Space, nodes: Tensor) -> Tally:
        """Mark a batch of examples, whose values have the indices `nodes`."""
        behavior = outputs["behavior"].cpu().double()
        sums_to_one = (behavior.sum(dim=1) - 1).abs() <= _SUM_TOLERANCE
        is_distribution = sums_to_one & (behavior >= 0).all(dim=1) & (behavior.shape[1] > 1)
        tally = Tally(len(nodes), int(is_distribution.sum()), 0, *[math.nan] * 4)
        has_answer_columns = behavior.shape[1] - len(self.answers) in (0, 1)
        if has_answer_columns:
            probabilities, right = behavior[:, : len(self.answers)], self.right[nodes]
            tally = replace(
                tally,
                right=float(right.gather(1, probabilities.argmax(dim=1, keepdim=True)).sum()),
                right_by_chance=float(right.double().mean(dim=1).sum()),
                concept_mass=float(probabilities.sum()),
                right_mass=float(probabilities[right].sum()),
            )
        if "coordinates" in outputs:
            truth, estimates = space.coordinates[nodes], outputs["coordinates"].cpu().double()
            tally = replace(
                tally,
                estimates=len(nodes),
                right=float(_is_near(space, truth, estimates).sum()),
                right_by_chance=float(
                    _is_near(space, truth[:, None], space.coordinates).mean(dim=1).sum()
                ),
            )
        return tally

    def with_record(self, tally: Tally, readout: Readout) -> "Task":
        """This task, with what the examples showed."""
        gives = readout.gives or _evident_kind(tally)
        if gives == "answers" and math.isnan(tally.concept_mass):
            raise ValueError(
                f"The readout says that it gives answers, but it does not have a column for each "
                f"of the concept's {len(self.answers)}."
            )
        task, count = replace(self, gives=gives, examples=tally.examples), tally.examples
        if gives == "answers":
            masses = tally.concept_mass / count, tally.right_mass / count
            task = replace(task, concept_mass=masses[0], right_mass=masses[1])
        if gives == "answers" or tally.estimates:
            task = replace(task, accuracy=tally.right / count, chance=tally.right_by_chance / count)
        return task

    @property
    def beats_chance(self) -> bool:
        """By a fifth of the way to perfect, and by three standard errors."""
        if self.accuracy is None or self.chance is None:
            return True
        standard_error = math.sqrt(self.chance * (1 - self.chance) / self.examples)
        return self.accuracy - self.chance >= max(0.2 * (1 - self.chance), 3 * standard_error)

    def __str__(self) -> str:
        parts = []
        if self.accuracy is not None:
            parts.append(f"accuracy {self.accuracy:.0%} (chance {self.chance:.0%})")
        if self.concept_mass is not None:
            parts.append(f"concept mass {self.concept_mass:.0%}")
            parts.append(f"mass on right answers {self.right_mass:.0%}")
        return ", ".join(parts)


def spell(value: Value) -> str:
    """A value as text."""
    if isinstance(value, tuple):
        return " ".join(spell(part) for part in value)
    return f"{value:g}" if isinstance(value, float) else str(value)


def _right_words(concept: Concept, space: Space, nodes: Tensor) -> list[list[str]]:
    """The words that are right at each value."""
    if concept.answers:
        return [list(concept.answers[value]) for value in space.values]
    labels = [label for _, label in concept.examples]
    if not (space.continuous and all(type(label) is int for label in labels)):
        return [[spell(value)] for value in space.values]
    # A bin of whole numbers is answered by any of its members.
    words: list[list[str]] = [[] for _ in space.values]
    for label, node in sorted(set(zip(labels, nodes.tolist(), strict=True))):
        words[node].append(spell(label))
    return words


def _evident_kind(tally: Tally) -> Kind:
    """For a readout that does not say what it gives, such as a plain function."""
    if tally.distributions < tally.examples:
        return "vector"
    return "distribution" if math.isnan(tally.concept_mass) else "answers"


def _is_near(space: Space, a: Tensor, b: Tensor) -> Tensor:
    """1 where coordinates `[..., axis]` are near on every axis, and else 0."""
    reach = _NEAR * (space.coordinates.amax(dim=0) - space.coordinates.amin(dim=0))
    return (space.domain.difference(a, b).abs() <= reach).all(dim=-1).double()
