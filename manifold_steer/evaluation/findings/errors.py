"""How far each row of a comparison missed, and the paired test between two rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from manifold_steer.evaluation.bootstrap import Bootstrap

# With fewer than these, a bootstrap's interval is far too narrow.
FEWEST_INPUTS = 3
FEWEST_PAIRS = 5


@dataclass(frozen=True)
class Gain:
    """The manifold's mean error beside another row's."""

    name: str
    ours: float
    theirs: float
    low: float  # the 95% interval of theirs less ours
    high: float

    @property
    def share(self) -> float:
        """The share of the other row's error that the manifold removes."""
        return 1 - self.ours / self.theirs if self.theirs > 0 else 0.0

    def __str__(self) -> str:
        return f"{self.name} {self.ours:.3g} against {self.theirs:.3g}"


@dataclass(frozen=True, eq=False)
class Errors:
    """One measure of error, for each row of a comparison. Lower is better.

    Args:
        name: of the measure, as a sentence would give it.
        rows: `[input, pair]` for "manifold", "linear" and "unsteered". NaN is not counted.
        groups: each input's template. Inputs of one group are resampled together.
        seed: of the resampling.
        seen: how many further inputs were set aside, because the fit saw them.
        every_pair: whether the pairs are all that there are. Then they are not a sample, and only
            the inputs are resampled.
    """

    name: str
    rows: Mapping[str, Tensor]
    groups: Sequence[int]
    seed: int = 0
    seen: int = 0
    every_pair: bool = False

    def obstacle(self, *others: str) -> str | None:
        """Why the manifold cannot be tested against these rows, if it cannot."""
        missing = [repr(row) for row in ("manifold", *others) if row not in self.rows]
        if missing:
            return f"the paths lack {' and '.join(missing)}"
        inputs, pairs = self.rows["manifold"].shape
        if inputs < FEWEST_INPUTS:
            need = f"a test needs {FEWEST_INPUTS} different inputs that the fit never saw"
            aside = f" (the fit saw {self.seen} more)" if self.seen else ""
            return f"there are too few inputs: {need}, and has {inputs}{aside}"
        if pairs < FEWEST_PAIRS:
            return f"there are too few pairs: a test needs {FEWEST_PAIRS}, and has {pairs}"
        return None

    def gain_over(self, other: str) -> Gain:
        ours, theirs = self.rows["manifold"].double(), self.rows[other].double()
        gains = theirs - ours
        if self.every_pair:
            gains = gains.nanmean(dim=1, keepdim=True)
        low, high = Bootstrap(self.groups, gains.shape[1], self.seed).interval(gains)
        return Gain(self.name, float(ours.nanmean()), float(theirs.nanmean()), low, high)
