"""Several manifolds written at one site, so that none undoes another.

A manifold's subspace holds all that varied among its examples, which may well include another
concept. Written one after the other, the second would reset the first.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.part import Part
from manifold_steer.running.edits import Edit, Project

_SHAPE_VARIANCE = 0.99  # of a manifold's own; the rest of its directions are mostly noise
_OVERLAP = 0.05  # directions that differ by less cannot be set apart without a huge move


def joint_edit(parts: Sequence[Part], coordinates: Sequence[Tensor]) -> Edit:
    """The shortest move after which each manifold reads its own target `[input, axis]`."""
    bases, targets = [], []
    for part, place in zip(parts, coordinates, strict=True):
        basis = part.subspace.basis @ _shape_directions(part)
        bases.append(basis)
        targets.append(part.subspace.lift(part.spline(place)) @ basis)
    rows = max(len(target) for target in targets)
    if any(len(target) not in (1, rows) for target in targets):
        raise ValueError("The manifolds' lists of targets differ in length.")
    points = torch.cat([target.expand(rows, -1) for target in targets], dim=1)
    basis = torch.cat(bases, dim=1)
    return Project(
        points[:, None],
        mean=torch.zeros_like(basis[:, 0]),
        basis=basis,
        directions=torch.linalg.pinv(basis, rtol=_OVERLAP).T,
    )


def _shape_directions(part: Part) -> Tensor:
    """The directions `[rank, direction]` along which the manifold itself runs."""
    shape = Subspace.fit(part.spline.controls, part.subspace.rank)
    variance_before = shape.variances.cumsum(0) - shape.variances
    return shape.basis[:, variance_before < _SHAPE_VARIANCE * shape.variances.sum()]
