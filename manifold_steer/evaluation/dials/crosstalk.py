"""Several dials at once: how much turning one of them moves what another's judge sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from manifold_steer.devices import cpu_by_default
from manifold_steer.evaluation.dials.bench import Bench
from manifold_steer.evaluation.dials.scores import distance
from manifold_steer.manifolds.dials.offsets import adding
from manifold_steer.manifolds.dials.prompts import last_words
from manifold_steer.manifolds.dials.sampling import Samples
from manifold_steer.results import Result
from manifold_steer.running.intervention import Intervention

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MOST_VALUES = 3  # of each dial, since every combination is written

MEANINGS = {
    "gap_alone": "from the samples' mean score to that of real texts, with only this dial on",
    "gap_together": "the same, with both dials on",
    "own_effect": "how far this dial's score moves between two of its own values",
    "other_effect": "how far it moves between two values of the other dial",
    "disturbance": "other_effect over own_effect. Sampling noise keeps it above 0",
    "perplexity": "with both dials on, over that of unsteered samples",
}


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class Crosstalk(Result):
    """What `compare` found for two dials at once. Print it, or save its page.

    Attributes:
        table: a row for each dial, with how well it works beside the other.
        samples: the texts that were written with both dials on.
        setting: what was run, in words.
    """

    table: pd.DataFrame
    samples: pd.DataFrame
    setting: str

    @property
    def verdict(self) -> str:
        """One sentence."""
        first, second = self.table.index
        on_first, on_second = self.table["disturbance"]
        return (
            f"Turning {second} moves {first} {on_first:.0%} as far as its own dial does, and "
            f"turning {first} moves {second} {on_second:.0%} as far."
        )

    def to_frame(self) -> pd.DataFrame:
        """Every sample that was written with both dials on.

        Returns:
            The columns `prompt`, `to`, `text`, `judged` and `perplexity`. `to` and `judged` are
            pairs, with an entry for each dial.

        Example:
            >>> ms.compare(model, [stars, year]).to_frame().head()
        """
        return self.samples.copy()

    def plot(self) -> "Figure":
        """Draw how far each dial's score is moved by that dial, and by the other.

        Returns:
            A plotly figure.

        Example:
            >>> ms.compare(model, [stars, year]).plot().show()
        """
        from manifold_steer.report.bars import effects

        return effects(self.table)

    def _summary(self) -> list[str | pd.DataFrame]:
        return [self.verdict, self.setting, self.table]

    def _save(self, path: Path) -> Path:
        from manifold_steer.report.dial_page import save_crosstalk

        return save_crosstalk(self, path)

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.3f}".format, index_names=False)
        return "\n\n".join([self.verdict, self.setting, table])


def crosstalk(benches: Sequence[Bench]) -> Crosstalk:
    """Write at every combination of some values of two dials, and judge each text twice."""
    first = benches[0]
    nodes = [_spread_nodes(bench) for bench in benches]
    grid = torch.cartesian_prod(*nodes)
    both = first.write(_edits(benches[0], grid[:, 0]) + _edits(benches[1], grid[:, 1]), len(grid))
    perplexity = _perplexity(both) / _perplexity(first.write(Intervention(), 1))
    judged = [bench.judge(both.whole_texts) for bench in benches]

    rows = []
    for index, bench in enumerate(benches):
        own = nodes[index]
        real = bench.reference.means[own]
        scores = judged[index].scores.unflatten(0, (len(nodes[0]), len(nodes[1]), -1))
        means = scores.mean(dim=2).movedim(index, 0)  # [own value, other value, column]
        alone = bench.judge(first.write(_edits(bench, own), len(own)).whole_texts)
        alone_means = alone.scores.unflatten(0, (len(own), -1)).mean(dim=1)
        own_effect, other_effect = _spread(means.mean(dim=1)), _spread(means.mean(dim=0))
        rows.append(
            {
                "gap_alone": float(distance(alone_means, real).mean()),
                "gap_together": float(distance(means.mean(dim=1), real).mean()),
                "own_effect": float(own_effect),
                "other_effect": float(other_effect),
                "disturbance": float(other_effect / own_effect),
                "perplexity": perplexity,
            }
        )

    manifolds = [bench.binding.manifold for bench in benches]
    values = [[x.values[node] for node in own] for x, own in zip(manifolds, nodes, strict=True)]
    cells = list(product(product(*values), first.each_prompt))
    samples = {
        "prompt": [last_words(prompt) for _, prompt in cells],
        "to": [to for to, _ in cells],
        "text": both.texts,
        "judged": list(zip(judged[0].shown, judged[1].shown, strict=True)),
        "perplexity": (both.losses / both.lengths).exp(),
    }
    names = [manifold.name for manifold in manifolds]
    if names[0] == names[1]:
        names = [f"the first {names[0]}", f"the second {names[1]}"]
    setting = (
        f"{names[0]} and {names[1]} on {first.binding.adapter.name}: {len(first.prompts)} prompts "
        f"× {first.samples} samples at each of {len(grid)} pairs of values"
    )
    return Crosstalk(
        pd.DataFrame(rows, pd.Index(names, name="dial")), pd.DataFrame(samples), setting
    )


def _spread_nodes(bench: Bench) -> Tensor:
    """The indices of a few values that lie far apart."""
    space = bench.binding.manifold.space
    places = space.domain.embed(space.coordinates)
    distances = torch.cdist(places, places)
    chosen = [int(distances.sum(dim=1).argmax())]
    while len(chosen) < min(_MOST_VALUES, len(places)):
        chosen.append(int(distances[chosen].amin(dim=0).argmax()))
    return torch.tensor(sorted(chosen))


def _edits(bench: Bench, nodes: Tensor) -> Intervention:
    manifold = bench.binding.manifold
    offsets = manifold.offset_spline.extended(manifold.space.coordinates[nodes])
    return adding(bench.binding.parts, offsets)


def _spread(means: Tensor) -> Tensor:
    """The mean distance between two of some scores `[value, column]`."""
    return torch.stack([distance(a, b) for a, b in permutations(means, 2)]).mean()


def _perplexity(samples: Samples) -> float:
    return float((samples.losses.sum() / samples.lengths.sum()).exp())
