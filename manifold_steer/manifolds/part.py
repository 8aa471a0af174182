"""A manifold at one of its sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace
from manifold_steer.running.site import Positions, Site


@dataclass(frozen=True, eq=False)
class Part:
    site: Site
    subspace: Subspace
    spline: Spline  # from coordinates into this subspace
    components: slice  # which of the whole manifold's components are this part's
    columns: slice  # and which columns of its activations


def split(sites: Sequence[Site], subspaces: Sequence[Subspace], spline: Spline) -> list[Part]:
    """Cut a spline through several subspaces into one for each."""
    parts, rank, width = [], 0, 0
    for site, subspace in zip(sites, subspaces, strict=True):
        components = slice(rank, rank + subspace.rank)
        columns = slice(width, width + len(subspace.mean))
        own = spline if len(sites) == 1 else spline.through(spline.controls[:, components])
        parts.append(Part(site, subspace, own, components, columns))
        rank, width = components.stop, columns.stop
    return parts


def moved_to(parts: Sequence[Part], positions: Positions) -> list[Part]:
    """The parts at other tokens of the prompt. Those among the answer's tokens stay there."""
    fitted = list(dict.fromkeys(x.site.positions for x in parts if not x.site.answer_token))
    if len(fitted) == 1:
        new = {fitted[0]: positions}
    elif len(fitted) == len(positions):
        new = {old: (position,) for old, position in zip(fitted, positions, strict=True)}
    else:
        raise ValueError(
            f"This manifold was fitted at {len(fitted)} tokens, so it needs that many positions, "
            f"and not {list(positions)}."
        )
    return [
        replace(x, site=Site(x.site.layer, new.get(x.site.positions, x.site.positions)))
        for x in parts
    ]
