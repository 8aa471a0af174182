"""Fitting a concept of texts: the usual manifold of their mean activations, and then its dial."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.values import Example
from manifold_steer.manifolds.dial import Dial
from manifold_steer.manifolds.dials.judges import nodes_of
from manifold_steer.manifolds.dials.reader import Reader
from manifold_steer.manifolds.dials.sizing import Sizing, checked_fluency
from manifold_steer.manifolds.fitting import FitOptions, Fitting
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.statistics import Statistics
from manifold_steer.manifolds.task import Task
from manifold_steer.running import scope
from manifold_steer.running.adapter import Adapter, Captured, Item
from manifold_steer.running.capturing import capture, capture_batches
from manifold_steer.running.readout import Readout
from manifold_steer.running.site import Layer, Site

FITTED_FLUENCY = 1.3

_KEPT_TEXTS = 2000  # in the manifold, for tuning and for the default judge
_READER_TEXTS = 1000
_FEWEST_SAMPLES, _MOST_SAMPLES = 24, 64  # at each value, to check its level

# Blocks below this band hold little but the words, and a write above it only picks the next word.
_BAND = (1 / 6, 5 / 6)
_LEAST_SEPARATION = 0.5  # of the best layer's


def fit_dial(
    adapter: Adapter,
    concept: Concept,
    layers: Layer | Sequence[Layer] | None,
    options: FitOptions,
    *,
    fluency: float | None,
    chat: bool | None,
) -> Manifold:
    """`fit` for a concept of texts."""
    fluency = checked_fluency(FITTED_FLUENCY if fluency is None else fluency)
    if options.position is not None:
        raise ValueError("A concept of texts is read over whole texts, so it takes no position.")
    language = adapter.language()
    if chat and not language.has_chat_template:
        raise ValueError(f"chat=True needs a chat template, and {adapter.name} has none.")
    chat = language.has_chat_template if chat is None else chat
    fitting = _TextFitting(adapter, concept, options)
    sites = fitting.sites(_band(adapter) if layers is None else adapter.checked_layers(layers))

    kept = fitting.balanced_rows(_KEPT_TEXTS)
    read = kept[:_READER_TEXTS]
    statistics = fitting.collect(sites, range(len(fitting.items)), keep=set(read))
    activations = {site: statistics.activations_of(read, [site]) for site in sites}
    if layers is None:
        sites = _separating(sites, activations, fitting.nodes[read])
    manifold = fitting.solve(statistics, sites)
    dial = Dial(
        offsets=fitting.offsets(manifold, statistics),
        fluency=fluency,
        chat=chat,
        examples=tuple(fitting.concept.examples[row] for row in kept),
        instructions=dict(concept.instructions),
        topical=concept.about.get("topical", False),
    )
    manifold = replace(manifold, dial=dial)
    offsets = calibrate(
        manifold,
        Sizing(adapter, manifold.parts(), chat),
        dial.offsets,
        fluency=fluency,
        activations=[activations[site] for site in sites],
    )
    return replace(manifold, dial=replace(dial, offsets=offsets))


def calibrate(
    manifold: Manifold,
    sizing: Sizing,
    offsets: Tensor,
    *,
    fluency: float,
    activations: Sequence[Tensor] | None = None,
    most_samples: int = _MOST_SAMPLES,
) -> Tensor:
    """Offsets `[knot, width]` at their right strengths.

    `activations` are those of the dial's first examples at each site, if they are at hand.
    """
    assert manifold.dial is not None
    if manifold.space.categorical or "line" not in manifold.space.domain.kinds:
        # No other value lies beyond one of these, so none can be overshot.
        return sizing.within_budget(offsets.double(), fluency)
    examples = manifold.dial.examples[:_READER_TEXTS]
    if activations is None:
        items = sizing.language.encode_texts([text for text, _ in examples])
        with scope.fresh():
            activations, _ = capture(sizing.adapter, items, manifold.sites)
    places = manifold.space.domain.embed(manifold.spline.knots / manifold.spline.scale)
    features = torch.cat(list(activations), dim=1).float()
    reader = Reader.fit(features, knots_of(examples, manifold), places)
    # The real texts' own level is no more exact than their number allows.
    samples = min(
        most_samples, max(_FEWEST_SAMPLES, len(manifold.dial.examples) // (3 * len(places)))
    )
    return sizing.calibrated(offsets.double(), places, reader, fluency=fluency, samples=samples)


def knots_of(examples: Sequence[Example], manifold: Manifold) -> Tensor:
    """The index `[example]` of the spline's knot that is nearest to each example's value."""
    space = manifold.space
    to_knots = space.domain.distance(space.coordinates[:, None], manifold.spline.knots)
    return to_knots.argmin(dim=1)[nodes_of(examples, space)]


def centred_centroids(manifold: Manifold) -> Tensor:
    """`[knot, width]`. Taking away their mean keeps the texts' own subject out of the write."""
    centroids = manifold.centroids[manifold.space.nearest(manifold.spline.knots)].double()
    return centroids - centroids.mean(dim=0)


class _Label(Readout):
    """A text has no answer to read, so its own value stands in the place of the model's output."""

    gives = "vector"


class _TextFitting(Fitting):
    def __init__(self, adapter: Adapter, concept: Concept, options: FitOptions) -> None:
        super().__init__(adapter, concept, replace(options, position="all"))
        self.task = Task((), torch.zeros(len(self.space.values), 0, dtype=torch.bool), {})
        self.readout = _Label()

    def encoded(self, inputs: list[Any]) -> list[Item]:
        return self.adapter.language().encode_texts(inputs)

    def balanced_rows(self, most: int) -> list[int]:
        """Some examples, taken from each value in turn so that any first part has them all."""
        shuffled = torch.randperm(len(self.nodes), generator=torch.Generator().manual_seed(0))
        turns = torch.zeros_like(shuffled)
        for node in self.nodes.unique():
            members = self.nodes[shuffled] == node
            turns[members] = torch.arange(int(members.sum()))
        return shuffled[turns.argsort(stable=True)][:most].tolist()

    def batches(self, sites: Sequence[Site], rows: list[int]) -> Iterator[Captured]:
        labels = torch.nn.functional.one_hot(self.nodes[rows], len(self.space.values))
        for batch in capture_batches(self.adapter, [self.items[row] for row in rows], sites):
            yield replace(batch, outputs={"behavior": labels[batch.rows]})

    def offsets(self, manifold: Manifold, statistics: Statistics) -> Tensor:
        """The centred centroids, smoothed as the manifold's own spline is."""
        noise = manifold.evidence.noise if manifold.evidence else None
        centroids, counts = centred_centroids(manifold), statistics.sums.counts
        return self._spline(manifold.space, centroids, counts, noise).controls


def _band(adapter: Adapter) -> list[Layer]:
    first, last = (round(share * adapter.depth) for share in _BAND)
    return list(range(first, max(first + 1, min(last, adapter.depth - 1))))


def _separating(
    sites: Sequence[Site], activations: dict[Site, Tensor], nodes: Tensor
) -> list[Site]:
    """The sites at which the value explains a good share of how the texts' activations vary."""
    members = torch.nn.functional.one_hot(nodes.unique(return_inverse=True)[1]).float()
    by_chance = (members.shape[1] - 1) / max(1, len(nodes) - 1)
    shares = []
    for site in sites:
        points = activations[site]
        standardised = (points - points.mean(dim=0)) / points.std(dim=0).clamp_min(1e-12)
        between = ((members.T @ standardised).square().sum(dim=1) / members.sum(dim=0)).sum()
        shares.append(float(between / standardised.square().sum().clamp_min(1e-12)) - by_chance)
    least = _LEAST_SEPARATION * max(shares)
    return [site for site, share in zip(sites, shares, strict=True) if share >= least] or [*sites]
