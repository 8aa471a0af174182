"""Finding 1: the model does the task."""

from manifold_steer.evaluation.findings.finding import Finding, untested
from manifold_steer.manifolds.ability import shortfall


def task(
    accuracy: float | None,
    chance: float | None,
    examples: int,
    concept_mass: float | None = None,
    suspect: str | None = None,
) -> Finding:
    """Whether the unsteered model gives the right answer far more often than chance.

    Args:
        accuracy: the share of the examples that it gets right. None if the readout cannot tell.
        chance: the share that a blind guess would.
        examples: how many there were.
        concept_mass: the mean probability of any answer at all, where outputs are probabilities.
        suspect: a flaw of the prompts or labels that would explain a poor score, as a clause.
    """
    if accuracy is None or chance is None:
        return untested(
            "task",
            "The labels were not checked against the model, as its readout neither names an "
            "answer nor estimates a coordinate.",
        )
    if sentence := shortfall(accuracy, chance, examples, concept_mass, suspect):
        return Finding("task", "fails", accuracy, sentence)
    aside = f", though {suspect}" if suspect else ""
    sentence = (
        f"The model does the task ({accuracy:.0%} right, where chance is {chance:.0%}){aside}."
    )
    return Finding("task", "holds", accuracy, sentence)
