"""Adjusting a whole manifold so that the outputs along it follow the behavior manifold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept, spare_groups
from manifold_steer.concepts.sampling import spread, template_groups
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.manifold import Manifold, as_list
from manifold_steer.progress import progress
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.processes import digest
from manifold_steer.running.runner import Piece

_BATCH, _PLACES = 12, 10  # inputs in a step, and coordinates for each
_BATCHES, _VALIDATION = 8, 16  # the most batches to descend on, and inputs to judge on
_FOLDS = 16
_RATE = 0.03  # Adam's first step, in units of the manifold's radius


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
    inputs, groups, parts = _split(adapter, manifold, inputs, seed)
    sweepers = [manifold.on(adapter, [inputs[i] for i in part]) for part in parts]
    sweepers[0].require_gradients()
    activations = torch.cat([sweeper.activations for sweeper in sweepers])
    leftovers = _leftovers(
        manifold, activations, torch.tensor([groups[i] for part in parts for i in part])
    )
    (judge, aside), *batches = zip(
        sweepers, leftovers[:, None].split(list(map(len, parts))), strict=True
    )

    start, behavior = _denser(manifold), manifold.behavior
    radius, generator = start.controls.var(0).sum().sqrt(), torch.Generator().manual_seed(seed)

    def places(*shape: int) -> Tensor:
        """Coordinates `[*shape, axis]`, each within half a step of a random knot."""
        near = start.knots[torch.randint(len(start.knots), shape, generator=generator)]
        return start.clamp(
            near + (torch.rand(near.shape, generator=generator) - 0.5) * manifold.space.step
        )

    tested = places(len(aside), 48)

    def error(spline: Spline) -> float:
        (outputs,) = judge([manifold.edit(spline(tested) + aside, "subspace")])
        return float(behavior.divergence(outputs["behavior"], behavior(tested)).mean())

    def tracking(step: int, spline: Spline) -> Tensor:
        """A term whose gradient at the controls is that of one batch's mean tracking error."""
        sweeper, leftover = batches[step % len(batches)]
        u = places(len(leftover), _PLACES)
        points, wanted = spline(u) + leftover, behavior(u)

        def loss(piece: Piece) -> Tensor:
            rows, ks, outputs = piece
            return behavior.divergence(outputs["behavior"], wanted[rows, ks]).sum()

        _, gradient = sweeper.descend(manifold.edit(points, "subspace"), loss)
        return (points * gradient).sum(-1).mean()

    before = error(manifold.spline)
    best: tuple[float, float | None, Spline] = before, None, manifold.spline
    # Much of the move is common to all the controls, and that part learns from every sample.
    own, common = (
        torch.zeros_like(x, requires_grad=True) for x in (start.controls, start.controls[0])
    )
    with progress(len(penalties) * steps, "tuning") as bar, torch.enable_grad():
        for penalty in sorted(penalties, reverse=True):  # each run starts where the last ended
            optimiser = torch.optim.Adam([own, common], betas=(0.8, 0.99))
            for step in range(steps):
                optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
                optimiser.zero_grad()
                move = own + common
                term = tracking(step, start.through(start.controls + radius * move))
                (term / before + penalty * move.square().sum(1).mean()).backward()
                optimiser.step()
                bar.update()
            spline = start.through(start.controls + radius * (own + common).detach())
            if not (after := error(spline)) < best[0]:
                break
            best = after, penalty, spline
    tuning = {"penalty": best[1], "error_before": before, "error_after": best[0]}
    return replace(manifold, spline=best[2], tuning=tuning)


def _split(
    adapter: Adapter, manifold: Manifold, inputs: Any, seed: int
) -> tuple[list[Any], list[int], list[list[int]]]:
    """The inputs, their groups, and lists of indices: to judge on, then batches of other groups."""
    if isinstance(inputs, Concept):
        concept = inputs.for_vocabulary(adapter.is_token)
        inputs, groups = [x for x, _ in concept.examples], concept.groups
    else:
        inputs = as_list(inputs)
        groups = template_groups(inputs, manifold.task.answers)

    reserved = {digest(x) for x, _ in manifold.held_out}
    usable = [i for i in spread(groups, len(groups), seed) if digest(inputs[i]) not in reserved]
    distinct = sorted({groups[i] for i in usable})
    spare = {distinct[i] for i in spare_groups([set()] * len(distinct))}
    if not spare:
        raise ValueError(
            "tune needs inputs of at least two templates, besides the manifold's held-out ones, "
            "which it leaves for compare."
        )
    rest, aside = ([i for i in usable if (groups[i] in spare) == side] for side in (False, True))
    batches = [rest[i : i + _BATCH] for i in range(0, len(rest), _BATCH)]
    return inputs, groups, [aside[:_VALIDATION], *batches[:_BATCHES]]


def _leftovers(manifold: Manifold, activations: Tensor, groups: Tensor) -> Tensor:
    """`[input, rank]`: what a write would leave of each input, had the fit not seen its template.

    A fitted template lies inside the subspace, so the write erases it, and a new one does not.
    Tuning on fitted templates as they are looks 25 times better on them and gains nothing on new
    ones. So the part of each that the other templates do not explain is added back.
    """
    subspace, h = manifold.subspace, activations.double()
    leftovers, folds = (
        torch.zeros_like(subspace.project(h)),
        groups.unique(return_inverse=True)[1] % _FOLDS,
    )
    for fold in folds.unique():
        own = folds == fold
        others = Subspace.fit(torch.cat([h[~own], manifold.centroids]), subspace.rank)
        inside = (h[own] - others.lift(others.project(h[own]))) @ subspace.basis
        outside = h[own] - subspace.lift(subspace.project(h[own]))
        if 2 * outside.mean(0).norm() < inside.mean(0).norm():  # else it is new to the fit anyway
            leftovers[own] = inside
    return leftovers


def _denser(manifold: Manifold) -> Spline:
    """The same spline with control points between neighbouring values too."""
    space, spline = manifold.space, manifold.spline
    nodes = space.coordinates
    a, b = (space.steps_between(nodes[:, None], nodes) <= 1.01).triu(1).nonzero().T
    pieces = max(1, min(3, 200 // max(1, len(a))))
    t = torch.arange(1, pieces, dtype=torch.float64)[:, None, None] / pieces
    between = nodes[a] + t * space.domain.difference(nodes[a], nodes[b])
    knots = torch.cat([nodes, between.flatten(0, 1)])
    return Spline(space.domain, knots, spline(knots), spline.scale)
