"""Judges: from texts to the level that each one shows. None of them is the steered model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import Example, Value, is_numeric, plain
from manifold_steer.manifolds.dials.prompts import last_words
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.running.language import Language

JudgeSource = Callable[..., Any] | Literal["default"]
"""A function from a list of texts to a number or value for each, or a classification pipeline."""

_INVERSE_PENALTY = 10.0  # Sentence vectors have length 1, so scikit-learn's usual 1 underfits.


@dataclass(frozen=True)
class Judgements:
    """What a judge made of some texts.

    Attributes:
        scores: `[text, column]`: one number, or else a probability for each of several labels.
        shown: what a table shows for each text: that number, or the likeliest label.
        nodes: `[text]`, the index of the value that each is taken for, if the judge names values.
    """

    scores: Tensor
    shown: list[Value]
    nodes: Tensor | None = None


Judge = Callable[[Sequence[str]], Judgements]


def make_judge(source: JudgeSource, manifold: Manifold, language: Language) -> Judge:
    """The default judge of a manifold's concept, or the user's own in the same form."""
    if isinstance(source, str) and source == "default":
        return _default_judge(manifold, language)
    if not callable(source):
        raise ValueError(
            "A judge is a function of a list of texts, a text-classification pipeline, or "
            f'"default", not {source!r:.60}.'
        )
    if getattr(source, "task", None) in ("text-classification", "sentiment-analysis"):
        return lambda texts: _classified(source, texts, manifold.space)
    return lambda texts: _answered(source(list(texts)), len(texts), manifold.space)


def nodes_of(examples: Sequence[Example], space: Space) -> Tensor:
    """The index `[example]` of each example's value, or of the bin nearest to its rating."""
    return space.nearest(torch.stack([space.coordinate(value) for _, value in examples]))


def _default_judge(manifold: Manifold, language: Language) -> Judge:
    """Logistic regression on a sentence encoder, fitted on the concept's own texts."""
    from sklearn.linear_model import LogisticRegression

    if manifold.dial is None:
        raise ValueError("The default judge learns from a concept of texts. Pass your own judge.")
    encode = language.sentence_encoder()
    examples, space = manifold.dial.examples, manifold.space
    vectors = encode([last_words(text) for text, _ in examples])
    classifier = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=1000)
    classifier.fit(vectors.double().numpy(), nodes_of(examples, space).numpy())

    def judge(texts: Sequence[str]) -> Judgements:
        probabilities = torch.zeros(len(texts), len(space.values), dtype=torch.float64)
        predicted = classifier.predict_proba(encode(texts).double().numpy())
        probabilities[:, classifier.classes_] = torch.from_numpy(predicted)
        return _of_values(probabilities, space)

    return judge


def _of_values(probabilities: Tensor, space: Space) -> Judgements:
    """From each value's probability. On a line, the score is the expected coordinate."""
    nodes = probabilities.argmax(dim=1)
    names = [space.values[node] for node in nodes.tolist()]
    if space.domain.kinds != ("line",) or space.categorical:
        return Judgements(probabilities, names, nodes)
    expected = probabilities @ space.coordinates
    are_numbers = list(space.values) == space.coordinates[:, 0].tolist()
    return Judgements(expected, expected[:, 0].tolist() if are_numbers else names, nodes)


def _classified(pipeline: Any, texts: Sequence[str], space: Space) -> Judgements:
    """A classifier with two labels scores the probability of its second, such as "POSITIVE"."""
    labels = [label for _, label in sorted(pipeline.model.config.id2label.items())]
    # Padding on the left would shift a short text's positions, and so change its score.
    tokenizer = pipeline.tokenizer
    batch_size = 32 if tokenizer.pad_token and tokenizer.padding_side == "right" else 1
    rows = []
    for answer in pipeline(list(texts), top_k=None, truncation=True, batch_size=batch_size):
        by_label = {entry["label"]: entry["score"] for entry in answer}
        rows.append([by_label[label] for label in labels])
    probabilities = torch.tensor(rows, dtype=torch.float64)

    names = [label.lower() for label in labels]
    values = [str(value).lower() for value in space.values]
    if sorted(names) == sorted(values):
        return _of_values(probabilities[:, [names.index(value) for value in values]], space)
    if len(labels) <= 2:
        return Judgements(probabilities[:, -1:], probabilities[:, -1].tolist())
    return Judgements(probabilities, [labels[i] for i in probabilities.argmax(dim=1).tolist()])


def _answered(answers: Any, count: int, space: Space) -> Judgements:
    """From a function's answers: all numbers, or all values of the concept."""
    if isinstance(answers, str) or not hasattr(answers, "__len__") or len(answers) != count:
        raise ValueError(
            f"A judge takes a list of texts and gives one answer for each. For {count} texts, "
            f"it gave {answers!r:.60}."
        )
    listed = [plain(answer) for answer in answers]
    if all(isinstance(answer, int | float) for answer in listed):
        scores = torch.tensor(listed, dtype=torch.float64)
        if not scores.isfinite().all():
            raise ValueError("The judge gave NaN or infinity for some of the texts.")
        return Judgements(scores[:, None], scores.tolist())
    for answer in listed:
        if isinstance(answer, dict) or not (answer in space.index or is_numeric(answer)):
            raise ValueError(f"A judge gives numbers or the concept's values, not {answer!r:.60}.")
    nodes = space.nearest(torch.stack([space.coordinate(answer) for answer in listed]))
    certain = torch.nn.functional.one_hot(nodes, len(space.values))
    return _of_values(certain.double(), space)
