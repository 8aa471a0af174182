"""The usual practice: a difference of means at one layer, at its best layer and strength."""

from dataclasses import replace

import torch
from torch import Tensor

from manifold_steer.evaluation.dials.bench import Bench
from manifold_steer.evaluation.dials.scores import Row
from manifold_steer.manifolds.dials.sizing import Sizing
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.part import Part

_LAYERS_TRIED = 3
_WEAKER = 0.6  # the share of the budget's strength that is also tried, at the best layer
_PILOT_SHARE = 0.15  # of the samples, for each trial


def vector_row(bench: Bench) -> Row:
    """The vector has the dial's budget of fluency, and the judge itself picks its settings.

    It picks them on other samples than those that are scored.
    """
    binding = bench.binding
    assert binding.manifold.dial is not None
    dial, parts = binding.manifold.dial, binding.parts
    sizing = Sizing(binding.adapter, parts, dial.chat, bench.seed)
    pilot = replace(bench, samples=max(1, round(_PILOT_SHARE * bench.samples)), seed=bench.seed + 1)

    def pilot_gap(offsets: Tensor) -> float:
        return float(pilot.steered("", offsets).gaps.mean())

    # The middle of each of a few equal runs of the dial's layers.
    runs = torch.arange(len(parts)).tensor_split(min(_LAYERS_TRIED, len(parts)))
    tried = [parts[run[len(run) // 2]] for run in runs]
    offsets = [_at_budget(binding.manifold, part, sizing, dial.fluency) for part in tried]
    gaps = [pilot_gap(each) for each in offsets]
    best = gaps.index(min(gaps))
    share = _WEAKER if pilot_gap(_WEAKER * offsets[best]) < gaps[best] else 1.0
    meaning = (
        f"a difference of means at layer {tried[best].site.layer}, at {share:.0%} of the strength "
        "that the same budget of fluency allows"
    )
    return bench.steered(meaning, share * offsets[best])


def _at_budget(manifold: Manifold, part: Part, sizing: Sizing, fluency: float) -> Tensor:
    """Offsets `[value, width]` that are zero at every layer but one.

    On a line there is one vector, from the lowest value to the highest. Each end has its own
    strength, and the values between get their share. Otherwise each value has its own vector,
    away from the mean of the values.
    """
    knots = manifold.spline.knots
    seen = manifold.centroids[manifold.space.nearest(knots)].double()
    centroids = torch.zeros_like(seen)
    centroids[:, part.columns] = (seen - seen.mean(dim=0))[:, part.columns]
    if manifold.space.domain.kinds != ("line",):
        sized = sizing.within_budget(centroids, fluency)
        return manifold.spline.through(sized).extended(manifold.space.coordinates)

    vector = centroids[knots.argmax()] - centroids[knots.argmin()]
    down, up = sizing.within_budget(torch.stack([-vector, vector]), fluency)
    levels = 2 * (manifold.space.coordinates - knots.min()) / (knots.max() - knots.min()) - 1
    return torch.where(levels < 0, -levels * down, levels * up)
