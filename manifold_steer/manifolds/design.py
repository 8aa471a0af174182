"""What a fit learns from its examples before it runs any: which of them it must sum apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.graphs import Graph
from manifold_steer.concepts.sampling import template_groups
from manifold_steer.geometry.stacked import StackedSubspace
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.cues import Cues, find_cues, words_of
from manifold_steer.manifolds.evidence import Evidence, fingerprints
from manifold_steer.manifolds.halves import noise_draw, second_half
from manifold_steer.manifolds.statistics import Statistics
from manifold_steer.running.site import Site

_CUE_FREE, _SECOND_HALF = "cue free", "second half"


@dataclass(frozen=True, eq=False)
class Design:
    """How a concept's examples relate to each other.

    Attributes:
        subsets: by name, `[example]`: whether each belongs to a subset that is summed apart.
        sets: `[value]`, numbers of sets of values whose prompts share no cue word.
        fingerprints: `[example]`, of the inputs.
        in_context: whether the prompts are meant to teach the order.
        is_noiseless: whether one template gives one prompt for each value, so that no centroid
            could have come out otherwise.
    """

    subsets: dict[str, Tensor]
    sets: Tensor
    fingerprints: Tensor
    in_context: bool
    is_noiseless: bool

    @classmethod
    def of(cls, concept: Concept, nodes: Tensor, values: int) -> "Design":
        """For a concept whose examples lie at these nodes `[example]`, among so many values."""
        inputs = [example for example, _ in concept.examples]
        groups = concept.groups
        if len(set(groups)) == len(groups):  # none were given, but the prompts may show them
            groups = template_groups(inputs, [str(value) for value in concept.values or ()])

        in_context = isinstance(concept, Graph)
        # A walk is meant to teach the order, and the words of a rated text are the concept itself.
        if in_context or concept.kind == "texts" or not any(map(words_of, inputs)):
            cues = Cues(torch.ones_like(nodes, dtype=torch.bool), torch.zeros(values).long())
        else:
            cues = find_cues(inputs, nodes, values, groups)

        is_second = second_half(nodes, groups)
        is_one_template = isinstance(inputs[0], str) and len(set(groups)) == 1

        subsets = {}
        if not cues.kept.all():
            subsets[_CUE_FREE] = cues.kept
        if is_second.any():
            subsets[_SECOND_HALF] = is_second
        return cls(
            subsets=subsets,
            sets=cues.sets,
            fingerprints=fingerprints(inputs),
            in_context=in_context,
            is_noiseless=is_one_template and not is_second.any(),
        )

    def members(self, rows: Sequence[int]) -> dict[str, Tensor]:
        """For each subset, which of these examples belong to it."""
        return {name: is_member[list(rows)] for name, is_member in self.subsets.items()}

    def evidence(
        self, statistics: Statistics, sites: Sequence[Site], subspace: Subspace | StackedSubspace
    ) -> Evidence:
        """The record of a fit at these sites."""
        cue_free_points = noise = None
        if _CUE_FREE in statistics.subsets:
            cue_free_points = subspace.project(statistics.subsets[_CUE_FREE].at(sites).centroids())
        if _SECOND_HALF in statistics.subsets:
            second = statistics.subsets[_SECOND_HALF].at(sites)
            first = statistics.sums.at(sites) - second
            halves = [subspace.project(half.centroids()) for half in (first, second)]
            noise = noise_draw(halves[0], halves[1], first.counts, second.counts)
        return Evidence(
            counts=statistics.sums.counts,
            sets=self.sets,
            cue_free_points=cue_free_points,
            noise=noise,
            fingerprints=self.fingerprints,
            in_context=self.in_context,
        )

    def behavior_noise(self, statistics: Statistics, is_distribution: bool) -> Tensor | None:
        """A draw of the mean outputs' noise, `[value, output]`, on the scale of their spline."""
        if _SECOND_HALF not in statistics.subsets:
            return None
        second = statistics.subsets[_SECOND_HALF].at([])
        first = statistics.sums.at([]) - second
        halves = [half.mean_behavior() for half in (first, second)]
        if is_distribution:
            halves = [half.clamp_min(0).sqrt() for half in halves]
        return noise_draw(halves[0], halves[1], first.counts, second.counts)
