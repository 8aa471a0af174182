"""What else a write does: how far from the manifold it lands, and which other measures move."""

import torch
from torch import Tensor

from manifold_steer.evaluation.metrics import measures
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.running.adapter import Outputs
from manifold_steer.running.edits import Edit


def distance(manifold: Manifold, activations: Tensor) -> Tensor:
    """`[...]`: from `[..., width]` to the manifold, in units of the fitted examples' spread."""
    nearest = manifold.subspace.lift(manifold.spline(manifold.place(activations)))
    return (activations - nearest).norm(dim=-1) / manifold.subspace.variances.sum().sqrt()


def scores(
    manifold: Manifold, activations: Tensor, natural: Outputs, edit: Edit, outputs: Outputs
) -> dict[str, Tensor]:
    """`[input, pair]`, from outputs: natural `[input]`, steered `[input, pair, waypoint]`."""
    result = {
        f"{name}_change": (x - natural[name][:, None, None]).abs().double().mean(-1)
        for name, x in measures(outputs).items()
    }
    written = (edit.part([i], slice(None))(h[None])[0] for i, h in enumerate(activations))
    distances = torch.stack([distance(manifold, x) for x in written])
    return result | {"distance": distances.view(outputs["behavior"].shape[:3]).mean(-1)}
