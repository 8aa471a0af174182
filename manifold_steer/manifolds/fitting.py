"""From a concept's examples to a manifold: stream the statistics, then solve."""

import copy
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.space import Space
from manifold_steer.concepts.values import Position, Value
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.kernels import smooth
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.stacked import stacked
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds import provenance
from manifold_steer.manifolds.design import Design
from manifold_steer.manifolds.leaving_out import values_left_out
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.provenance import Provenance
from manifold_steer.manifolds.statistics import Sample, Statistics
from manifold_steer.manifolds.task import Task, check_labels_are_words
from manifold_steer.progress import progress
from manifold_steer.running import scope
from manifold_steer.running.adapter import Adapter, Captured, Item
from manifold_steer.running.capturing import capture, capture_batches, encode
from manifold_steer.running.intervention import surrounding
from manifold_steer.running.processes import Share
from manifold_steer.running.site import Layer, Positions, Site, answer_token, parse_positions


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """`fit` describes these."""

    rank: int = 64
    position: Position = None
    bins: int | Sequence[int] | None = None
    smoothing: float | None = None
    angles: bool = False
    leave_out: Value | Sequence[Value] = ()

    def __post_init__(self) -> None:
        limits.count("rank", self.rank, 1)
        if self.smoothing is not None and not 0 <= self.smoothing < math.inf:
            raise ValueError(f"smoothing must be 0 or more, not {self.smoothing!r}.")


class Fitting:
    """One concept on one model, ready to be fitted at any of its layers."""

    def __init__(self, adapter: Adapter, concept: Concept, options: FitOptions) -> None:
        if not isinstance(concept, Concept):
            raise TypeError(
                f"Expected a Concept, such as ms.concepts.months(), not {concept!r:.60}."
            )
        if options.angles and concept.domain.kinds != ("circle",):
            raise ValueError("Angle coordinates need a concept on one circle.")
        self.adapter = adapter
        self.options = options
        self.concept = concept.for_vocabulary(adapter.is_token)
        self.space, self.nodes = self.concept.nodes(options.bins)
        self.task = Task.of(self.concept, self.space, self.nodes)
        readout = adapter.readout(self.task.answers, self.task.about)
        self.readout = readout.answers_first(self.task.answers)
        check_labels_are_words(self.concept, self.space, self.readout)

        is_left_out = values_left_out(self.space, options.leave_out)
        if is_left_out.any():
            if options.angles:
                raise ValueError("A value that is left out has no angle, so drop angles=True.")
            is_kept = ~is_left_out[self.nodes]
            self.concept, self.nodes = _only(self.concept, is_kept), self.nodes[is_kept]
        self.design = Design.of(self.concept, self.nodes, len(self.space.values))

        position = concept.position if options.position is None else options.position
        self.positions = parse_positions(position) or adapter.usual_positions(self.readout)
        if self.positions and all(answer_token(x) for x in self.positions):
            raise ValueError(f"Give a token of the prompt too, as in {[-1, *self.positions]}.")
        inputs = [example for example, _ in self.concept.examples]
        self.items = self.encoded(inputs)

    def encoded(self, inputs: list[Any]) -> list[Item]:
        """The examples as the model takes them."""
        if self.concept.kind == "texts":
            raise ValueError(
                "This call reads a model's next answer, and a concept of texts has none. "
                "`ms.fit` chooses the layers for one by itself."
            )
        return encode(self.adapter, inputs, self.sites(self.adapter.layers[:1]))

    def sites(self, layers: Sequence[Layer]) -> list[Site]:
        """A site for each of these layers and each position, in the order in which they run."""
        ordered = sorted(layers, key=self.adapter.layers.index)
        each_position: list[Positions] = [(position,) for position in self.positions] or [()]
        return [Site(layer, positions) for layer in ordered for positions in each_position]

    def fit(self, layers: Sequence[Layer]) -> Manifold:
        """The manifold of all the examples, at all of these layers."""
        sites = self.sites(layers)
        return self.solve(self.collect(sites, range(len(self.items))), sites)

    def collect(
        self, sites: Sequence[Site], rows: Sequence[int], keep: Collection[int] = ()
    ) -> Statistics:
        """Run some of the examples once. Those in `keep` have their own activations kept too."""
        return self.collect_each(sites, [rows], keep)[0]

    def collect_each(
        self, sites: Sequence[Site], sets: Sequence[Sequence[int]], keep: Collection[int] = ()
    ) -> list[Statistics]:
        """As `collect`, for several sets of examples that run together."""
        set_of = {row: number for number, rows in enumerate(sets) for row in rows}
        rows = list(set_of)
        job = [self.items[row].data for row in rows], self.nodes[rows], list(sites)
        share = Share(self.adapter, *job)
        rows = rows[share.of(len(rows))]
        totals: dict[int, Statistics] = {}
        with progress(len(rows), "capturing") as bar:
            for batch in self.batches(sites, rows) if rows else ():
                batch = replace(batch, rows=[rows[index] for index in batch.rows])
                for number in {set_of[row] for row in batch.rows}:
                    own = batch.part([set_of[row] == number for row in batch.rows])
                    totals[number] = self._add(totals.get(number), own, sites, keep)
                bar.update(len(batch.rows))
        by_process = share.gather(totals)
        return [
            reduce(operator.add, (own[number] for own in by_process if number in own))
            for number in range(len(sets))
        ]

    def batches(self, sites: Sequence[Site], rows: list[int]) -> Iterator[Captured]:
        """The activations and outputs of some examples. A batch's rows are indices into `rows`."""
        items = [self.items[row] for row in rows]
        answers = self.task.first_answers(self.nodes[rows])
        return capture_batches(self.adapter, items, sites, self.readout, answers)

    def _add(
        self,
        total: Statistics | None,
        batch: Captured,
        sites: Sequence[Site],
        keep: Collection[int],
    ) -> Statistics:
        activations = {}
        for site, points in zip(sites, batch.activations, strict=True):
            what = f"activations at layer {site.layer}"
            activations[site] = self._finite(points, batch.rows, what)
        behavior = self._finite(batch.outputs["behavior"], batch.rows, "outputs")

        def own_activations(row: int) -> dict[Site, Tensor]:
            index = batch.rows.index(row)
            return {site: x[index].float() for site, x in activations.items()}

        size, shortest = min((self.items[row].size, row) for row in batch.rows)
        sample = Sample(size, shortest, own_activations(shortest))

        nodes = self.nodes[batch.rows]
        members = self.design.members(batch.rows)
        if total is None:
            total = Statistics.empty(len(self.space.values), behavior.shape[1], sample, members)
        total.add(nodes, activations, behavior, members)
        total.tally += self.task.tally(batch.outputs, self.space, nodes, self.readout)
        total.sample = total.sample.or_shorter(sample)
        total.kept |= {row: own_activations(row) for row in batch.rows if row in keep}
        return total

    def _finite(self, values: Tensor, rows: list[int], what: str) -> Tensor:
        """Values `[example, ...]` in float64 on the CPU, or an error that names a bad example."""
        values = values.cpu().double()
        bad = (~values.isfinite().all(dim=1)).nonzero()
        if len(bad):
            example, _ = self.concept.examples[rows[int(bad[0])]]
            raise ValueError(f"The {what} are NaN or infinite for {example!r:.80}.")
        return values

    def solve(self, statistics: Statistics, sites: Sequence[Site]) -> Manifold:
        """The manifold at some of the collected sites."""
        subspaces = tuple(statistics.scatters[site].subspace(self.options.rank) for site in sites)
        subspace, counts = stacked(subspaces), statistics.sums.counts
        centroids = statistics.sums.at(sites).centroids()
        points = subspace.project(centroids)
        space = _at_angles(self.space, points) if self.options.angles else self.space
        task = self.record(statistics)
        evidence = self.design.evidence(statistics, sites, subspace)

        seen = counts > 0
        spline = self._spline(space, points[seen], counts, evidence.noise)
        if not seen.all():  # a value with no examples lies where the spline bridges it
            centroids[~seen] = subspace.lift(spline(spline.clamp(space.coordinates[~seen])))

        mean_outputs = statistics.sums.mean_behavior()[seen]
        pole = None
        if task.gives != "vector":
            mean_outputs, pole = Behavior.chart(mean_outputs)
        output_noise = self.design.behavior_noise(statistics, is_distribution=pole is not None)
        return Manifold(
            name=self.concept.name,
            sites=tuple(sites),
            space=space,
            subspaces=subspaces,
            spline=spline,
            centroids=centroids.float(),
            behavior=Behavior(self._spline(space, mean_outputs, counts, output_noise), pole),
            task=task,
            held_out=tuple(self.concept.held_out),
            held_out_groups=tuple(self.concept.held_out_groups),
            provenance=self._provenance(statistics.sample, sites, subspaces),
            evidence=evidence,
        )

    def record(self, statistics: Statistics) -> Task:
        """The task, with how well the unsteered model did it on the collected examples."""
        sums = statistics.sums
        task = self.task.with_record(statistics.tally, self.readout, sums.counts)
        return task.with_suspect(sums.mean_behavior(), sums.counts, self.concept, self.readout)

    def _spline(
        self, space: Space, controls: Tensor, counts: Tensor, noise: Tensor | None
    ) -> Spline:
        """Through one control point for each value that has examples.

        `noise` is a draw of their noise, with a row for every value.
        """
        seen = counts > 0
        knots = space.coordinates[seen]
        unit = space.step if space.domain.ndim > 1 else torch.ones_like(space.step)
        penalty = self.options.smoothing
        if penalty is None and (not space.continuous or self.design.is_noiseless):
            penalty = 0
        if penalty != 0:
            domain = space.domain.scaled(unit)
            noise = None if noise is None else noise[seen]
            controls = smooth(domain, knots / unit, controls, counts[seen], penalty, noise)
        return Spline(space.domain, knots, controls, unit, space.extent)

    def _provenance(
        self, sample: Sample, sites: Sequence[Site], subspaces: Sequence[Subspace]
    ) -> Provenance:
        """It keeps the last site of the prompt, which depends on the most weights."""
        index = max(index for index, site in enumerate(sites) if not site.answer_token)
        site, item = sites[index], self.items[sample.row]
        activation = sample.activations[site]
        if surrounding(self.adapter.module):  # the model is known by its unsteered activation
            with scope.fresh():
                activation = capture(self.adapter, [item], [site])[0][0][0].float()
        typed, _ = self.concept.examples[sample.row]
        origin = Provenance(
            facts=self.adapter.describe(),
            text=typed if isinstance(typed, str) else None,
            example=item,
            site=site,
            activation=activation,
            spread=float(subspaces[index].variances.sum().sqrt()),
        )
        provenance.remember(origin, self.adapter)
        return origin


def _only(concept: Concept, is_kept: Tensor) -> Concept:
    """The concept with only some of its examples. It keeps all of its values."""
    rows = is_kept.nonzero()[:, 0].tolist()
    reduced = copy.copy(concept)
    reduced.examples = [concept.examples[row] for row in rows]
    reduced.groups = [concept.groups[row] for row in rows]
    return reduced


def _at_angles(space: Space, points: Tensor) -> Space:
    """Place each value at its centroid's angle in the first two principal components."""
    if points.shape[1] < 2:
        raise ValueError("Angle coordinates need a rank of at least 2.")
    declared_order = space.coordinates[:, 0].argsort()
    angles = torch.atan2(points[:, 1], points[:, 0])
    angles = angles - angles[declared_order[0]]
    for turned in (angles % math.tau, -angles % math.tau):
        if (turned[declared_order].diff() > 0).all():
            return replace(space, coordinates=turned[:, None], domain=Domain((math.tau,)))
    found = [space.values[index] for index in (angles % math.tau).argsort()]
    raise ValueError(
        f"The centroids' angles scramble the order of the values: {found}. "
        "Try another layer, or leave out angles=True."
    )
