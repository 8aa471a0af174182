"""How a waypoint enters an activation. Each write is a function that makes one site's edit.

For an activation h, a waypoint x and the subspace V:

- "subspace" gives h + VVᵀ(x − h), which keeps what lies outside the subspace.
- "full" gives x.
- "shift" gives h + x − s, where s is the input's own place on the manifold.
- "transport" is "shift", and also turns the offset h − s as the manifold turns; see `carry.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from manifold_steer.geometry.spline import Spline
from manifold_steer.manifolds.carry import Carry
from manifold_steer.manifolds.part import Part
from manifold_steer.running.edits import Add, Edit, Project, Replace
from manifold_steer.running.intervention import Intervention

Write = Literal["subspace", "full", "shift", "transport"]


@dataclass(frozen=True)
class Destination:
    """Where the inputs are to go. A first axis of size 1 serves all of the inputs."""

    points: Tensor  # [input, waypoint, rank]
    coordinates: Tensor  # [input, waypoint, axis]: what each waypoint asks for
    own: Tensor | None = None  # [input, axis]: the inputs' own places, if those are known


@dataclass(frozen=True, eq=False)
class Located(Edit):
    """The base of edits that find each token's own place as the model runs."""

    mean: Tensor  # [width]
    basis: Tensor  # [width, rank]
    spline: Spline

    @property
    def width(self) -> int:
        return len(self.basis)

    def components(self, activations: Tensor) -> Tensor:
        return (activations - self.mean) @ self.basis

    def own_places(self, activations: Tensor) -> Tensor:
        """Coordinates `[..., axis]`."""
        return self.spline.locate(self.components(activations.detach()))


class Slide(Located):
    """The "shift" write, from wherever each token lies."""

    def apply(self, activations: Tensor) -> Tensor:
        anchors = self.spline.extended(self.own_places(activations)).to(activations)
        return activations + (self.token_points - anchors) @ self.basis.T


@dataclass(frozen=True, eq=False)
class AlongAxis(Located):
    """A write to each token's own place, but for one axis. Its `points` are coordinates."""

    axis: int
    write: Write

    def apply(self, activations: Tensor) -> Tensor:
        own = self.own_places(activations)
        coordinates = own.clone()
        coordinates[..., self.axis] = self.token_points[..., self.axis]
        points = self.spline.extended(coordinates).to(activations)
        if self.write == "full":
            return self.mean + points @ self.basis.T
        if self.write == "subspace":
            return activations + (points - self.components(activations)) @ self.basis.T
        return activations + (points - self.spline.extended(own).to(activations)) @ self.basis.T


def _subspace(part: Part, to: Destination) -> Edit:
    basis = part.subspace.basis
    return Project(to.points, part.subspace.mean, basis, directions=basis)


def _full(part: Part, to: Destination) -> Edit:
    return Replace(to.points, part.subspace.mean, part.subspace.basis)


def _shift(part: Part, to: Destination) -> Edit:
    if to.own is None:
        return Slide(to.points, part.subspace.mean, part.subspace.basis, part.spline)
    return Add(to.points, part.subspace.basis, anchors=part.spline(to.own))


def _transport(part: Part, to: Destination) -> Edit:
    return Carry.of(part, to.points, to.coordinates, own=to.own)


WRITES: dict[str, Callable[[Part, Destination], Edit]] = {
    "subspace": _subspace,
    "full": _full,
    "shift": _shift,
    "transport": _transport,
}

PINNING = ("subspace", "full")
"""The writes that take every activation to the same point, wherever it lay."""


def chosen_write(write: Write | None, parts: Sequence[Part]) -> Write:
    """The user's write, checked, or else the one that suits these sites."""
    is_span = any(part.site.is_span for part in parts)
    if write is None:
        return "shift" if is_span else "subspace"
    if write not in WRITES:
        raise ValueError(f"Unknown write {write!r}: choose {', '.join(WRITES)}.")
    if is_span and write in PINNING:
        raise ValueError(
            'A write at "generated" or "all" needs write="shift": pinning every token to one '
            "point makes text loop."
        )
    return write


def intervention(parts: Sequence[Part], write: Write, to: Destination) -> Intervention:
    """The edits that take every site of a manifold to a destination."""
    writes = []
    for part in parts:
        # A later site has been moved already by the earlier writes, and the tokens of a pooled
        # one each lie elsewhere. So only as the model runs can their own places be known.
        site = part.site
        is_untouched = site.layer == parts[0].site.layer and not site.answer_token
        own = to.own if is_untouched and not site.is_pooled else None
        destination = replace(to, points=to.points[..., part.components], own=own)
        writes.append((site, WRITES[write](part, destination)))
    return Intervention(writes)


def edit_to(part: Part, coordinates: Tensor, write: Write, axis: int | None) -> Edit:
    """One site's edit to coordinates `[input, axis]`. With an axis, only that one is moved."""
    coordinates = coordinates[:, None]
    if axis is None:
        return WRITES[write](part, Destination(part.spline(coordinates), coordinates))
    inside = torch.where(torch.arange(coordinates.shape[-1]) == axis, coordinates, part.spline.low)
    points = part.spline(inside)  # refuses a target out of range, before any model runs
    if write == "transport":
        return Carry.of(part, points, coordinates, axis=axis)
    return AlongAxis(coordinates, part.subspace.mean, part.subspace.basis, part.spline, axis, write)
