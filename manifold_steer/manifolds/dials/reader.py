"""The model's own reading of a text's level, by which a fit checks its samples without a judge."""

from dataclasses import dataclass

import torch
from torch import Tensor

# Text that a model writes is on other subjects than the concept's, and only a strongly penalised
# regression carries over to it. This is the penalty for each standardised feature.
_PENALTY = 2.0


@dataclass(frozen=True)
class Reader:
    """Ridge regression from a text's mean activations to its place.

    Attributes:
        mean: `[width]`, of the activations.
        weights: `[width, column]`.
        real: `[knot, column]`, the mean reading of each value's real texts, each of them read by
            the regression on all of the others.
    """

    mean: Tensor
    weights: Tensor
    real: Tensor

    @classmethod
    def fit(cls, activations: Tensor, knots: Tensor, places: Tensor) -> "Reader":
        """From activations `[text, width]`, each text's knot, and places `[knot, column]`."""
        mean, spread = activations.mean(dim=0), activations.std(dim=0).clamp_min(1e-12)
        features = (activations - mean) / spread
        targets = places[knots] - places[knots].mean(dim=0)
        gram = (features @ features.T).double()
        inverse = torch.linalg.inv(gram + _PENALTY * len(mean) * torch.eye(len(gram)))
        dual = inverse @ targets
        left_out = targets - dual / inverse.diagonal()[:, None]

        counts = knots.bincount(minlength=len(places)).clamp_min(1)
        real = torch.zeros_like(places).index_add(0, knots, left_out) / counts[:, None]
        return cls(mean, (features.T @ dual.float()) / spread[:, None], real)

    def __call__(self, activations: Tensor) -> Tensor:
        """Readings `[text, column]` of activations `[text, width]`."""
        return ((activations - self.mean) @ self.weights).double()
