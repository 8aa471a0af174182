"""Whether an activation has a place on a manifold. Every point has a nearest one, however far."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from manifold_steer.geometry.subspace import Subspace
from manifold_steer.manifolds.manifold import Manifold

_FAR = 1.25
"""In units of the fitted examples' spread. They lie within about 1, and unseen ones near it."""

_FAR_IF_CURLED = 1.5
"""A curled manifold has sharper tests than distance, so it can admit texts less like its own."""

_CURLED = 0.5
"""A manifold curls round its centre if it stays this share of its radius away from it."""


class Places(NamedTuple):
    coordinates: Tensor  # [point, axis], of the nearest place
    distances: Tensor  # [point], in units of the fitted examples' spread
    has_place: Tensor  # [point]


def place(manifold: Manifold, activations: Tensor, pooled_tokens: float = 1) -> Places:
    """Locate activations `[point, width]` of single tokens, and say which truly have a place.

    `pooled_tokens` is the number of tokens that each fitted example was a mean over.
    """
    subspace, spline = manifold.subspace, manifold.spline
    points = subspace.project(activations)
    coordinates = _nearest(manifold, points)
    nearest = spline(coordinates)
    spread = subspace.variances.sum().sqrt()
    distances = (activations - subspace.lift(nearest)).norm(dim=-1) / spread
    # Single tokens scatter up to √n times as widely as means of n of them do.
    slack = math.sqrt(pooled_tokens)

    centre = spline.controls.mean(dim=0, keepdim=True)
    radius = (spline.controls - centre).norm(dim=-1).mean()
    clearance = (spline(_nearest(manifold, centre)) - centre).norm()
    if clearance < _CURLED * radius:  # on a straight line, the centre is a place like any other
        return Places(coordinates, distances, distances <= _FAR * slack)

    # A token that says nothing of the concept lies at the centre of a ring, where the slightest
    # noise would give it any place at all. Where a ring is small beside that noise, the token
    # lies outside it instead, in the very directions that tell the values apart.
    misses = points - nearest
    is_off_centre = misses.norm(dim=-1) < (points - centre).norm(dim=-1)
    value_directions = Subspace.fit(spline.controls, subspace.rank).basis
    is_close = (misses @ value_directions).norm(dim=-1) <= radius * slack
    has_place = is_off_centre & is_close & (distances <= _FAR_IF_CURLED * slack)
    return Places(coordinates, distances, has_place)


def _nearest(manifold: Manifold, points: Tensor) -> Tensor:
    """Coordinates `[point, axis]` for components `[point, rank]`. Categories have none between."""
    spline = manifold.spline
    if manifold.space.categorical:
        return spline.knots[torch.cdist(points, spline.controls).argmin(dim=1)]
    return spline.locate(points)


def at_one_token(manifold: Manifold) -> Manifold:
    """All of a manifold's layers, at only the last token of the prompt that it was fitted at."""
    positions = [site.positions for site in manifold.sites if not site.answer_token][-1]
    parts = [part for part in manifold.parts() if part.site.positions == positions]
    if len(parts) == len(manifold.sites):
        return manifold
    return replace(
        manifold,
        sites=tuple(part.site for part in parts),
        subspaces=tuple(part.subspace for part in parts),
        spline=manifold.spline.through(torch.cat([part.spline.controls for part in parts], dim=1)),
        centroids=torch.cat([manifold.centroids[:, part.columns] for part in parts], dim=1),
    )
