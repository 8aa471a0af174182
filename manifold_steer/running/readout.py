"""What is read from a model's output, and how a comparison should treat it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from torch import Tensor

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Outputs = dict[str, Tensor]
"""What a readout gives. All have the same leading axes: `[input]`, or `[input, waypoint]`.

- "behavior" `[..., output]` is required. The behavior manifold is fitted to it.
- "coordinates" `[..., axis]` is the concept as estimated from the output alone. Where it is
  given, paths are judged by it.
- "outputs" is what the user wants to see, such as a frame or a forecast.
- Any other that is one number for each row is a measure, and becomes a column of `compare`.
"""

Kind = Literal["answers", "distribution", "vector"]
"""What "behavior" is: the probability of each answer (and perhaps of anything else, last), a
distribution over other things, or plain numbers."""


@dataclass(frozen=True)
class Effort:
    """How much `compare` runs by default."""

    pairs: int = 21
    waypoints: int = 50
    inputs: int = 16


class Readout:
    """Reads a model's output. Subclass it, and pass one as `ms.wrap(model, readout=...)`.

    Attributes:
        gives: what kind of thing its "behavior" is. If None, `fit` finds that out from the
            examples: outputs that always sum to 1 are a distribution.
        labels: the name of each column of "behavior", in any order. Without them, columns are
            taken to be in the order of the concept's values.
        meanings: a few words on each of its measures, for the page.
        baselines: the rows that `compare` sets beside the manifold: names, or `Path`s.
        effort: `compare`'s default numbers of pairs, waypoints and inputs.
        keeps_outputs: whether "outputs" are small enough for `compare` to keep.
        tracks_changes: whether `compare` also gives each measure's change from the unsteered
            output, and the written activation's distance from the manifold.

    Example:
        >>> class Loudness(ms.Readout):
        ...     gives = "vector"
        ...     meanings = {"loudness": "the length of the output"}
        ...
        ...     def read(self, output):
        ...         return {"behavior": output, "loudness": output.norm(dim=1)}
        >>> model = ms.wrap(network, layers="blocks", readout=Loudness())
    """

    gives: Kind | None = None
    labels: Sequence[str] = ()
    meanings: Mapping[str, str] = {}
    baselines: Sequence[Any] = (
        "linear",
        "polyline",
        "norm-matched",
        "paper-linear",
        "shuffled",
        "unsteered",
    )
    effort: Effort = Effort()
    keeps_outputs: bool = False
    tracks_changes: bool = False
    _columns: Sequence[int] = ()  # the order to put the columns of "behavior" in, if not their own

    def read(self, output: Any) -> Tensor | Outputs:
        """From the model's output on a batch to its behavior `[row, ...]`, or to `Outputs`.

        By default it is the output itself, or the first item of one that has several.
        """
        return output if isinstance(output, Tensor) else output[0]

    def outputs(self, output: Any, rows: int) -> Outputs:
        """What `read` gives, checked, and always as `Outputs`."""
        outputs = self._checked(self.read(output), rows)
        if not self._columns:
            return outputs
        behavior = outputs["behavior"]
        if behavior.shape[-1] - len(self._columns) not in (0, 1):
            raise ValueError(
                f"The readout has {len(self._columns)} labels, and {behavior.shape[-1]} columns."
            )
        unnamed = range(len(self._columns), behavior.shape[-1])
        return outputs | {"behavior": behavior[..., [*self._columns, *unnamed]]}

    def answers_first(self, answers: Sequence[str]) -> Self:
        """This readout with the columns of these answers first and in order, if it names them."""
        column = {str(label): index for index, label in enumerate(self.labels)}
        if list(column) == list(answers) or not all(answer in column for answer in answers):
            return self
        first = [column[answer] for answer in answers]
        columns = first + sorted(set(range(len(self.labels))) - set(first))
        reordered = copy.copy(self)
        # A subclass may be a frozen dataclass.
        vars(reordered).update(_columns=columns, labels=[str(self.labels[i]) for i in columns])
        return reordered

    def _checked(self, result: Tensor | Outputs, rows: int) -> Outputs:
        if isinstance(result, Tensor) and result.shape[:1] == (rows,):
            result = result.to(torch.promote_types(result.dtype, torch.float32))
            if result.ndim == 2:
                return {"behavior": result}
            return {"behavior": result.reshape(rows, -1), "outputs": result}
        if isinstance(result, dict) and "behavior" in result:
            return result
        raise ValueError(
            f"The readout must return a tensor with the batch's {rows} rows, or a dict that has "
            'one under "behavior".'
        )

    def with_costly_measures(self, wanted: bool) -> Self:
        """This readout with or without the measures that only `compare` needs."""
        return self

    def comparable(self, outputs: Outputs) -> Tensor:
        """Outputs on a scale at which a difference of 1 is gross, for the check of a replay."""
        behavior = outputs["behavior"].cpu().double()
        return behavior / behavior.square().mean().sqrt().clamp_min(1e-30)

    def figure(self, runs: Mapping[str, Any]) -> "Figure | None":
        """A figure of its own for some `Trajectory`s, by path. None leaves it to the usual ones."""
        return None


class FunctionReadout(Readout):
    """A plain function that the user gave as a readout."""

    def __init__(self, function: Callable[[Any], Tensor | Outputs]) -> None:
        self.function = function

    def read(self, output: Any) -> Tensor | Outputs:
        return self.function(output)


@dataclass(frozen=True)
class NextAnswer(Readout):
    """The probability that a text goes on with each of some answers, and then with anything else.

    The adapter computes it, since that takes its tokenizer, and further tokens for long answers.
    """

    labels: tuple[str, ...]
    side_effects: bool = False

    gives = "answers"
    meanings = {  # noqa: RUF012
        "side_effects": "KL divergence from the unsteered output, over the other tokens"
    }

    def with_costly_measures(self, wanted: bool) -> Self:
        return replace(self, side_effects=wanted)

    def comparable(self, outputs: Outputs) -> Tensor:
        """Log-probabilities, so that small ones count. The last is only what the others leave."""
        return (outputs["behavior"][..., :-1].cpu().double() + 1e-12).log()


def measures(outputs: Outputs) -> Outputs:
    """The outputs that are one number for each row."""
    row_axes = outputs["behavior"].ndim - 1
    return {name: x for name, x in outputs.items() if x.ndim == row_axes and name != "outputs"}


def joined(parts: Sequence[Outputs], dim: int) -> Outputs:
    """Outputs concatenated along the inputs (0) or the waypoints (1)."""
    return {name: torch.cat([part[name] for part in parts], dim=dim) for name in parts[0]}
