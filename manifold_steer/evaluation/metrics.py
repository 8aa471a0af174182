"""The scores of a path, from what the model gave along it. docs/method.md defines them."""

import torch
from torch import Tensor

from manifold_steer.geometry import paths
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.running.adapter import Outputs

_NOT_MEASURES = ("behavior", "outputs", "quantiles", "coordinates")


def scores(manifold: Manifold, outputs: Outputs, commanded: Tensor) -> dict[str, Tensor]:
    """Each score `[input, pair]`, NaN for a pair that it does not count.

    Args:
        outputs: each `[input, pair, waypoint, ...]`.
        commanded: `[pair, waypoint, axis]`.
    """
    behavior, space, given = manifold.behavior, manifold.space, outputs["behavior"]
    result = {}
    if behavior.is_distribution or "coordinates" not in outputs:
        targets = behavior(commanded)
        energy = torch.stack([behavior.divergence(x, behavior(behavior.locate(x))) for x in given])
        tracking = torch.stack([behavior.divergence(x, targets) for x in given])
        result = {
            "tracking_error": tracking.mean(-1),
            "energy": energy.mean(-1),
            "energy_sum": energy.sum(-1),
        }

    reached = manifold.read(outputs)
    miss = space.domain.difference(commanded, reached)
    held = (commanded[:, -1:] - commanded[:, :1]).abs() < 1e-9 * space.step  # [pair, 1, axis]
    result["position_error"] = (miss * ~held).norm(dim=-1).mean(-1)
    if space.domain.ndim > 1:
        result["drift"] = _only(held.any(-1)[:, 0], (miss * held).norm(dim=-1).mean(-1))

    # Nearer pairs are on track whatever the path.
    far = space.steps_between(commanded[:, 0], commanded[:, -1]) >= 3 - 1e-9
    result["on_track"] = _only(far, on_track(manifold, reached, commanded).mean(-1))
    if not space.continuous:
        result["visited"] = _only(
            far & ((~held).sum(-1)[:, 0] == 1), _visited(manifold, reached, commanded)
        )
    if (probabilities := manifold.task.probabilities(given)) is not None:
        result["concept_mass"] = probabilities.sum(-1).double().mean(-1)
    return result | {name: x.double().mean(-1) for name, x in measures(outputs).items()}


def measures(outputs: Outputs) -> Outputs:
    """A readout's further scalars."""
    return {name: x for name, x in outputs.items() if name not in _NOT_MEASURES}


def on_track(manifold: Manifold, reached: Tensor, commanded: Tensor) -> Tensor:
    """1 where the output lies within one step of the command, else 0."""
    return (manifold.space.steps_between(reached, commanded) <= 1 + 1e-9).double()


def _visited(manifold: Manifold, reached: Tensor, commanded: Tensor) -> Tensor:
    space = manifold.space
    between = ~paths.passed(space.domain, commanded, space.coordinates, space.step).isnan()
    nearest = torch.stack([space.nearest(x) for x in reached])  # [input, pair, waypoint]
    seen = torch.zeros(*nearest.shape[:2], len(space.values), dtype=torch.bool).scatter_(
        2, nearest, True
    )
    return (seen & between).sum(-1).double() / between.sum(-1)


def _only(pairs: Tensor, score: Tensor) -> Tensor:
    return torch.where(pairs, score, torch.nan)
