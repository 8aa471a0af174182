"""The "transport" write: an activation moves along the manifold, and its offset turns with it."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.transport import Transport
from manifold_steer.manifolds.part import Part
from manifold_steer.running.edits import Edit


@dataclass(frozen=True, eq=False)
class Carry(Edit):
    """Gives h + (x − s) + (T − I)(h − s), for a waypoint x and the input's own place s.

    T is the linear map that carries the manifold along itself, by the step from s to what the
    waypoint asks for. So each of `points` is a point and then its coordinates, side by side.
    """

    mean: Tensor  # [width]
    basis: Tensor  # [width, rank]
    spline: Spline
    transport: Transport
    own: Tensor | None = None  # [input, axis]; None finds each token's own place as the model runs
    axis: int | None = None  # if given, each token keeps its own place on the other axes

    per_input = (*Edit.per_input, "own")

    @classmethod
    def of(
        cls,
        part: Part,
        points: Tensor,
        coordinates: Tensor,
        *,
        own: Tensor | None = None,
        axis: int | None = None,
    ) -> "Carry":
        """The edit to points `[input, waypoint, rank]`, which ask for those coordinates."""
        coordinates = coordinates.to(points).expand(*points.shape[:2], -1)
        return cls(
            torch.cat([points, coordinates], dim=-1),
            mean=part.subspace.mean,
            basis=part.subspace.basis,
            spline=part.spline,
            transport=Transport.along(part.spline),
            own=own,
            axis=axis,
        )

    @property
    def width(self) -> int:
        return len(self.basis)

    def apply(self, activations: Tensor) -> Tensor:
        rank = self.basis.shape[1]
        points, asked = self.token_points[..., :rank], self.token_points[..., rank:]
        components = (activations - self.mean) @ self.basis
        if self.own is None:
            own = self.spline.locate(components)
        else:
            own = rearrange(self.own, "input coordinate -> input 1 1 coordinate")
        anchors = self.spline.extended(own)

        steps = asked - own
        if self.axis is not None:
            axes = torch.arange(steps.shape[-1], device=steps.device)
            steps = torch.where(axes == self.axis, steps, 0)
            points = self.spline.extended(own + steps)
        moves = points - anchors + self.transport.turn(components - anchors, steps)
        return activations + moves @ self.basis.T
