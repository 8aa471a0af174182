"""From a concept's examples to a manifold: stream the statistics, then solve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept, Position
from manifold_steer.concepts.space import Space
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.kernels import smooth
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Scatter
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.provenance import Provenance
from manifold_steer.manifolds.task import Task
from manifold_steer.progress import progress
from manifold_steer.running import processes
from manifold_steer.running.adapter import Adapter, Layer, Outputs


@dataclass
class Statistics:
    """All that a fit keeps of its examples. Its size does not depend on how many they are."""

    counts: Tensor  # [value]
    behavior: Tensor  # [value, output], summed
    marks: Tensor  # see Task.marks
    sums: list[Tensor]  # by layer, [value, width]
    scatters: list[Scatter]  # by layer
    witness: tuple[int, int, list[Tensor]]  # the shortest example's size, index and activations

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.counts + other.counts,
            self.behavior + other.behavior,
            self.marks + other.marks,
            list(map(add, self.sums, other.sums)),
            list(map(add, self.scatters, other.scatters)),
            min(self.witness, other.witness, key=lambda witness: witness[:2]),
        )


class Fitting:
    """One concept on one model, with `fit`'s options."""

    def __init__(
        self,
        adapter: Adapter,
        concept: Concept,
        rank: int = 64,
        *,
        position: Position = None,
        bins: int | Sequence[int] | None = None,
        smoothing: float | None = None,
        angles: bool = False,
    ) -> None:
        if not isinstance(concept, Concept):
            raise TypeError(
                f"Expected a Concept, such as ms.concepts.months(), not {concept!r:.60}."
            )
        if smoothing is not None and not 0 <= smoothing < math.inf:
            raise ValueError(f"smoothing must be 0 or more, not {smoothing!r}.")
        if angles and concept.domain.kinds != ("circle",):
            raise ValueError("Angle coordinates need a concept on one circle.")
        self.adapter, self.concept = adapter, concept.for_vocabulary(adapter.is_token)
        self.rank, self.smoothing, self.angles = limits.count("rank", rank, 1), smoothing, angles
        self.position = concept.position if position is None else position
        self.space, self.nodes = self.concept.nodes(bins)
        self.task = Task.of(self.concept, self.space, self.nodes)
        self.items = adapter.encode([x for x, _ in self.concept.examples], self.position)

    def fit(self, layer: Layer) -> Manifold:
        layers = [self.adapter.layer(layer)]
        return self.solve(self.collect(layers, range(len(self.items))), layers, 0)

    def collect(self, layers: Sequence[Layer], rows: Sequence[int]) -> Statistics:
        """Run some of the examples once."""
        share = processes.Share([self.items[row].data for row in rows], layers)
        rows = rows[share.of(len(rows))]
        items, total = [self.items[row] for row in rows], None
        with progress(len(rows), "capturing") as bar:
            batches = self.adapter.capture(items, layers, self.task.readout()) if items else ()
            for batch, activations, outputs in batches:
                total = self._take(total, [rows[i] for i in batch], layers, activations, outputs)
                bar.update(len(batch))
        return reduce(add, filter(None, share.gather(total)))

    def _take(
        self,
        total: Statistics | None,
        rows: list[int],
        layers: Sequence[Layer],
        activations: list[Tensor],
        outputs: Outputs,
    ) -> Statistics:
        *activations, behavior = (x.cpu().double() for x in (*activations, outputs["behavior"]))
        places = [*(f"activations at layer {layer}" for layer in layers), "outputs"]
        for place, x in zip(places, [*activations, behavior], strict=True):
            if len(bad := (~x.isfinite().all(1)).nonzero()):
                example = self.concept.examples[rows[int(bad[0])]]
                raise ValueError(f"The {place} are NaN or infinite for {example[0]!r:.80}.")
        nodes, size = self.nodes[rows], len(self.space.values)
        shortest = min(range(len(rows)), key=lambda i: (self.items[rows[i]].size, rows[i]))
        witness = (
            self.items[rows[shortest]].size,
            rows[shortest],
            [h[shortest].float() for h in activations],
        )
        total = total or Statistics(
            torch.zeros(size, dtype=torch.long),
            behavior.new_zeros(size, behavior.shape[1]),
            behavior.new_zeros(4),
            [h.new_zeros(size, h.shape[1]) for h in activations],
            [Scatter() for _ in layers],
            witness,
        )
        total.counts += nodes.bincount(minlength=size)
        total.behavior.index_add_(0, nodes, behavior)
        total.marks += self.task.marks(outputs, self.space, nodes)
        total.witness = min(total.witness, witness, key=lambda witness: witness[:2])
        for sums, scatter, h in zip(total.sums, total.scatters, activations, strict=True):
            if h.shape[1] != sums.shape[1]:
                raise ValueError("The site is all tokens, so every example needs the same length.")
            sums.index_add_(0, nodes, h)
            scatter.add(h)
        return total

    def solve(self, statistics: Statistics, layers: Sequence[Layer], which: int) -> Manifold:
        """The manifold at one of the collected layers."""
        subspace = statistics.scatters[which].subspace(self.rank)
        counts = statistics.counts.clamp_min(1)[:, None]
        centroids = statistics.sums[which] / counts
        points, seen = subspace.project(centroids), statistics.counts > 0
        space = _at_angles(self.space, points) if self.angles else self.space
        knots, penalty = (
            space.coordinates[seen],
            self.smoothing if space.continuous else self.smoothing or 0,
        )

        def spline(controls: Tensor) -> Spline:
            unit = space.step if space.domain.ndim > 1 else torch.ones_like(space.step)
            if penalty != 0:
                controls = smooth(
                    space.domain.scaled(unit), knots / unit, controls, counts[seen, 0], penalty
                )
            return Spline(space.domain, knots, controls, unit)

        flat, pole = Behavior.chart((statistics.behavior / counts)[seen])
        _, row, activations = statistics.witness
        typed = self.concept.examples[row][0]
        provenance = Provenance(
            self.adapter.describe(),
            typed if isinstance(typed, str) else None,
            self.items[row],
            activations[which],
            float(subspace.variances.sum().sqrt()),
        )
        provenance.remember(self.adapter)
        return Manifold(
            name=self.concept.name,
            layer=layers[which],
            position=self.position,
            space=space,
            subspace=subspace,
            spline=spline(points[seen]),
            centroids=centroids.float(),
            behavior=Behavior(spline(flat), pole),
            task=self.task.marked(statistics.marks, int(statistics.counts.sum())),
            held_out=tuple(self.concept.held_out),
            held_out_groups=tuple(self.concept.held_out_groups),
            provenance=provenance,
        )


def _at_angles(space: Space, points: Tensor) -> Space:
    """Place each value at its centroid's angle in the first two principal components."""
    if points.shape[1] < 2:
        raise ValueError("Angle coordinates need a rank of at least 2.")
    order = space.coordinates[:, 0].argsort()
    angles = torch.atan2(points[:, 1], points[:, 0])
    angles = angles - angles[order[0]]
    for turned in (angles % math.tau, -angles % math.tau):
        if (turned[order].diff() > 0).all():
            return replace(space, coordinates=turned[:, None], domain=Domain((math.tau,)))
    found = [space.values[i] for i in (angles % math.tau).argsort()]
    raise ValueError(
        f"The centroids' angles scramble the order of the values: {found}. "
        "Try another layer, or leave out angles=True."
    )
