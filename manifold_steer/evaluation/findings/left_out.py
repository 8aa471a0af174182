"""Finding 6: steering reaches values that the fit never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from manifold_steer.evaluation.bootstrap import Bootstrap
from manifold_steer.evaluation.findings.errors import FEWEST_INPUTS
from manifold_steer.evaluation.findings.finding import Finding, untested

LEAST_REACHED = 0.5


@dataclass(frozen=True, eq=False)
class Arrivals:
    """Whether the output landed on each left-out value, `[input, value]`, as 1 or 0.

    Attributes:
        manifold: when steered to the value's place on the manifold.
        unsteered: with no write.
        groups: each input's template.
    """

    manifold: Tensor
    unsteered: Tensor
    groups: Sequence[int]


def unseen(arrivals: Arrivals | None, seed: int = 0) -> Finding:
    """Whether most writes to a left-out value land on it, and more often than with no write."""
    if arrivals is None:
        return untested(
            "unseen",
            "Unseen values were not tested, as the fit saw every value; pass leave_out= to fit.",
        )
    inputs, values = arrivals.manifold.shape
    if inputs < FEWEST_INPUTS:
        return untested(
            "unseen",
            f"Unseen values were not tested, as that needs {FEWEST_INPUTS} different inputs that "
            f"the fit never saw, and there are {inputs}.",
        )
    reached, anyway = float(arrivals.manifold.mean()), float(arrivals.unsteered.mean())
    bootstrap = Bootstrap(arrivals.groups, values, seed)
    low, _ = bootstrap.interval(arrivals.manifold - arrivals.unsteered)
    what = f"the {values} values" if values > 1 else "the one value"
    figures = f"{reached:.0%} of writes land on the value asked for, and {anyway:.0%} unsteered"
    if reached >= LEAST_REACHED and low > 0:
        sentence = f"Steering reaches {what} that the fit never saw ({figures})."
        return Finding("unseen", "holds", reached, sentence)
    sentence = f"Steering does not reliably reach {what} that the fit never saw ({figures})."
    return Finding("unseen", "fails", reached, sentence)
