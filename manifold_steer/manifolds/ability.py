"""Whether a model does a task well enough for steering it to mean anything."""

import math

from torch import Tensor

LEAST_LEAD = 0.2  # of the way from chance to a perfect score
LEAST_CONCEPT_MASS = 0.1


def shortfall(
    accuracy: float,
    chance: float,
    examples: int,
    concept_mass: float | None = None,
    suspect: str | None = None,
) -> str | None:
    """A sentence on how the unsteered model falls short of the task. None if it does not.

    Args:
        accuracy: the share of the examples that it gets right.
        chance: the share that a blind guess would.
        examples: how many there were.
        concept_mass: the mean probability of any answer at all, where outputs are probabilities.
        suspect: a flaw of the prompts or labels that would explain a poor score, as a clause.
    """
    lead = accuracy - chance
    standard_error = math.sqrt(max(0.0, chance * (1 - chance)) / examples)
    figures = f"{accuracy:.0%} right, where chance is {chance:.0%}"
    if concept_mass is not None and concept_mass < LEAST_CONCEPT_MASS:
        figures += f", and the answers get only {concept_mass:.0%} of its probability"
        if not suspect:
            figures += (
                "; for a concept that whole texts show, use Concept.from_texts, or --kind texts"
            )
    elif lead > LEAST_LEAD * (1 - chance):
        if lead >= 3 * standard_error:
            return None
        figures += f", on only {examples} examples"
    if suspect:
        return f"The task fails as it is set, since {suspect} ({figures})."
    return f"The model does not do this task ({figures})."


def consistent_swap(probabilities: Tensor, counts: Tensor) -> tuple[int, int] | None:
    """A value and the wrong answer that it gets, if the model firmly gives each value another's.

    Args:
        probabilities: each value's mean, `[value, answer]`. The nth answer is the nth value's.
        counts: how many examples each value had.
    """
    values = (counts > 0).nonzero()[:, 0]
    shares = probabilities[values] / probabilities[values].sum(dim=1, keepdim=True)
    top_shares, answers = shares.max(dim=1)
    is_wrong = answers != values
    is_firm = top_shares.mean() >= max(0.5, 1.5 / shares.shape[1])
    # A model that merely errs gives several values the same answer. With most of them wrong,
    # a few such answers are allowed.
    least_distinct = 0.8 if is_wrong.double().mean() > 0.5 else 1.0
    if not (is_wrong.any() and is_firm and len(answers.unique()) >= least_distinct * len(values)):
        return None
    clearest = int((top_shares * is_wrong).argmax())
    return int(values[clearest]), int(answers[clearest])
