"""The shortest move that gives the commanded output, under the Jacobian averaged over the inputs.

The output is read along its manifold's principal directions: for a phase, a sine and a cosine. The
angle itself would not do, since its gradient turns with the input and averages to nothing.
"""

import torch
from torch import Tensor

from manifold_steer.evaluation.baselines.pushes import pushed
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.paths import Path, Route, Trip
from manifold_steer.running.edits import Add
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.runner import Piece

_MAX_RANK = 32  # the most directions of the output to follow
_VARIANCE = 0.99  # the share of its variance that is enough


class Jacobian(Path):
    name = "jacobian"
    meaning = "the shortest move that would give the commanded output, if the model were linear"
    is_drawn = False

    @torch.enable_grad()
    def route(self, trip: Trip) -> Route:
        behavior, part, inputs = trip.manifold.behavior, trip.parts[0], len(trip.runner.items)
        outputs = Subspace.fit(behavior(trip.manifold.space.coordinates), _MAX_RANK)
        rank = int((outputs.variances.cumsum(0) < _VARIANCE * outputs.variances.sum()).sum()) + 1
        natural = torch.empty(inputs, rank, dtype=torch.float64)

        def own_component(piece: Piece) -> Tensor:
            """Copy n of each input gives row n of the Jacobian, so read its nth component."""
            components = outputs.project(piece.outputs["behavior"])[..., :rank]
            natural[piece.rows] = components[:, 0].detach()
            return (components * torch.eye(rank)[piece.waypoints]).sum()

        width = len(part.subspace.mean)
        nudges = torch.zeros(1, rank, width, dtype=torch.float64, requires_grad=True)
        total = trip.runner.total_loss(Intervention([(part.site, Add(nudges))]), own_component)
        jacobian = torch.autograd.grad(total, nudges)[0][0] / inputs
        asked = outputs.project(behavior(trip.coordinates))[..., :rank]
        return pushed(trip, directions=torch.linalg.pinv(jacobian), own=natural, asked=asked)
