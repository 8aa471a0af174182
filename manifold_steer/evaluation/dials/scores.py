"""Judged samples, and how near they come to real texts."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.manifolds.dials.judges import Judge, Judgements, nodes_of
from manifold_steer.manifolds.dials.prompts import last_words
from manifold_steer.manifolds.dials.sampling import Samples
from manifold_steer.manifolds.manifold import Manifold


@dataclass(frozen=True, eq=False)
class Reference:
    """What a judge makes of the concept's real held-out texts.

    Attributes:
        means: `[value, column]`, the mean score at each value.
        accuracy: the share that it takes for their own value, as a mean over the values.
        texts: how many there were.
        correlation: of a text's score with its coordinate, on a line. Elsewhere it is NaN.
    """

    means: Tensor
    accuracy: float
    texts: int
    correlation: float

    @classmethod
    def of(cls, manifold: Manifold, judge: Judge) -> "Reference":
        space = manifold.space
        nodes = nodes_of(manifold.held_out, space) if manifold.held_out else torch.zeros(0).long()
        counts = nodes.bincount(minlength=len(space.values))
        if not counts.all():
            missing = space.values[int(counts.argmin())]
            raise ValueError(
                f"Samples are compared with real held-out texts, and the value {missing!r} has "
                "none. Give the concept more texts, or a larger `held_out` share."
            )
        judged = judge([last_words(text) for text, _ in manifold.held_out])
        sums = judged.scores.new_zeros(len(counts), judged.scores.shape[1])
        means = sums.index_add(0, nodes, judged.scores) / counts[:, None]
        is_right = taken_for(judged, means) == nodes
        accuracy = (nodes[is_right].bincount(minlength=len(counts)) / counts).mean()
        correlation = math.nan
        if space.domain.kinds == ("line",) and judged.scores.shape[1] == 1:
            both = torch.cat([judged.scores, space.coordinates[nodes]], dim=1)
            correlation = float(both.T.corrcoef()[0, 1])
        return cls(means, float(accuracy), len(nodes), correlation)


def taken_for(judged: Judgements, real_means: Tensor) -> Tensor:
    """The value `[text]` that the judge names, or else the one whose real texts score nearest."""
    if judged.nodes is not None:
        return judged.nodes
    return torch.cdist(judged.scores, real_means).argmin(dim=1)


def distance(a: Tensor, b: Tensor) -> Tensor:
    """Between scores `[..., column]`: a plain difference, or the total variation of several."""
    total = (a - b).abs().sum(dim=-1)
    return total if a.shape[-1] == 1 else total / 2


@dataclass(frozen=True, eq=False)
class Row:
    """One way of asking, with its samples in the order (value, prompt, sample).

    Unsteered samples are written once, and stand for every value.
    """

    meaning: str
    samples: Samples
    judged: Judgements
    reference: Reference
    prompts: int
    is_steered: bool = True

    def by_value(self, flat: Tensor) -> Tensor:
        """From `[text, ...]` to `[value, prompt, sample, ...]`."""
        values = len(self.reference.means)
        shaped = rearrange(
            flat,
            "(value prompt sample) ... -> value prompt sample ...",
            value=values if self.is_steered else 1,
            prompt=self.prompts,
        )
        return shaped.expand(values, *shaped.shape[1:])

    @cached_property
    def scores(self) -> Tensor:
        """`[value, prompt, sample, column]`."""
        return self.by_value(self.judged.scores)

    @cached_property
    def achieved(self) -> Tensor:
        """The mean score `[value, column]`."""
        return self.scores.mean(dim=(1, 2))

    @property
    def gaps(self) -> Tensor:
        """`[value]`, from the samples' mean score to that of real texts."""
        return distance(self.achieved, self.reference.means)

    @cached_property
    def hits(self) -> Tensor:
        """`[value, prompt, sample]`: 1 where a sample is taken for the value asked for."""
        taken = self.by_value(taken_for(self.judged, self.reference.means))
        return (taken == rearrange(torch.arange(len(taken)), "value -> value 1 1")).double()

    @property
    def perplexities(self) -> Tensor:
        """`[value]`, over all of the new tokens."""
        losses = self.by_value(self.samples.losses).sum(dim=(1, 2))
        return (losses / self.by_value(self.samples.lengths).sum(dim=(1, 2))).exp()

    @property
    def repeats(self) -> Tensor:
        """`[value]`, the mean share of a sample's pairs of words that it has used before."""
        shares = []
        for text in self.samples.texts:
            pairs = list(pairwise(text.lower().split()))
            shares.append(1 - len(set(pairs)) / len(pairs) if pairs else 0.0)
        return self.by_value(torch.tensor(shares)).mean(dim=(1, 2))

    def cell_gaps(self, folds: int) -> Tensor:
        """The gaps `[prompt, value × fold]` of each prompt alone, with its samples cut in folds."""
        real = rearrange(self.reference.means, "value column -> value 1 column")
        parts = self.scores.tensor_split(folds, dim=2)
        return torch.cat([distance(part.mean(dim=2), real).T for part in parts], dim=1)
