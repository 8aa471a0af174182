"""Adjusting a whole manifold so that the outputs along it follow the behavior manifold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept, spare_groups
from manifold_steer.geometry.spline import Spline
from manifold_steer.progress import progress
from manifold_steer.steering.adapter import Adapter
from manifold_steer.steering.manifold import Manifold, as_list
from manifold_steer.steering.sampling import spread, template_groups
from manifold_steer.steering.sweep import Piece, Sweeper

_BATCH, _PLACES = 12, 12  # inputs in a step, and coordinates for each
_TRAINING, _VALIDATION = 96, 16  # the most inputs of each kind


def tune(
    adapter: Adapter,
    manifold: Manifold,
    inputs: Any,
    penalties: Sequence[float],
    steps: int,
    seed: int,
) -> Manifold:
    """See `manifold_steer.tune`."""
    steps = limits.count("steps", steps, 1)
    if not penalties or not all(0 <= penalty < math.inf for penalty in penalties):
        raise ValueError(f"penalties must list numbers of 0 or more, not {penalties!r}.")
    training, validation = _split(adapter, manifold, inputs, seed)
    batches = [
        manifold.on(adapter, training[i : i + _BATCH]) for i in range(0, len(training), _BATCH)
    ]
    batches[0].require_gradients()
    judge, generator = manifold.on(adapter, validation), torch.Generator().manual_seed(seed)
    start, behavior = _denser(manifold), manifold.behavior
    radius = start.controls.var(0).sum().sqrt()

    def places(*shape: int) -> Tensor:
        """Coordinates `[*shape, axis]`, each between a random knot and its neighbours."""
        near = start.knots[torch.randint(len(start.knots), shape, generator=generator)]
        return start.clamp(
            near + (torch.rand(near.shape, generator=generator) - 0.5) * manifold.space.step
        )

    tested = places(96)

    def error(spline: Spline) -> float:
        (outputs,) = judge([manifold.edit(spline(tested)[None], "subspace")])
        return float(behavior.divergence(outputs["behavior"], behavior(tested)).mean())

    def gradient(sweeper: Sweeper, spline: Spline) -> Tensor:
        """A term whose gradient at the controls is that of the mean tracking error."""
        u = places(len(sweeper.items), _PLACES)
        points, wanted = spline(u), behavior(u)

        def loss(piece: Piece) -> Tensor:
            rows, ks, outputs = piece
            return (
                behavior.divergence(outputs["behavior"], wanted[rows, ks]).sum() / u[..., 0].numel()
            )

        return (points * sweeper.descend(manifold.edit(points, "subspace"), loss)[1]).sum()

    # From the strongest penalty down, each run starts where the last ended.
    before = error(manifold.spline)
    best: tuple[float, float | None, Spline] = before, None, manifold.spline
    move = torch.zeros_like(start.controls, requires_grad=True)  # in units of the radius
    with progress(len(penalties) * steps, "tuning") as bar, torch.enable_grad():
        for penalty in sorted(penalties, reverse=True):
            optimiser = torch.optim.Adam([move], betas=(0.8, 0.99))
            for step in range(steps):
                optimiser.param_groups[0]["lr"] = 0.02 * (1 - step / steps)
                optimiser.zero_grad()
                term = gradient(
                    batches[step % len(batches)], start.through(start.controls + radius * move)
                )
                (term / before + penalty * move.square().sum(1).mean()).backward()
                optimiser.step()
                bar.update()
            spline = start.through(start.controls + radius * move.detach())
            if (after := error(spline)) >= best[0]:
                break
            best = after, penalty, spline
    tuning = {
        "penalty": best[1],
        "error_before": before,
        "error_after": best[0],
        "inputs_aside": len(validation),
    }
    return replace(manifold, spline=best[2], tuning=tuning)


def _split(
    adapter: Adapter, manifold: Manifold, inputs: Any, seed: int
) -> tuple[list[Any], list[Any]]:
    """Inputs to descend on, and others, of other templates, to choose the penalty on."""
    if isinstance(inputs, Concept):
        concept = inputs.for_vocabulary(adapter.is_token)
        inputs, groups = [x for x, _ in concept.examples], concept.groups
    else:
        inputs = as_list(inputs)
        groups = template_groups(inputs, manifold.task.answers)

    def key(x: Any) -> Any:
        return x if isinstance(x, str) else repr(x.tolist() if hasattr(x, "tolist") else list(x))

    reserved = {key(x) for x, _ in manifold.held_out}
    usable = [i for i in spread(groups, len(groups), seed) if key(inputs[i]) not in reserved]
    distinct = sorted({groups[i] for i in usable})
    spare = {distinct[i] for i in spare_groups([{0}] * len(distinct))}
    if not spare:
        raise ValueError(
            "tune needs inputs of at least two templates, besides the manifold's held-out ones, "
            "which it leaves for compare."
        )
    training, validation = (
        [inputs[i] for i in usable if (groups[i] in spare) == side] for side in (False, True)
    )
    return training[:_TRAINING], validation[:_VALIDATION]


def _denser(manifold: Manifold) -> Spline:
    """The same spline with control points between neighbouring values too."""
    space, spline = manifold.space, manifold.spline
    nodes = space.coordinates
    a, b = (space.steps_between(nodes[:, None], nodes) <= 1.01).triu(1).nonzero().T
    pieces = max(1, min(3, 200 // max(1, len(a))))
    t = torch.arange(1, pieces, dtype=torch.float64)[:, None, None] / pieces
    knots = torch.cat(
        [nodes, (nodes[a] + t * space.domain.difference(nodes[a], nodes[b])).flatten(0, 1)]
    )
    return Spline(space.domain, knots, spline(knots), spline.scale)
