"""Whether a model does a task well enough for steering it to mean anything."""

import math

LEAST_LEAD = 0.2  # of the way from chance to a perfect score
LEAST_CONCEPT_MASS = 0.1


def shortfall(
    accuracy: float, chance: float, examples: int, concept_mass: float | None = None
) -> str | None:
    """How the unsteered model falls short of the task, as part of a sentence. None if it does not.

    Args:
        accuracy: the share of the examples that it gets right.
        chance: the share that a blind guess would.
        examples: how many there were.
        concept_mass: the mean probability of any answer at all, where outputs are probabilities.
    """
    standard_error = math.sqrt(chance * (1 - chance) / examples)
    score = f"{accuracy:.0%} right, where chance is {chance:.0%}"
    if concept_mass is not None and concept_mass < LEAST_CONCEPT_MASS:
        return (
            f"{score}, and the answers get only {concept_mass:.0%} of its probability; if whole "
            "texts show the concept, and not their next word, use Concept.from_texts"
        )
    if accuracy - chance < LEAST_LEAD * (1 - chance):
        return score
    if accuracy - chance < 3 * standard_error:
        return f"{score}, on only {examples} examples"
    return None
