"""Edits: what becomes of an activation at each waypoint.

An edit is a function of the activation as the model computes it. So the same edit serves a plain
hook, a replay and the user's own `generate`, and an edit at a later layer sees what an earlier one
did. Waypoints are kept at low rank until a batch needs them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.geometry.precision import moved, without_autocast

Index = Tensor | Sequence[int] | slice


@dataclass(frozen=True, eq=False)
class Edit(ABC):
    """A subclass adds the tensors that it needs as fields, and defines `apply` and `width`."""

    points: Tensor
    """The waypoints, `[input, waypoint, rank]`. Either of the first two sizes may be 1."""

    strength: Tensor | None = field(default=None, kw_only=True)
    """`[input]`, or one for all: the share of the change that is made. None is all of it."""

    per_input: ClassVar[tuple[str, ...]] = ("points", "strength")
    """The fields whose first axis is the input."""

    @property
    @abstractmethod
    def width(self) -> int:
        """Of the activations that it takes."""

    @abstractmethod
    def apply(self, activations: Tensor) -> Tensor:
        """The new activations `[input, waypoint, token, width]`.

        They come in float32 or better, and every field is on their device and in their dtype.
        """

    @property
    def waypoints(self) -> int:
        return self.points.shape[1]

    @property
    def token_points(self) -> Tensor:
        """`[input, waypoint, 1, rank]`: with an axis for the tokens, which all go to one place."""
        return self.points.unsqueeze(2)

    def __call__(self, activations: Tensor) -> Tensor:
        """Edit activations `[input, waypoint, token, width]`, keeping their dtype and device."""
        self.check_inputs(len(activations))
        if activations.shape[-1] != self.width:
            raise ValueError(
                f"The manifold has width {self.width}, and the site has width "
                f"{activations.shape[-1]}. A manifold over all tokens belongs to one input length."
            )
        old = activations.to(torch.promote_types(activations.dtype, torch.float32))
        ready = self._ready_for(old)
        with without_autocast(old):
            new = ready.apply(old)
            if ready.strength is not None:
                new = old + rearrange(ready.strength, "input -> input 1 1 1") * (new - old)
        new = new.to(activations.dtype)
        return new if new.shape == activations.shape else new.expand_as(activations)

    def check_inputs(self, count: int) -> None:
        """Refuse a batch that does not have one input for each target."""
        if len(self.points) not in (1, count):
            raise ValueError(f"There are {count} inputs, but {len(self.points)} targets.")

    def part(self, inputs: Index, waypoints: Index) -> Self:
        """The edit of some of the inputs, at some of the waypoints."""
        edit = replace(self, points=self.points[:, waypoints]) if self.waypoints > 1 else self
        values = {name: getattr(edit, name) for name in self.per_input}
        selected = {name: x[inputs] for name, x in values.items() if x is not None and len(x) > 1}
        return replace(edit, **selected)

    def pick(self, inputs: Sequence[int], waypoints: Sequence[int]) -> Self:
        """The edit that takes each of these inputs to one waypoint: the one listed beside it."""
        edit = self.part(list(inputs), slice(None))
        if self.waypoints == 1:
            return edit
        points = edit.points.expand(len(inputs), -1, -1)[range(len(inputs)), list(waypoints)]
        return replace(edit, points=points[:, None])

    @property
    def was_applied(self) -> bool:
        return bool(self._copies)

    @cached_property
    def _copies(self) -> dict[Any, Self]:
        return {}

    def _ready_for(self, activations: Tensor) -> Self:
        """A copy on their device and in their dtype. It is made once, and not for each token."""
        device, dtype = activations.device, activations.dtype
        # A tensor that was made in inference mode cannot take part in a later backward pass.
        key = (device, dtype, torch.is_inference_mode_enabled())
        if key not in self._copies:
            values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
            copies = {
                name: moved(x, device, dtype) if isinstance(x, Tensor) else x.to(device, dtype)
                for name, x in values.items()
                if hasattr(x, "to")
            }
            self._copies[key] = replace(self, **copies)
        return self._copies[key]


@dataclass(frozen=True, eq=False)
class Project(Edit):
    """Set the activation's components along a basis to the waypoint's, and keep the rest."""

    mean: Tensor  # [width]
    basis: Tensor  # [width, rank]: reads the components
    directions: Tensor  # [width, rank]: changes each by 1. For an orthonormal basis, the same.

    @property
    def width(self) -> int:
        return len(self.basis)

    def apply(self, activations: Tensor) -> Tensor:
        components = (activations - self.mean) @ self.basis
        return activations + (self.token_points - components) @ self.directions.T


@dataclass(frozen=True, eq=False)
class Replace(Edit):
    """Put the waypoint in the whole activation's place."""

    mean: Tensor  # [width]
    directions: Tensor  # [width, rank]

    @property
    def width(self) -> int:
        return len(self.directions)

    def apply(self, activations: Tensor) -> Tensor:
        return self.mean + self.token_points @ self.directions.T


@dataclass(frozen=True, eq=False)
class Add(Edit):
    """Add the step from an anchor to the waypoint, whatever the activation is."""

    directions: Tensor | None = None  # [width, rank]; None if the waypoints have the full width
    anchors: Tensor | None = None  # [input, rank], or one for all; None is the origin

    per_input = (*Edit.per_input, "anchors")

    @property
    def width(self) -> int:
        return self.points.shape[-1] if self.directions is None else len(self.directions)

    def apply(self, activations: Tensor) -> Tensor:
        steps = self.token_points
        if self.anchors is not None:
            steps = steps - rearrange(self.anchors, "input rank -> input 1 1 rank")
        return activations + (steps if self.directions is None else steps @ self.directions.T)


def edit_tokens(activations: Tensor, edit: Edit, chosen: Tensor) -> Tensor:
    """Edit the chosen tokens of activations `[input, waypoint, token, width]`.

    `chosen` is `[input, waypoint, token]`, where either of the first two sizes may be 1. It is on
    the CPU, so that a step of a generation, which chooses all or none, moves nothing to or from
    the device.
    """
    if chosen.all():
        return edit(activations)
    columns = chosen.any(dim=1).any(dim=0).nonzero()[:, 0]
    if not len(columns):
        return activations
    chosen = chosen[:, :, columns, None].to(activations.device)
    columns = columns.to(activations.device)
    old = activations.index_select(2, columns)
    return activations.index_copy(2, columns, torch.where(chosen, edit(old), old))
