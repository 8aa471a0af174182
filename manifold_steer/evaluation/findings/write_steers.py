"""Finding 2: the write steers."""

from manifold_steer.evaluation.findings.errors import Errors
from manifold_steer.evaluation.findings.finding import Finding, untested

LEAST_GAIN = 1 / 3  # of the unsteered error


def steers(errors: Errors, *further: Errors) -> Finding:
    """Whether outputs follow the command much better than they do with no write.

    Args:
        errors: of the rows "manifold" and "unsteered".
        further: other measures, each of which must show the same. An output can come to look more
            like the commanded one without ever landing on it.
    """
    if obstacle := errors.obstacle("unsteered"):
        return untested("steers", f"Steering was not tested, as {obstacle}.")
    gains = [measure.gain_over("unsteered") for measure in (errors, *further)]
    weakest = min(gains, key=lambda gain: gain.share)
    if weakest.share < LEAST_GAIN:
        sentence = (
            "The write does not steer: outputs follow the command little or no better than "
            f"unsteered ({weakest})."
        )
        return Finding("steers", "fails", weakest.share, sentence)
    for gain in gains:
        if not gain.low > 0:
            sentence = f"The write does not clearly steer: the gain may be chance ({gain})."
            return Finding("steers", "fails", weakest.share, sentence)
    sentence = f"Outputs follow the command much better than unsteered ({weakest})."
    return Finding("steers", "holds", weakest.share, sentence)
