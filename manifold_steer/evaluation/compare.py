"""The manifold against the straight line and other baselines, on inputs that the fit never saw."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Position
from manifold_steer.concepts.sampling import spread, template_groups
from manifold_steer.concepts.space import Space
from manifold_steer.evaluation import metrics, selectivity
from manifold_steer.evaluation.arms import Trial
from manifold_steer.evaluation.comparison import Comparison
from manifold_steer.manifolds.manifold import Manifold, as_list
from manifold_steer.manifolds.pullback import Pullback, as_path
from manifold_steer.manifolds.steer import Trajectory
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.runner import capture


def compare(
    adapter: Adapter,
    manifold: Manifold,
    inputs: Any,
    paths: Sequence[str | Pullback] | Pullback | None,
    pairs: int | Sequence[tuple[Any, Any]],
    waypoints: int,
    write: str,
    seed: int,
    prompts: int,
    axis: int | str | None,
    position: Position,
) -> Comparison:
    """See `manifold_steer.compare`."""
    if inputs is not None:
        inputs = as_list(inputs)
        groups = template_groups(inputs, manifold.task.answers)
    elif manifold.held_out:
        chosen = spread(manifold.held_out_groups, limits.count("prompts", prompts, 1), seed)
        inputs = [manifold.held_out[i][0] for i in chosen]
        groups = [manifold.held_out_groups[i] for i in chosen]
    else:
        raise ValueError(
            "This manifold carries no held-out inputs. Pass inputs= that the fit never saw, "
            "or give the concept held_out= examples."
        )
    if paths is None:
        paths = ["manifold", *adapter.baselines]
    elif isinstance(paths, str | Pullback):
        paths = [paths]
    if not paths:
        raise ValueError("There are no paths to compare.")
    start, end = _pairs(manifold.space, pairs, manifold.space.axis(axis), seed)
    sweeper = manifold.on(adapter, inputs, position, side_effects=True)
    own = manifold.place(sweeper.activations) if write == "shift" else None
    trial = Trial(manifold, sweeper, start, end, waypoints, write, own, seed)
    arms = {as_path(path)[0]: trial.arm(path) for path in paths}
    # Forecasts are small enough to keep for the page. Frames are not.
    drop = () if adapter.token_width else ("outputs", "quantiles")
    results = sweeper([edit for _, edit in arms.values()], drop)
    if adapter.token_width:
        (h,), natural = capture(adapter, sweeper.items, [sweeper.layer], sweeper.readout)

    # The pair that the page shows is chosen by its length, not by its result.
    shown = int(manifold.space.steps_between(start, end).argmax())
    data = [item.data for item in sweeper.items]
    scores, examples = {}, {}
    for (name, (way, edit)), flat in zip(arms.items(), results, strict=True):
        outputs = {key: x.unflatten(1, (len(start), waypoints)) for key, x in flat.items()}
        scores[name] = metrics.scores(manifold, outputs, way.coordinates)
        if adapter.token_width:
            scores[name] |= selectivity.scores(manifold, h, natural, edit, outputs)
        way = replace(way, points=way.points[[shown]], coordinates=way.coordinates[[shown]])
        outputs = {key: x[:, shown].clone() for key, x in outputs.items()}
        examples[name] = Trajectory(manifold, name, edit.write, sweeper.engine, data, way, outputs)
    return Comparison(
        manifold, adapter.name, scores, examples, inputs, groups, torch.stack([start, end], 1), seed
    )


def _pairs(
    space: Space, pairs: int | Sequence[tuple[Any, Any]], axis: int | None, seed: int
) -> tuple[Tensor, Tensor]:
    """Starts and ends `[pair, axis]`: those listed, or a uniform sample that move one axis each."""
    if isinstance(pairs, Sequence):
        if not pairs or any(isinstance(x, str | int | float) or len(x) != 2 for x in pairs):
            raise ValueError(f"pairs is a count, or a list of (start, end), not {pairs!r:.80}.")
        start, end = (
            torch.stack([space.coordinate(x) for x in side]) for side in zip(*pairs, strict=True)
        )
        if (same := space.domain.distance(start, end) == 0).any():
            raise ValueError(f"The pair {pairs[int(same.long().argmax())]!r} goes nowhere.")
        return start, end
    generator, nodes = torch.Generator().manual_seed(seed), space.coordinates
    i, j = torch.triu_indices(len(nodes), len(nodes), 1)
    start, end = nodes[i], nodes[j]
    moving = start != end
    aligned = (moving.sum(1) == 1) & (moving[:, axis] if axis is not None else True)
    if aligned.sum() < len(nodes) / 2:  # scattered nodes: end level with the start instead
        drawn = torch.randint(nodes.shape[1], (len(i), 1), generator=generator)
        end = torch.where(
            torch.arange(nodes.shape[1]) == (drawn if axis is None else axis), end, start
        )
        aligned = (start != end).any(1)
    candidates = aligned.nonzero()[:, 0]
    picked = torch.randperm(len(candidates), generator=generator)[: limits.count("pairs", pairs, 1)]
    chosen = candidates[picked].sort().values
    return start[chosen], end[chosen]
