"""From places on a dial to offsets, and from offsets to edits."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.manifolds.part import Part
from manifold_steer.manifolds.paths import Path, Trip, find_path
from manifold_steer.running.edits import Add
from manifold_steer.running.intervention import Intervention
from manifold_steer.running.stepwise import AddByStep

_NEED_OUTPUTS = ("geodesic", "pullback")


def adding(parts: Sequence[Part], offsets: Tensor) -> Intervention:
    """The edits that add offsets `[row, width]`, which have the parts' layers side by side."""
    return Intervention([(part.site, Add(offsets[:, None, part.columns])) for part in parts])


def adding_by_step(parts: Sequence[Part], steps: Tensor, basis: Tensor) -> Intervention:
    """As `adding`, for offsets that are `steps @ basis.T`, with `steps` as `[row, step, rank]`."""
    return Intervention(
        [(part.site, AddByStep(steps[:, :1], steps, basis[part.columns])) for part in parts]
    )


def along(
    manifold: Manifold, path: str | Path, start: Tensor, end: Tensor, waypoints: int
) -> tuple[Tensor, Tensor]:
    """A path's offsets between coordinates `[pair, axis]`, in the form `adding_by_step` takes."""
    chosen = find_path(path)
    if chosen.name in _NEED_OUTPUTS:
        raise ValueError(
            f"The {chosen.name} path follows a model's next answer, which a concept of texts does "
            'not have. Choose "manifold", "linear" or "polyline".'
        )
    # A path reads its points from a manifold's spline. This one's points are the offsets.
    basis, components = torch.linalg.qr(manifold.offset_spline.controls.T)
    of_offsets = replace(manifold, spline=manifold.spline.through(components.T))
    trip = Trip(
        manifold=of_offsets,
        parts=(),
        runner=None,  # type: ignore[arg-type]
        start=manifold.within_bins(start),
        end=manifold.within_bins(end),
        waypoints=waypoints,
        write="shift",
    )
    return chosen.route(trip).points, basis


def on_chord(manifold: Manifold, start: Tensor, end: Tensor, targets: Tensor) -> Tensor:
    """Offsets `[row, width]` on the straight line between two places, at each target's share.

    All three are coordinates `[row, axis]`. On a circle, the way is the one by the target.
    """
    domain, spline = manifold.space.domain, manifold.offset_spline
    travelled = domain.difference(start, targets).norm(dim=-1, keepdim=True)
    remaining = domain.difference(targets, end).norm(dim=-1, keepdim=True)
    return torch.lerp(spline(start), spline(end), travelled / (travelled + remaining))


def straightened(manifold: Manifold, targets: Tensor) -> Tensor:
    """Offsets `[row, width]` for coordinates `[row, axis]`, if the manifold had no bend.

    On a line that is the chord between its ends. On a circle it is a chord between values on
    either side of the target, about half a turn apart. On a surface it is the nearest plane.
    """
    spline = manifold.offset_spline
    targets = manifold.within_bins(targets)
    spline.check_range(targets)
    if manifold.space.domain.ndim > 1:
        with_intercept = torch.nn.functional.pad(spline.knots, (0, 1), value=1.0)
        plane = torch.linalg.lstsq(with_intercept, spline.controls).solution
        return torch.nn.functional.pad(targets, (0, 1), value=1.0) @ plane
    if not spline.closed[0]:
        return on_chord(manifold, spline.low[None], spline.high[None], targets)
    knots = spline.knots[spline.knots[:, 0].argsort()]
    nearest = manifold.space.domain.distance(targets[:, None], knots).argmin(dim=1)
    steps = max(2, len(knots) // 2)
    first = nearest - steps // 2
    return on_chord(manifold, knots[first], knots[(first + steps) % len(knots)], targets)
