"""The scores of a path, from what the model gave along it. docs/method.md defines them."""

import torch
from torch import Tensor

from manifold_steer.concepts.space import Space
from manifold_steer.geometry import paths
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.position_scores import on_track
from manifold_steer.running.readout import Outputs, measures

MEANINGS = {
    "tracking_error": "distance from each output to the natural output that was asked for",
    "energy": "distance to the nearest natural output, which even a path that stays put keeps low",
    "position_error": "distance from the position that an output expresses to the commanded one",
    "drift": "the same on the axis that was held",
    "on_track": "share of waypoints within a step of the command, for ends 3 or more apart",
    "visited": "share of the values on the way that the output reaches, for the same ends",
    "wrong_answer": "share of waypoints whose top answer is not right for the commanded value",
    "concept_mass": "probability on the concept's words",
    "distance": "from the written activation to the manifold, where the examples' spread is 1",
}

_FAR = 3 - 1e-9  # steps. Ends that are nearer than this are on track whatever the path.


def scores(manifold: Manifold, outputs: Outputs, commanded: Tensor) -> dict[str, Tensor]:
    """Each score `[input, pair]`, with NaN for a pair that it does not count.

    Args:
        outputs: each `[input, pair, waypoint, ...]`.
        commanded: coordinates `[pair, waypoint, axis]`.
    """
    found: dict[str, Tensor] = {}
    if manifold.behavior.is_distribution or "coordinates" not in outputs:
        found |= _naturalness(manifold.behavior, outputs["behavior"], commanded)
    found |= _position_scores(manifold.space, manifold.expressed(outputs), commanded)
    if (probabilities := manifold.task.probabilities(outputs["behavior"])) is not None:
        if not manifold.task.names_values:
            found["wrong_answer"] = _wrong_answers(manifold, probabilities, commanded)
        found["concept_mass"] = probabilities.sum(dim=-1).double().mean(dim=-1)
    return found | {name: x.double().mean(dim=-1) for name, x in measures(outputs).items()}


def unsteered_scores(manifold: Manifold, outputs: Outputs, commanded: Tensor) -> dict[str, Tensor]:
    """The errors `[input, pair]` of outputs that are the same at every waypoint.

    They equal those of `scores`, but each input's output is located only once.
    """
    behavior = manifold.behavior
    once = {name: x[:, :1, :1] for name, x in outputs.items()}
    reached = manifold.expressed(once).expand(-1, *commanded.shape)
    found = _position_scores(manifold.space, reached, commanded)
    if behavior.is_distribution or "coordinates" not in outputs:
        targets = behavior(commanded)
        tracking = torch.stack([behavior.divergence(own, targets) for own in once["behavior"]])
        found["tracking_error"] = tracking.mean(dim=-1)
    probabilities = manifold.task.probabilities(outputs["behavior"])
    if probabilities is not None and not manifold.task.names_values:
        found["wrong_answer"] = _wrong_answers(manifold, probabilities, commanded)
    return found


def _wrong_answers(manifold: Manifold, probabilities: Tensor, commanded: Tensor) -> Tensor:
    """`[input, pair]`. Between two values, the answers of the nearer one are right."""
    is_right = manifold.task.right[manifold.space.nearest(commanded), probabilities.argmax(dim=-1)]
    return 1 - is_right.double().mean(dim=-1)


def _naturalness(behavior: Behavior, outputs: Tensor, commanded: Tensor) -> dict[str, Tensor]:
    """One input is scored at a time, which keeps the temporaries small."""
    targets = behavior(commanded)
    tracking = torch.stack([behavior.divergence(own, targets) for own in outputs])
    energy = torch.stack(
        [behavior.divergence(own, behavior(behavior.locate(own))) for own in outputs]
    )
    return {
        "tracking_error": tracking.mean(dim=-1),
        "energy": energy.mean(dim=-1),
        "energy_sum": energy.sum(dim=-1),
    }


def _position_scores(space: Space, reached: Tensor, commanded: Tensor) -> dict[str, Tensor]:
    start, end = commanded[:, 0], commanded[:, -1]
    is_held = (end - start).abs() < 1e-9 * space.step  # [pair, axis]
    is_far = space.steps_between(start, end) >= _FAR
    miss = space.domain.difference(commanded, reached)

    found = {"position_error": (miss * ~is_held[:, None]).norm(dim=-1).mean(dim=-1)}
    if space.domain.ndim > 1:
        drift = (miss * is_held[:, None]).norm(dim=-1).mean(dim=-1)
        found["drift"] = _only_where(is_held.any(dim=-1), drift)
    found["on_track"] = _only_where(is_far, on_track(space, reached, commanded).mean(dim=-1))
    if not space.continuous:
        moves_one_axis = (~is_held).sum(dim=-1) == 1
        found["visited"] = _only_where(is_far & moves_one_axis, _visited(space, reached, commanded))
    return found


def _visited(space: Space, reached: Tensor, commanded: Tensor) -> Tensor:
    """The share of the values between the ends that some output is nearest to."""
    is_between = ~paths.passed(space.domain, commanded, space.coordinates, space.step).isnan()
    nearest = torch.stack([space.nearest(own) for own in reached])  # [input, pair, waypoint]
    is_reached = torch.zeros(*nearest.shape[:2], len(space.values), dtype=torch.bool)
    is_reached.scatter_(2, nearest, True)
    return (is_reached & is_between).sum(dim=-1).double() / is_between.sum(dim=-1)


def _only_where(is_counted: Tensor, score: Tensor) -> Tensor:
    return torch.where(is_counted, score, torch.nan)
