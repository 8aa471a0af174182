"""What a model is asked to output for a concept, and how well it does so unsteered."""

import math
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import Value
from manifold_steer.manifolds import ability
from manifold_steer.running.readout import Kind, NextAnswer, Outputs, Readout

_SUM_TOLERANCE = 1e-2  # by which a distribution in half precision may miss 1
_NEAR = 0.1  # an estimate within this share of an axis's range counts as right
_GOOD_ACCURACY = 0.8  # above this, a flaw of the prompts has done no harm worth naming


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
        accuracy, chance: the share of examples that the model gets right, and that the best
            constant answer would. None if its outputs neither name an answer nor estimate the
            coordinate.
        concept_mass: the mean probability of any answer.
        right_mass: that of the right ones. On a graph, these are the true neighbours.
        examples: how many there were.
        suspect: a flaw of the prompts or labels that would explain a poor score, as a clause.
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
    suspect: str | None = None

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

    def tally(self, outputs: Outputs, space: Space, nodes: Tensor, readout: Readout) -> Tally:
        """Mark a batch of examples, whose values have the indices `nodes`."""
        behavior = outputs["behavior"].cpu().double()
        sums_to_one = (behavior.sum(dim=1) - 1).abs() <= _SUM_TOLERANCE
        is_distribution = sums_to_one & (behavior >= 0).all(dim=1) & (behavior.shape[1] > 1)
        tally = Tally(len(nodes), int(is_distribution.sum()), 0, *[math.nan] * 4)
        has_answer_columns = behavior.shape[1] - len(self.answers) in (0, 1)
        if len(readout.labels):
            has_answer_columns = self._is_named_by(readout)
        if has_answer_columns:
            probabilities, right = behavior[:, : len(self.answers)], self.right[nodes]
            tally = replace(
                tally,
                right=float(right.gather(1, probabilities.argmax(dim=1, keepdim=True)).sum()),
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

    def _is_named_by(self, readout: Readout) -> bool:
        """Whether a readout says that its first columns are the answers."""
        return tuple(map(str, readout.labels[: len(self.answers)])) == self.answers

    def with_record(self, tally: Tally, readout: Readout, counts: Tensor) -> "Task":
        """This task, with what the examples showed. `counts` has how many each value had."""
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
        if tally.estimates:
            return replace(task, accuracy=tally.right / count, chance=tally.right_by_chance / count)
        if math.isnan(tally.right) or gives == "distribution":
            return task
        best_constant = float((counts.double() @ self.right.double()).max())
        marked = replace(task, accuracy=tally.right / count, chance=best_constant / count)
        # Unnamed numbers may be as many as the answers by accident. They are the answers' scores,
        # such as logits, if the highest is evidently the right one.
        is_meant = gives == "answers" or self._is_named_by(readout) or not marked.shortfall
        return marked if is_meant else task

    def with_suspect(
        self, mean_behavior: Tensor, counts: Tensor, concept: Concept, readout: Readout
    ) -> "Task":
        """This task, with any flaw that the prompts or each value's mean output show."""
        probabilities = self.probabilities(mean_behavior)
        if probabilities is None or self.accuracy is None:
            return self
        if self.names_values and (swap := ability.consistent_swap(probabilities, counts)):
            label, answer = (self.answers[index] for index in swap)
            if not len(readout.labels):
                raise ValueError(
                    f"The model's columns seem to be in another order than the values: for "
                    f"{label!r} it picks the column of {answer!r}. Name them as the `labels` of an "
                    "ms.Readout, or correct the examples' labels."
                )
            if (self.concept_mass or 0) >= ability.LEAST_CONCEPT_MASS:
                flaw = f"labels and answers are out of step, with {answer!r} given for {label!r}"
                return replace(self, suspect=flaw)
        spaced = sum(isinstance(x, str) and x.endswith(" ") for x, _ in concept.examples)
        if self.accuracy < _GOOD_ACCURACY and spaced >= len(concept.examples) / 4:
            flaw = "prompts end in a space, which most tokenizers count as part of the next word"
            return replace(self, suspect=flaw)
        return self

    @property
    def shortfall(self) -> str | None:
        """A sentence on how the model fails the task. None if it does it, or nothing can tell."""
        if self.accuracy is None or self.chance is None:
            return None
        return ability.shortfall(
            self.accuracy, self.chance, self.examples, self.concept_mass, self.suspect
        )

    @property
    def is_done(self) -> bool:
        """Whether the unsteered model does the task, as far as anything can tell."""
        return self.shortfall is None

    def __str__(self) -> str:
        parts = []
        if self.accuracy is not None:
            parts.append(f"accuracy {self.accuracy:.0%} (chance {self.chance:.0%})")
        if self.concept_mass is not None:
            parts.append(f"concept mass {self.concept_mass:.0%}")
            parts.append(f"mass on right answers {self.right_mass:.0%}")
        if self.suspect:
            parts.append(self.suspect)
        return ", ".join(parts)


def check_labels_are_words(concept: Concept, space: Space, readout: Readout) -> None:
    """Raise if measured numbers would be scored as the next word of a text."""
    if not isinstance(readout, NextAnswer) or not space.continuous:
        return
    if concept.answers or concept.kind == "texts":
        return
    for _, label in concept.examples:
        is_short = isinstance(label, float) and label == round(label, 2) and space.cell is None
        if not _is_whole(label) and not is_short:
            raise ValueError(
                f"The label {label!r} would be scored as the next word of its prompt. If labels "
                "rate whole texts, use Concept.from_texts. If they are words, list them as values."
            )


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
    if not (space.continuous and all(map(_is_whole, labels))):
        return [[spell(value)] for value in space.values]
    # A bin of whole numbers is answered by any of its members.
    words: list[list[str]] = [[] for _ in space.values]
    for label, node in sorted(set(zip(labels, nodes.tolist(), strict=True))):
        words[node].append(f"{label:.0f}")
    return words


def _is_whole(label: Value) -> bool:
    return isinstance(label, int | float) and label == round(label)


def _evident_kind(tally: Tally) -> Kind:
    """For a readout that does not say what it gives, such as a plain function."""
    if tally.distributions < tally.examples:
        return "vector"
    return "distribution" if math.isnan(tally.concept_mass) else "answers"


def _is_near(space: Space, a: Tensor, b: Tensor) -> Tensor:
    """1 where coordinates `[..., axis]` are near on every axis, and else 0."""
    reach = _NEAR * (space.coordinates.amax(dim=0) - space.coordinates.amin(dim=0))
    return (space.domain.difference(a, b).abs() <= reach).all(dim=-1).double()
