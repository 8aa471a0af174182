"""A move as long as the manifold's, in random directions outside its subspace."""

import torch

from manifold_steer.evaluation.baselines.pushes import redirected
from manifold_steer.manifolds.paths import Path, Route, Trip


class OffManifold(Path):
    name = "off-manifold"
    meaning = "a move as long as the manifold's, in random directions outside its subspace"
    is_drawn = False

    def route(self, trip: Trip) -> Route:
        basis = trip.parts[0].subspace.basis
        width, rank = basis.shape
        if 2 * rank > width:
            raise ValueError('The "off-manifold" path needs a rank of at most half the width.')
        generator = torch.Generator().manual_seed(trip.seed)
        noise = torch.randn(width, rank, generator=generator).double()
        outside = noise - basis @ (basis.T @ noise)
        return redirected(trip, torch.linalg.qr(outside).Q)
