"""The result of `compare`: its tables, and a verdict that claims no more than they show."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.evaluation import changes, metrics
from manifold_steer.evaluation.bootstrap import Bootstrap
from manifold_steer.evaluation.findings import Finding, claims_geometry, to_frame, to_text, verdict
from manifold_steer.evaluation.frames import comparison_frame
from manifold_steer.evaluation.isometry import Isometry, isometry
from manifold_steer.evaluation.judging import Judging
from manifold_steer.evaluation.layout import Layout
from manifold_steer.evaluation.order import Order, against_shuffles
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.paths import Path as SteeringPath
from manifold_steer.manifolds.trajectory import Trajectory
from manifold_steer.results import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """What `compare` found. Print it, or save its page.

    Attributes:
        manifold: the one that was tested.
        model: the model's name.
        paths: each row's path, by the row's name.
        scores: by row and score, `[input, pair]`.
        examples: by row, the outputs along the longest pair.
        inputs, groups: the inputs that were scored, and the template of each.
        pairs: the ends, `[pair, start and end, axis]`.
        seed: of the resampling and the shuffles.
        unsteered: by score, the errors with no write, even if that is not one of the rows.
        landings: by row, `[input, value]`: whether a write landed on each left-out value.
    """

    manifold: Manifold
    model: str
    paths: dict[str, SteeringPath]
    scores: dict[str, dict[str, Tensor]]
    examples: dict[str, Trajectory]
    inputs: list[Any]
    groups: list[int]
    pairs: Tensor
    seed: int
    unsteered: dict[str, Tensor]
    landings: dict[str, Tensor] | None

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(self.groups, len(self.pairs), self.seed)

    @property
    def engine(self) -> str:
        """What ran: "replay" or "hook"."""
        return next(iter(self.examples.values())).engine

    @property
    def hook_reason(self) -> str:
        """Why the hook ran, if it did."""
        return next(iter(self.examples.values())).hook_reason

    @property
    def meanings(self) -> dict[str, str]:
        """A few words on each score that has them."""
        readout = next(iter(self.examples.values())).readout
        known = {**metrics.MEANINGS, **readout.meanings}
        known |= {f"{name}_change": changes.MEANING for name in readout.meanings}
        return {name: known[name] for name in self.names if name in known}

    @property
    def names(self) -> list[str]:
        """The scores."""
        return list(next(iter(self.scores.values())))

    @property
    def judged_by(self) -> str:
        """Position error where a readout estimates the position, and else tracking error."""
        estimated = "coordinates" in next(iter(self.examples.values())).results
        return "position_error" if estimated else "tracking_error"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each path: each score's mean, then its 95% interval as `_low` and `_high`."""
        rows = {}
        for path, scores in self.scores.items():
            row = {name: float(score.nanmean()) for name, score in scores.items()}
            for name, score in scores.items():
                row[f"{name}_low"], row[f"{name}_high"] = self._bootstrap.interval(score)
            rows[path] = row | self.examples[path].notes
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("path")

    @cached_property
    def tests(self) -> pd.DataFrame:
        """Paired tests: how much more error each other path has than the manifold's."""
        errors = {path: scores[self.judged_by] for path, scores in self.scores.items()}
        ours = errors.pop("manifold", None)
        gaps = {} if ours is None else {path: error - ours for path, error in errors.items()}
        rows = [
            (float(x.nanmean()), *self._bootstrap.interval(x), self._bootstrap.p_value(x))
            for x in gaps.values()
        ]
        return pd.DataFrame(
            rows, pd.Index(gaps, name="path"), ["difference", "low", "high", "p_value"]
        )

    @cached_property
    def order(self) -> Order:
        """The test behind the finding "order"."""
        return against_shuffles(Layout.of(self.manifold), self.seed)

    @cached_property
    def isometry(self) -> Isometry:
        return isometry(self.manifold, seed=self.seed)

    @cached_property
    def found(self) -> list[Finding]:
        """The findings, as objects."""
        return Judging(
            manifold=self.manifold,
            scores=self.scores | {"unsteered": self.unsteered},
            judged_by=self.judged_by,
            landings=self.landings,
            inputs=self.inputs,
            groups=self.groups,
            pairs=self.pairs,
            seed=self.seed,
        ).all_findings()

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each claim: "task", "steers", "curve", "order", "shape" and "unseen".

        Its `status` is "holds", "fails" or "untested", its `figure` is the size of the effect, and
        its `sentence` says both in words. docs/findings.md describes each test.
        """
        return to_frame(self.found)

    @property
    def claims_geometry(self) -> bool:
        """Whether the first five findings all hold."""
        return claims_geometry(self.found)

    @property
    def verdict(self) -> str:
        """One sentence: the claim of geometry, or the first finding that stands in its way."""
        manifold = self.manifold
        in_context = manifold.evidence is not None and manifold.evidence.in_context
        subject = f"{manifold.name} at layer {manifold.layer}"
        return verdict(self.found, subject, in_context=in_context)

    @property
    def setting(self) -> str:
        run = self.examples.get("manifold") or next(iter(self.examples.values()))
        return (
            f"{self.manifold.name} on {self.model}, layer {self.manifold.layer}: "
            f"{len(self.inputs)} inputs × {len(self.pairs)} pairs × {run.route.points.shape[1]} "
            f"waypoints, {run.setting}"
        )

    def to_frame(self) -> pd.DataFrame:
        """List every score of every path.

        Returns:
            A row for each `path`, `input`, pair of ends and `score`, with its `value`. The ends are
            named by their nearest values, as `start` and `end`. A text input is in `prompt`.

        Example:
            >>> result.to_frame().groupby(["score", "path"]).value.mean()
        """
        return comparison_frame(self)

    def plot(self) -> "Figure":
        """Draw the outputs between the farthest pair of ends, path beside path.

        Returns:
            A plotly figure.

        Example:
            >>> result.plot().show()
        """
        from manifold_steer.report.output_figures import outputs_along

        drawn = {name: run for name, run in self.examples.items() if self.paths[name].is_drawn}
        return outputs_along(drawn or self.examples)

    def _summary(self) -> list[str | pd.DataFrame]:
        return [self.verdict, self.setting, self.findings, self.table[self.names]]

    def _save(self, path: Path) -> Path:
        from manifold_steer.report.comparison_page import save_comparison

        return save_comparison(self, path)

    def __repr__(self) -> str:
        number = "{:.3f}".format
        lines = [self.verdict, "", to_text(self.found), "", self.setting]
        if str(self.manifold.task):
            lines.append(f"Unsteered: {self.manifold.task}")
        lines += ["", self.table[self.names].to_string(float_format=number, index_names=False)]
        if len(self.tests):
            title = f"Each path's {self.judged_by} less the manifold's, with a 95% interval:"
            lines += ["", title, self.tests.to_string(float_format=number, index_names=False)]
        for run in self.examples.values():
            if run.route.summary:
                lines += ["", run.route.summary]
        return "\n".join(lines)
