"""One claim about a manifold, and what its test showed."""

import math
from dataclasses import dataclass
from typing import Literal

Name = Literal["task", "steers", "curve", "order", "shape", "unseen"]
Status = Literal["holds", "fails", "untested"]


@dataclass(frozen=True)
class Finding:
    """One claim, and whether it holds, fails or could not be tested.

    Attributes:
        name: which claim this is.
        status: the outcome of its test.
        figure: the size of the effect, or NaN. docs/findings.md defines each.
        sentence: the outcome in words, ending in a full stop.
    """

    name: Name
    status: Status
    figure: float
    sentence: str


def untested(name: Name, sentence: str) -> Finding:
    """A finding that has no test here. The sentence says why."""
    return Finding(name, "untested", math.nan, sentence)
