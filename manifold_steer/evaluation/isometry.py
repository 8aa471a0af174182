"""Whether distances among activations match distances among outputs, beside two nulls.

Splines through random points also correlate at about 0.99, since both arc lengths mostly count
steps. So the figure means nothing alone, and the nulls cannot be turned off.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.evaluation.order import Order, order
from manifold_steer.geometry import paths
from manifold_steer.geometry.scaling import classical_scaling
from manifold_steer.geometry.spline import Spline
from manifold_steer.manifolds.manifold import Manifold

SEGMENTS = 150
_NULLS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Isometry:
    """`table` has a row each for the fitted, shuffled and random centroids. Its columns are r of:

    - arc: arc lengths on the two manifolds, the paper's isometry.
    - linear: activation chords with behavior arcs, the paper's baseline.
    - chord: chords with chords, which does tell a real shape from none.
    """

    table: pd.DataFrame
    order: Order
    anchors: list[Any]  # the values
    distances: dict[str, Tensor]  # [anchor, anchor]

    def mds(self, dimensions: int = 3) -> dict[str, Tensor]:
        """Each distance matrix drawn by classical scaling, `[anchor, dimension]`."""
        return {
            name: torch.from_numpy(classical_scaling(distances.numpy(), dimensions))
            for name, distances in self.distances.items()
        }

    def plot(self) -> Any:
        """A plotly figure of the MDS drawings."""
        from manifold_steer.report.figures import scalings

        return scalings(self)

    def __repr__(self) -> str:
        return (
            f"{self.table.round(3)}\nThe order against shuffled ones: p = {self.order.p_value:.3f}"
        )


def isometry(
    manifold: Manifold, *, anchors: int = 50, interior: int = 0, seed: int = 0
) -> Isometry:
    """Correlate distances on the activation and behavior manifolds.

    Args:
        anchors: the most values to use, spread evenly.
        interior: as in the paper, add this many points inside each path between two anchors, and
            leave out pairs of points that lie on one such path.
    """
    space, generator = manifold.space, torch.Generator().manual_seed(seed)
    count = min(limits.count("anchors", anchors, 3), len(space.values))
    chosen = torch.linspace(0, len(space.values) - 1, count).round().long()
    nodes = space.coordinates[chosen]
    i, j = torch.triu_indices(count, count, 1)
    a, b = nodes[i], nodes[j]
    if limits.count("interior", interior, 0):
        ways = paths.straight(space.domain, a, b, interior + 2)
        way, at = (torch.randint(n, (2, 2000), generator=generator) for n in ways.shape[:2])
        ends = torch.stack([i, j], 1)[way]  # an end lies on every path that it ends
        node = torch.where(at == 0, ends[..., 0], torch.where(at == interior + 1, ends[..., 1], -1))
        shared = (way[0] == way[1]) | (node.flip(0)[..., None] == ends).any(-1).any(0)
        a, b = ways[way, at][:, ~shared | (node >= 0).all(0) & (node[0] != node[1])]

    def measured(surface: Callable[[Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
        """Arcs and chords, `[2, pair]`."""
        parts = []
        for u in paths.straight(space.domain, a, b, SEGMENTS + 1).split(64):
            points = surface(u)
            parts.append(
                torch.stack(
                    [paths.travelled(points)[:, -1], (points[:, -1] - points[:, 0]).norm(dim=-1)]
                )
            )
        return torch.cat(parts, dim=1)

    outputs = measured(manifold.behavior.embedded, a, b)

    def correlations(spline: Spline, pairs: Tensor | slice) -> Tensor:
        r = torch.corrcoef(torch.cat([measured(spline, a[pairs], b[pairs]), outputs[:, pairs]]))
        return r[[0, 1, 1], [2, 2, 3]]

    points = manifold.spline(space.coordinates)
    through = Spline(space.domain, space.coordinates, points, manifold.spline.scale).through
    nulls = {
        "shuffled": lambda: points[torch.randperm(len(points), generator=generator)],
        "random": lambda: torch.randn(points.shape, generator=generator, dtype=points.dtype),
    }
    rows = {"fitted": correlations(manifold.spline, slice(None))}
    for name, draw in nulls.items():
        tries = [
            correlations(through(draw()), torch.randperm(len(a), generator=generator)[:200])
            for _ in range(_NULLS)
        ]
        rows[name] = torch.stack(tries).mean(0)

    lengths = [
        *measured(manifold.spline, nodes[i], nodes[j]),
        measured(manifold.behavior.embedded, nodes[i], nodes[j])[0],
    ]
    matrices = [nodes.new_zeros(count, count).index_put((i, j), x) for x in lengths]
    names = ("activation arcs", "activation chords", "behavior arcs")
    return Isometry(
        pd.DataFrame(
            [r.tolist() for r in rows.values()],
            pd.Index(rows, name="centroids"),
            ["arc", "linear", "chord"],
        ),
        order(manifold, seed),
        [space.values[k] for k in chosen],
        {name: x + x.T for name, x in zip(names, matrices, strict=True)},
    )
