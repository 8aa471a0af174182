"""How a waypoint enters an activation."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from manifold_steer.geometry.subspace import Subspace

WRITES = ("subspace", "full", "shift")


@dataclass(frozen=True, eq=False)
class Edit:
    """Waypoints to write into each input, kept at low rank until a batch needs them.

    For an activation h and a waypoint x, "subspace" gives h + VVᵀ(x − h), "full" gives x, and
    "shift" gives h + x − anchor.
    """

    write: str
    subspace: Subspace
    points: Tensor  # [1 or input, k, rank]
    anchors: Tensor | None = None  # [1 or input, rank]: each input's own place, for "shift"

    def __post_init__(self) -> None:
        if self.write not in WRITES:
            raise ValueError(f"Unknown write {self.write!r}: choose {', '.join(WRITES)}.")

    def __len__(self) -> int:
        return self.points.shape[1]

    def part(self, inputs: Tensor | list[int] | slice, waypoints: Tensor | slice) -> "Edit":
        def own(x: Tensor) -> Tensor:
            return x if len(x) == 1 else x[inputs]

        anchors = None if self.anchors is None else own(self.anchors)
        return replace(self, points=own(self.points[:, waypoints]), anchors=anchors)

    def __call__(self, activations: Tensor) -> Tensor:
        """`[input, width]` to `[input, k, width]`, in the activations' dtype, on their device."""
        if activations.shape[-1] != len(self.subspace.mean):
            raise ValueError(
                f"The manifold has width {len(self.subspace.mean)}, and the site has width "
                f"{activations.shape[-1]}. A manifold over all tokens belongs to one input length."
            )
        h = activations.to(torch.promote_types(activations.dtype, torch.float32))
        mean, basis, points = (
            x.to(h.dtype).to(h.device)
            for x in (self.subspace.mean, self.subspace.basis, self.points)
        )
        if self.write == "full":
            rest = mean.expand_as(h)
        else:
            own = (
                (h - mean) @ basis
                if self.anchors is None
                else self.anchors.to(h.dtype).to(h.device)
            )
            rest = h - own @ basis.T
        return (rest[:, None] + points @ basis.T).to(activations.dtype)
