"""Adjusting a whole manifold so that the outputs along it follow the behavior manifold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.sampling import (
    groups_to_hold_out,
    sample_across_groups,
    template_groups,
)
from manifold_steer.devices import cpu_by_default
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds import writes
from manifold_steer.manifolds.binding import Binding, bind
from manifold_steer.manifolds.dials.tuning import tune_dial
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.writes import Destination
from manifold_steer.progress import progress
from manifold_steer.running.adapter import Inputs, Model
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.processes import digest
from manifold_steer.running.runner import Piece, Runner

_BATCH_SIZE = 12  # inputs in one step
_PLACES = 10  # that each of them is steered to
_MAX_BATCHES = 8
_VALIDATION_INPUTS = 16
_VALIDATION_PLACES = 48
_STEPS = 50
_FOLDS = 16
_LEARNING_RATE = 0.03  # Adam's first step, in units of the manifold's radius
_MAX_EXTRA_CONTROLS = 200


@cpu_by_default
@torch.inference_mode(False)
def tune(
    model: Model,
    manifold: Manifold,
    inputs: Inputs | Concept | None = None,
    *,
    penalties: Sequence[float] = (0.3, 0.1, 0.03),
    steps: int | None = None,
    fluency: float | None = None,
    seed: int = 0,
) -> Manifold:
    """Adjust a manifold by gradient descent, so that its writes give more natural outputs.

    A quarter of the templates are kept aside, and on those the result is never worse than the
    manifold that was given. The model's weights do not change.

    A manifold of texts is adjusted for the likelihood of each text at its own value, and then
    its strengths are set again.

    Args:
        model: the one that the manifold was fitted on. It must run locally.
        manifold: from `fit` or `load`.
        inputs: prompts of several templates, or a concept. Held-out inputs are never used.
            A manifold of texts needs none, as it keeps its own.
        penalties: on the squared move from the fitted spline. They are tried from the largest
            down, for as long as that helps.
        steps: of Adam, for each penalty. By default 50, and one pass over a concept of texts.
        fluency: for a manifold of texts, as in `fit`. By default 1.25.
        seed: chooses the batches and the places that they are steered to.

    Returns:
        A new manifold. Its `.tuning` has `error_before` and `error_after`, on the inputs that were
        kept aside, and the `penalty` that won or, for texts, the `steps` taken.

    Example:
        >>> tuned = ms.tune("gpt2", months, ms.concepts.months())
    """
    if getattr(manifold, "dial", None):
        return tune_dial(bind(model, manifold), inputs, steps=steps, fluency=fluency, seed=seed)
    if inputs is None or fluency is not None:
        raise ValueError("Only a manifold of texts is tuned with no inputs, or with a fluency.")
    steps = limits.count("steps", _STEPS if steps is None else steps, 1)
    if not penalties or not all(0 <= penalty < math.inf for penalty in penalties):
        raise ValueError(f"penalties must list numbers of 0 or more, not {penalties!r}.")
    validation, *batches = _batches(bind(model, manifold), inputs, seed)
    start = _with_more_controls(manifold)
    radius = start.controls.var(dim=0).sum().sqrt()
    generator = torch.Generator().manual_seed(seed)

    def random_places(batch: _Batch, count: int) -> Tensor:
        """Coordinates `[input, count, axis]`, each within half a step of a random knot."""
        shape = (len(batch.leftovers), count)
        knots = start.knots[torch.randint(len(start.knots), shape, generator=generator)]
        offsets = torch.rand(knots.shape, generator=generator) - 0.5
        return start.clamp(knots + offsets * manifold.space.step)

    tested = random_places(validation, _VALIDATION_PLACES)
    error_before = validation.error(manifold.spline, tested)
    best_error, best_penalty, best_spline = error_before, None, manifold.spline
    # Much of the move is common to all the controls, and that part learns from every sample.
    own_moves = torch.zeros_like(start.controls, requires_grad=True)
    common_move = torch.zeros_like(start.controls[0], requires_grad=True)
    with progress(len(penalties) * steps, "tuning") as bar, torch.enable_grad():
        for penalty in sorted(penalties, reverse=True):  # each run starts where the last ended
            optimiser = torch.optim.Adam([own_moves, common_move], betas=(0.8, 0.99))
            for step in range(steps):
                optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
                optimiser.zero_grad()
                moves, batch = own_moves + common_move, batches[step % len(batches)]
                spline = start.through(start.controls + radius * moves)
                error = batch.differentiable_error(spline, random_places(batch, _PLACES))
                loss = error / error_before + penalty * moves.square().sum(dim=1).mean()
                loss.backward()
                optimiser.step()
                bar.update()
            spline = start.through(start.controls + radius * (own_moves + common_move).detach())
            error_after = validation.error(spline, tested)
            if not error_after < best_error:
                break
            best_error, best_penalty, best_spline = error_after, penalty, spline
    tuning = {"penalty": best_penalty, "error_before": error_before, "error_after": best_error}
    return replace(manifold, spline=best_spline, tuning=tuning)


@dataclass(frozen=True)
class _Batch:
    """Some inputs, and their mean tracking error at coordinates `[input, place, axis]`."""

    manifold: Manifold
    runner: Runner
    leftovers: Tensor  # [input, rank]; see `_leftovers`

    def error(self, spline: Spline, places: Tensor) -> float:
        behavior = self.manifold.behavior
        (outputs,) = self.runner.run([self._intervention(spline, places)], drop=["outputs"])
        return float(behavior.divergence(outputs["behavior"], behavior(places)).mean())

    def differentiable_error(self, spline: Spline, places: Tensor) -> Tensor:
        behavior = self.manifold.behavior
        wanted = behavior(places)

        def loss(piece: Piece) -> Tensor:
            targets = wanted[piece.rows, piece.waypoints]
            return behavior.divergence(piece.outputs["behavior"], targets).sum()

        total = self.runner.total_loss(self._intervention(spline, places), loss)
        return total / places.shape[:2].numel()

    def _intervention(self, spline: Spline, places: Tensor) -> Intervention:
        parts = self.manifold.parts()
        destination = Destination(spline(places) + self.leftovers[:, None], places)
        return writes.intervention(parts, writes.chosen_write(None, parts), destination)


def _batches(binding: Binding, inputs: Inputs | Concept, seed: int) -> list[_Batch]:
    """The batch to validate on, and then those to descend on, which are of other templates."""
    manifold = binding.manifold
    listed, groups = _grouped(binding, inputs)
    held_out = {digest(example) for example, _ in manifold.held_out}
    rows = [
        row
        for row in sample_across_groups(groups, len(groups), seed)
        if digest(listed[row]) not in held_out
    ]
    distinct = sorted({groups[row] for row in rows})
    spare = {distinct[index] for index in groups_to_hold_out([set()] * len(distinct))}
    if not spare:
        raise ValueError(
            "tune needs inputs of at least two templates, besides the manifold's held-out ones, "
            "which it leaves for compare."
        )
    validation = [row for row in rows if groups[row] in spare][:_VALIDATION_INPUTS]
    training = [row for row in rows if groups[row] not in spare][: _MAX_BATCHES * _BATCH_SIZE]
    starts = range(0, len(training), _BATCH_SIZE)
    batch_rows = [validation, *(training[start : start + _BATCH_SIZE] for start in starts)]

    runners = [binding.runner([listed[row] for row in own]) for own in batch_rows]
    runners[0].require_gradients()
    activations = torch.cat([runner.activations for runner in runners]).double()
    used_groups = torch.tensor([groups[row] for own in batch_rows for row in own])
    by_site = [
        _leftovers(
            part.subspace,
            activations[:, part.columns],
            manifold.centroids[:, part.columns],
            used_groups,
        )
        for part in binding.parts
    ]
    leftovers = torch.cat(by_site, dim=1).split([len(own) for own in batch_rows])
    return [_Batch(manifold, *pair) for pair in zip(runners, leftovers, strict=True)]


def _grouped(binding: Binding, inputs: Inputs | Concept) -> tuple[list[Any], list[int]]:
    """The inputs as a list, and the template of each."""
    if isinstance(inputs, Concept):
        concept = inputs.for_vocabulary(binding.adapter.is_token)
        return [example for example, _ in concept.examples], concept.groups
    listed = binding.adapter.split(inputs)
    return listed, template_groups(listed, binding.manifold.task.answers)


def _leftovers(
    subspace: Subspace, activations: Tensor, centroids: Tensor, groups: Tensor
) -> Tensor:
    """`[input, rank]`: what a write would leave of each input, had the fit not seen its template.

    A fitted template lies inside the subspace, so the write erases it, and a new one does not.
    Tuning on fitted templates as they are would therefore gain nothing on new ones. So the part of
    each that the other templates do not explain is added back.
    """
    leftovers = torch.zeros_like(subspace.project(activations))
    _, group_indices = groups.unique(return_inverse=True)
    folds = group_indices % _FOLDS
    for fold in folds.unique():
        own, others = activations[folds == fold], activations[folds != fold]
        without = Subspace.fit(torch.cat([others, centroids]), subspace.rank)
        unexplained = (own - without.lift(without.project(own))) @ subspace.basis
        outside = own - subspace.lift(subspace.project(own))
        was_fitted = 2 * outside.mean(dim=0).norm() < unexplained.mean(dim=0).norm()
        if was_fitted:
            leftovers[folds == fold] = unexplained
    return leftovers


def _with_more_controls(manifold: Manifold) -> Spline:
    """The same spline, with up to two further control points between neighbouring values."""
    space, spline = manifold.space, manifold.spline
    nodes = space.coordinates
    are_neighbours = space.steps_between(nodes[:, None], nodes) <= 1.01
    first, second = are_neighbours.triu(1).nonzero().T
    pieces = max(1, min(3, _MAX_EXTRA_CONTROLS // max(1, len(first))))
    fractions = torch.arange(1, pieces, dtype=torch.float64)[:, None, None] / pieces
    between = nodes[first] + fractions * space.domain.difference(nodes[first], nodes[second])
    knots = torch.cat([nodes, rearrange(between, "fraction pair ... -> (fraction pair) ...")])
    return Spline(space.domain, knots, spline(knots), spline.scale, space.extent)
