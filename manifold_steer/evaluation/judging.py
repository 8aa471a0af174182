"""From the scores of a comparison to its six findings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from manifold_steer.evaluation import findings
from manifold_steer.evaluation.findings import Arrivals, Errors, Finding, Layout
from manifold_steer.manifolds.evidence import fingerprints
from manifold_steer.manifolds.manifold import Manifold

_ROWS = ("manifold", "linear", "unsteered")


@dataclass(frozen=True, eq=False, kw_only=True)
class Judging:
    """What a comparison measured.

    Attributes:
        scores: by row and score, `[input, pair]`.
        judged_by: the name of the main error.
        landings: by row, whether each input landed on each left-out value.
        pairs: the ends, `[pair, start and end, axis]`.
    """

    manifold: Manifold
    scores: Mapping[str, Mapping[str, Tensor]]
    judged_by: str
    landings: Mapping[str, Tensor] | None
    inputs: Sequence[Any]
    groups: Sequence[int]
    pairs: Tensor
    seed: int

    def all_findings(self) -> list[Finding]:
        task, layout = self.manifold.task, Layout.of(self.manifold)
        errors = self._errors(self.judged_by)
        on_top_answer = [self._errors(name) for name in self._top_answer_errors]
        return [
            findings.task(
                task.accuracy, task.chance, task.examples, task.concept_mass, task.suspect
            ),
            findings.steers(errors, *on_top_answer),
            findings.curve(errors, layout, *on_top_answer, *self._off_track),
            findings.order(layout, self.seed),
            findings.shape(layout, self.seed),
            self._unseen(),
        ]

    @cached_property
    def _was_fitted(self) -> list[bool]:
        evidence = self.manifold.evidence
        return evidence.saw(self.inputs).tolist() if evidence else [False] * len(self.inputs)

    @cached_property
    def _counted(self) -> list[int]:
        """The inputs that count: those that the fit never saw, and each only once."""
        first: dict[int, int] = {}
        for index, fingerprint in enumerate(fingerprints(self.inputs).tolist()):
            if not self._was_fitted[index]:
                first.setdefault(fingerprint, index)
        return list(first.values())

    def _errors(self, score: str) -> Errors:
        rows = {row: self.scores[row][score] for row in _ROWS if row in self.scores}
        return self._of_counted_inputs(score.replace("_", " "), rows)

    def _of_counted_inputs(self, name: str, rows: Mapping[str, Tensor]) -> Errors:
        return Errors(
            name=name,
            rows={row: errors[self._counted] for row, errors in rows.items()},
            groups=[self.groups[index] for index in self._counted],
            seed=self.seed,
            seen=sum(self._was_fitted),
            every_pair=self._has_every_pair,
        )

    @cached_property
    def _has_every_pair(self) -> bool:
        space = self.manifold.space
        ends = space.nearest(self.pairs).sort(dim=1).values
        distinct = ends[ends[:, 0] != ends[:, 1]].unique(dim=0)
        return len(distinct) == math.comb(len(space.values), 2)

    @property
    def _top_answer_errors(self) -> list[str]:
        """Tracking error compares whole distributions. These look at the answer that is given."""
        task = self.manifold.task
        if task.gives != "answers" or self.judged_by == "position_error":
            return []
        return ["position_error" if task.names_values else "wrong_answer"]

    @property
    def _off_track(self) -> list[Errors]:
        if self._top_answer_errors != ["position_error"]:
            return []
        paths = [row for row in ("manifold", "linear") if row in self.scores]
        rows = {row: 1 - self.scores[row]["on_track"] for row in paths}
        return [self._of_counted_inputs("share off track", rows)]

    def _unseen(self) -> Finding:
        if self.manifold.is_fitted.all():
            return findings.unseen(None)
        if self.landings is None:
            return findings.untested(
                "unseen",
                "Unseen values were not tested, as these outputs neither name a value nor estimate "
                "its coordinate.",
            )
        arrivals = Arrivals(
            manifold=self.landings["manifold"][self._counted],
            unsteered=self.landings["unsteered"][self._counted],
            groups=[self.groups[index] for index in self._counted],
        )
        return findings.unseen(arrivals, self.seed)
