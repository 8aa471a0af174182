"""The result of `compare`: its tables, and a verdict that claims no more than they show."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from manifold_steer.evaluation import changes, metrics
from manifold_steer.evaluation.bootstrap import Bootstrap
from manifold_steer.evaluation.isometry import Isometry, isometry
from manifold_steer.evaluation.order import Order, order
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.paths import Path as SteeringPath
from manifold_steer.manifolds.trajectory import Trajectory

_FEWEST_PAIRS = 5  # below this a bootstrap's interval is far too narrow


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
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
        return order(self.manifold, self.seed)

    @cached_property
    def isometry(self) -> Isometry:
        return isometry(self.manifold, seed=self.seed)

    @property
    def claims_geometry(self) -> bool:
        return self._judgement[0]

    @property
    def verdict(self) -> str:
        """One sentence."""
        return self._judgement[1]

    @cached_property
    def _judgement(self) -> tuple[bool, str]:
        task, tests, no = self.manifold.task, self.tests, "so this is no evidence of geometry."
        if not task.beats_chance:
            return False, (
                f"The model does not do this task ({task.accuracy:.0%} right, where chance is "
                f"{task.chance:.0%}), {no}"
            )
        if "linear" not in tests.index:
            return False, "No verdict: that takes both the manifold and the linear path."
        ours, line = self.table.loc[["manifold", "linear"], self.judged_by]
        figures = f"({self.judged_by.replace('_', ' ')} {ours:.3g} against {line:.3g})"
        if len(self.pairs) < _FEWEST_PAIRS:
            return (
                False,
                f"No verdict: {len(self.pairs)} pairs are too few for a test {figures}.",
            )
        if tests.loc["linear", "high"] < 0:
            return False, f"The straight line beat the manifold {figures}, {no}"
        if not tests.loc["linear", "low"] > 0:
            return False, f"The manifold did not clearly beat the straight line {figures}, {no}"
        beat = f"The manifold beat the straight line {figures}"
        if "shuffled" not in tests.index:
            return False, f"{beat}, but a claim of geometry also takes the shuffled path."
        if not tests.loc["shuffled", "low"] > 0:
            return False, f"{beat} but not a manifold fitted to shuffled labels, {no}"
        if self.order.p_value > 0.05:
            return False, (
                f"{beat}, but the order of these {len(self.manifold.values)} values fits no better "
                f"than shuffled orders (p = {self.order.p_value:.2f}), {no}"
            )
        return True, (
            f"{beat} and a shuffled fit, so at layer {self.manifold.layer} the model's outputs "
            f"follow the geometry of {self.manifold.name}."
        )

    @property
    def setting(self) -> str:
        run = self.examples.get("manifold") or next(iter(self.examples.values()))
        return (
            f"{self.manifold.name} on {self.model}, layer {self.manifold.layer}: "
            f"{len(self.inputs)} inputs × {len(self.pairs)} pairs × {run.route.points.shape[1]} "
            f"waypoints, {run.setting}"
        )

    def save(self, path: str | Path) -> Path:
        """Write a page that needs no network (.html), all figures (.json) or the table (.csv)."""
        from manifold_steer.report.comparison_page import save_comparison

        return save_comparison(self, Path(path))

    def __repr__(self) -> str:
        number = "{:.3f}".format
        lines = [self.verdict, "", self.setting]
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
