"""The result of `compare` for a manifold of texts."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from einops import rearrange

from manifold_steer.concepts.texts import Text
from manifold_steer.devices import cpu_by_default
from manifold_steer.evaluation import findings
from manifold_steer.evaluation.dials.scores import Reference, Row
from manifold_steer.evaluation.findings import Arrivals, Errors, Finding
from manifold_steer.evaluation.findings.errors import FEWEST_PAIRS
from manifold_steer.manifolds.ability import shortfall
from manifold_steer.manifolds.dials.prompts import last_words
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.results import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_LEAST_CORRELATION = 0.5

MEANINGS = {
    "gap": "from the samples' mean score to that of real held-out texts; lower is better",
    "as_asked": "the share of samples that the judge takes for the value asked for",
    "perplexity": "under the unsteered model, over that of unsteered samples",
    "worst_perplexity": "the same ratio, at the value where it is highest",
    "repeats": "the share of a sample's pairs of words that it has used before",
}


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class DialComparison(Result):
    """What `compare` found by generating and judging. Print it, or save its page.

    Attributes:
        manifold: the one that was tested.
        model: the model's name.
        judge: the judge's name.
        rows: each way of asking, by name.
        reference: the judge's scores of real held-out texts.
        prompts: those that the samples continue.
        seed: of the sampling and the resampling.
    """

    manifold: Manifold
    model: str
    judge: str
    rows: dict[str, Row]
    reference: Reference
    prompts: list[Text]
    seed: int

    @cached_property
    def levels(self) -> pd.DataFrame:
        """A row for each path and value: `achieved`, `real`, and the scores of `table`.

        `achieved` and `real` are the judge's mean score of the samples and of real texts. Where a
        judge gives several probabilities, they are that of the real texts' likeliest label.
        """
        real = self.reference.means
        columns = real.argmax(dim=1, keepdim=True)
        unsteered = self.rows["unsteered"].perplexities
        frames = [
            pd.DataFrame(
                {
                    "path": name,
                    "to": self.manifold.values,
                    "achieved": row.achieved.gather(1, columns)[:, 0],
                    "real": real.gather(1, columns)[:, 0],
                    "gap": row.gaps,
                    "as_asked": row.hits.mean(dim=(1, 2)),
                    "perplexity": row.perplexities / unsteered,
                    "repeats": row.repeats,
                }
            )
            for name, row in self.rows.items()
        ]
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each path, with each score's mean over the values."""
        return self.levels.groupby("path", sort=False).agg(
            gap=("gap", "mean"),
            as_asked=("as_asked", "mean"),
            perplexity=("perplexity", "mean"),
            worst_perplexity=("perplexity", "max"),
            repeats=("repeats", "mean"),
        )

    def to_frame(self) -> pd.DataFrame:
        """Every sample, as `ms.generate` gives them.

        Returns:
            The columns `path`, `prompt`, `to`, `text`, `judged` and `perplexity`. An unsteered
            sample's `to` is None.

        Example:
            >>> result.to_frame().query("path == 'manifold' and to == 5").text
        """
        frames = []
        for name, row in self.rows.items():
            samples = row.scores.shape[2]
            targets = self.manifold.values if row.is_steered else [None]
            cells = [(to, x) for to in targets for x in self.prompts for _ in range(samples)]
            frame = {
                "path": name,
                "prompt": [last_words(prompt) for _, prompt in cells],
                "to": pd.Series([to for to, _ in cells], dtype=object),
                "text": row.samples.texts,
                "judged": row.judged.shown,
                "perplexity": (row.samples.losses / row.samples.lengths).exp(),
            }
            frames.append(pd.DataFrame(frame))
        return pd.concat(frames, ignore_index=True)

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each claim: whether it holds, fails or is untested, its figure and why."""
        return findings.to_frame(self.found)

    @property
    def claims_geometry(self) -> bool:
        return findings.claims_geometry(self.found)

    @property
    def verdict(self) -> str:
        """One sentence."""
        return findings.verdict(self.found, subject=self.manifold.name)

    @cached_property
    def found(self) -> list[Finding]:
        """The findings as objects."""
        layout = findings.Layout.of(self.manifold)
        errors = self._errors()
        if self.manifold.space.categorical:
            curve = findings.untested("curve", "Categories have no values between them.")
        else:
            curve = findings.curve(errors, layout)
        return [
            self._judge_is_able(),
            findings.steers(errors),
            curve,
            findings.order(layout, self.seed),
            findings.shape(layout, self.seed),
            findings.unseen(self._arrivals(), self.seed),
        ]

    def _judge_is_able(self) -> Finding:
        """On a line, a judge may often miss by one level, and still measure the level well."""
        real, chance = self.reference, 1 / len(self.manifold.values)
        figures = f"{real.accuracy:.0%} right, where chance is {chance:.0%}"
        if not math.isnan(real.correlation):
            figures += f"; its scores correlate with the values at {real.correlation:.2f}"
        follows = abs(real.correlation) >= max(_LEAST_CORRELATION, 3 / math.sqrt(real.texts))
        is_able = follows or not shortfall(real.accuracy, chance, real.texts)
        sentence = (
            f"The judge {'tells' if is_able else 'cannot tell'} the values apart in "
            f"{real.texts:,} real held-out texts ({figures})."
        )
        return Finding("task", "holds" if is_able else "fails", real.accuracy, sentence)

    def _errors(self) -> Errors:
        """With few values, each one's samples are cut into folds, which are independent."""
        samples = self.rows["unsteered"].scores.shape[2]
        folds = min(samples, math.ceil(FEWEST_PAIRS / len(self.manifold.values)))
        gaps = {name: row.cell_gaps(folds) for name, row in self.rows.items()}
        return Errors("gap for one prompt", gaps, range(len(self.prompts)), self.seed)

    def _arrivals(self) -> Arrivals | None:
        is_unseen = ~self.manifold.is_fitted
        if not is_unseen.any() or "manifold" not in self.rows:
            return None
        steered, unsteered = (
            rearrange(self.rows[name].hits[is_unseen].mean(dim=2), "value prompt -> prompt value")
            for name in ("manifold", "unsteered")
        )
        return Arrivals(steered, unsteered, range(len(self.prompts)))

    @property
    def setting(self) -> str:
        samples = self.rows["unsteered"].scores.shape[2]
        return (
            f"{self.manifold.name} on {self.model}, layers {self.manifold.layers}: "
            f"{len(self.prompts)} prompts × {samples} samples at each of "
            f"{len(self.manifold.values)} values, judged by {self.judge}"
        )

    def plot(self) -> "Figure":
        """Draw what was achieved against what was asked for.

        Returns:
            A plotly figure.

        Example:
            >>> ms.compare(model, stars).plot().show()
        """
        from manifold_steer.report.dial_page import asked_against_achieved

        return asked_against_achieved(self)

    def _summary(self) -> list[str | pd.DataFrame]:
        return [self.verdict, self.setting, self.findings, self.table]

    def _save(self, path: Path) -> Path:
        from manifold_steer.report.dial_page import save_dial_comparison

        return save_dial_comparison(self, path)

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.3f}".format, index_names=False)
        return "\n\n".join([self.verdict, self.setting, table])
