"""Where along a route the outputs may be smooth, so that most waypoints need not be run."""

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.geometry.paths import fractions
from manifold_steer.geometry.spline import Spline
from manifold_steer.running.interpolation import Stretch, is_cubic
from manifold_steer.running.intervention import Intervention


def stretches(spline: Spline, places: Tensor, intervention: Intervention) -> list[Stretch]:
    """For waypoints that follow each other pair by pair, at places `[pair, waypoint, axis]`.

    A path that goes from knot to knot has a stretch between each two, which all pairs share. Any
    other has one for each pair.
    """
    if intervention.waypoints == 1:
        return []
    pairs, waypoints = places.shape[:2]
    indices = torch.arange(pairs * waypoints).view(pairs, waypoints)
    by_pair = [Stretch(own, fractions(waypoints)) for own in indices]
    if spline.domain.ndim > 1 or all(is_cubic(intervention, stretch) for stretch in by_pair):
        return by_pair
    between_knots = _between_knots(spline, places)
    follows_knots = all(is_cubic(intervention, stretch) for stretch in between_knots)
    return between_knots if follows_knots else by_pair


def _between_knots(spline: Spline, places: Tensor) -> list[Stretch]:
    flat = rearrange(places, "pair waypoint 1 -> (pair waypoint) 1")
    times = (spline.low + spline.domain.wrap(flat - spline.low))[:, 0]
    pieces = torch.bucketize(times, spline.knots[:, 0].sort().values, right=True)
    members = [(pieces == piece).nonzero()[:, 0] for piece in pieces.unique()]
    return [Stretch(own, times[own]) for own in members]
