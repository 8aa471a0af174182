"""Using a manifold on series that are shorter than those it was fitted on."""

from dataclasses import replace
from typing import Protocol, cast

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.binding import Binding
from manifold_steer.running.adapter import Adapter
from manifold_steer.running.capturing import capture, encode


class Patched(Protocol):
    """A forecaster's adapter, whose tokens are patches of the series."""

    token_width: int
    leading_tokens: int  # those that come before the first patch
    length: int | None  # of the series that its manifold was fitted on
    context: int  # the most samples that it reads
    levels: Tensor  # of its quantiles

    def at_length(self, length: int) -> Adapter:
        """This model, set up for series of another length."""


def shortened(binding: Binding, example: Tensor) -> Binding:
    """The manifold without its oldest tokens, which a series as short as this one does not have.

    Patches are counted back from a series' end, so those that remain hold the same samples.
    """
    model = cast(Patched, binding.adapter)
    if model.length is None or len(example) == model.length:
        return binding
    adapter, manifold = model.at_length(len(example)), binding.manifold
    sites = [part.site for part in binding.parts]
    activations, _ = capture(adapter, encode(adapter, [example], sites), sites)

    subspaces, controls, centroids = [], [], []
    for part, found in zip(binding.parts, activations, strict=True):
        old = part.subspace
        columns = rearrange(
            torch.arange(len(old.mean)), "(token width) -> token width", width=model.token_width
        )
        missing = len(columns) - found.shape[1] // model.token_width
        first = model.leading_tokens
        kept = torch.cat([columns[:first], columns[first + missing :]]).flatten()
        # What remains of the basis is no longer orthonormal, so the spline moves to one that is.
        basis, conversion = torch.linalg.qr(old.basis[kept])
        subspaces.append(Subspace(old.mean[kept], basis, conversion.square() @ old.variances))
        controls.append(part.spline.controls @ conversion.T)
        centroids.append(manifold.centroids[:, part.columns][:, kept])
    cut = replace(
        manifold,
        subspaces=tuple(subspaces),
        spline=manifold.spline.through(torch.cat(controls, dim=1)),
        centroids=torch.cat(centroids, dim=1),
        provenance=None,
    )
    return replace(binding, adapter=adapter, manifold=cut, parts=cut.parts())
