"""Steering a model while the user's own code runs it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.values import Position
from manifold_steer.devices import cpu_by_default
from manifold_steer.manifolds.binding import Binding, bind
from manifold_steer.manifolds.dials.offsets import adding
from manifold_steer.manifolds.joint import joint_edit
from manifold_steer.manifolds.manifold import Manifold, Place
from manifold_steer.manifolds.part import Part
from manifold_steer.manifolds.writes import Write, chosen_write, edit_to
from manifold_steer.running import scope
from manifold_steer.running.adapter import Model
from manifold_steer.running.edits import Edit
from manifold_steer.running.intervention import Intervention, opened
from manifold_steer.running.registry import wrap
from manifold_steer.running.site import Site


@contextmanager
def steering(
    model: Model,
    manifold: Manifold | Sequence[Manifold],
    to: Place | Sequence[Place],
    strength: float = 1.0,
    *,
    write: Write | None = None,
    positions: Position = None,
    axis: int | str | None = None,
) -> Iterator[None]:
    """Steer the model's own calls, `generate` included, for as long as the block lasts.

    It steers the thread that opens it, and threads that start inside it. Other threads can use the
    same model, plainly or in blocks of their own. Blocks nest, and the inner one writes last.

    Args:
        model: the one that the manifold was fitted on, in any form that `fit` takes.
        manifold: one manifold, or a list of several to write at once. Those that share a site
            are written together, so that none undoes another.
        to: a value or a coordinate, or a list with one for each row of the batch. For several
            manifolds, a list with one such entry for each.
        strength: multiplies the change that is made. 1 is the place asked for, and 0 is no change.
        write: as in `steer`. By default "subspace", or "shift" when writing at every token.
            A manifold of texts takes none: it adds its offsets to every token.
        positions: the tokens to write at: an index among a prompt's real tokens, a word such as
            "[[May]]", "generated" for the prompt's last token and every later one, "all", or a
            list. By default those that the manifold was fitted at.
        axis: on a surface, the one axis to move.

    Returns:
        A context manager. A block in which the site never runs ends in an error.

    Example:
        >>> with ms.steering(model, months, to="February"):
        ...     model.generate(**batch, max_new_tokens=8)
        >>> with ms.steering(model, [months, days], to=["May", "Friday"]):
        ...     model.generate(**batch, max_new_tokens=8)
    """
    if isinstance(manifold, list | tuple):
        if not isinstance(to, list | tuple) or len(to) != len(manifold) or not manifold:
            raise ValueError(f"For {len(manifold)} manifolds, `to` is a list of as many targets.")
        manifolds, places = list(manifold), list(to)
    else:
        manifolds, places = [manifold], [to]
    adapter = wrap(model)
    bindings = [bind(adapter, each, positions) for each in manifolds]
    for binding in bindings:
        binding.verify_tokens()
    intervention = intervention_to(bindings, places, write, axis, strength)
    adapter = bindings[0].adapter
    with (
        scope.passed_to_new_threads(),
        opened(adapter.module, intervention) as block,
        adapter.intervene(intervention),
    ):
        yield
    if not block.was_used and not any(edit.was_applied for edit in intervention.edits):
        raise RuntimeError(
            f"Layer {manifolds[0].layer} of {adapter.name} never ran inside the block, so nothing "
            "was steered. A block steers its own thread, and those that start inside it."
        )


@dataclass(frozen=True)
class _Request:
    """One manifold's wish at one site."""

    binding: Binding
    part: Part
    targets: Tensor  # [row, axis]
    axis: int | None


@cpu_by_default
def intervention_to(
    bindings: Sequence[Binding],
    places: Sequence[Place],
    write: Write | None = None,
    axis: int | str | None = None,
    strength: float = 1.0,
) -> Intervention:
    """The edits that take each manifold to its place, or to one place for each row of a batch."""
    by_site: dict[Site, list[_Request]] = defaultdict(list)
    strength = limits.finite("strength", strength)
    offsets = Intervention()
    for binding, place in zip(bindings, places, strict=True):
        if binding.manifold.dial:
            offsets += _offsets_at(binding, place, write, axis, strength)
            continue
        index = binding.manifold.space.axis(axis)
        targets = binding.manifold.targets(place, index)
        for part in binding.parts:
            by_site[part.site].append(_Request(binding, part, targets, index))

    writes = []
    for site, requests in by_site.items():
        chosen = [chosen_write(write, request.binding.parts) for request in requests]
        if len(requests) > 1 and set(chosen) == {"subspace"} and axis is None:
            parts = [request.part for request in requests]
            edit = joint_edit(parts, [request.targets for request in requests])
            writes.append((site, _within_answer(edit, requests[0])))
            continue
        for request, own_write in zip(requests, chosen, strict=True):
            edit = edit_to(request.part, request.targets, own_write, request.axis)
            writes.append((site, _within_answer(edit, request)))
    if strength != 1:
        writes = [(site, _scaled(edit, strength)) for site, edit in writes]
    return offsets + Intervention(writes)


def _offsets_at(
    binding: Binding, place: Place, write: Write | None, axis: int | str | None, strength: float
) -> Intervention:
    """The edits of a manifold of texts."""
    if write is not None or axis is not None:
        raise ValueError("A manifold of texts adds its offsets, so it takes no write or axis.")
    manifold = binding.manifold
    offsets = manifold.offset_spline(manifold.within_bins(manifold.targets(place)))
    return adding(binding.parts, strength * offsets)


def _scaled(edit: Edit, strength: float) -> Edit:
    shares = torch.ones(1, dtype=torch.float64) if edit.strength is None else edit.strength
    return replace(edit, strength=strength * shares)


def _within_answer(edit: Edit, request: _Request) -> Edit:
    """Leave a token alone in the rows whose answer has ended before it. Others may be longer."""
    token = request.part.site.answer_token
    if not token:
        return edit
    manifold, adapter = request.binding.manifold, request.binding.adapter
    answers = manifold.task.first_answers(manifold.space.nearest(request.targets))
    is_inside = [token <= adapter.answer_length(answer) for answer in answers]
    return replace(edit, strength=torch.tensor(is_inside, dtype=torch.float64))
