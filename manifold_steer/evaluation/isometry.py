"""Whether distances among activations match distances among outputs, beside two nulls.

Splines through random points also correlate at about 0.99, since both arc lengths mostly count
steps. So the figure means nothing alone, and the nulls cannot be turned off.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from manifold_steer import limits
from manifold_steer.concepts.values import Value
from manifold_steer.devices import cpu_by_default
from manifold_steer.evaluation.layout import Layout
from manifold_steer.evaluation.order import Order, against_shuffles
from manifold_steer.geometry import paths
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.scaling import classical_scaling
from manifold_steer.geometry.spline import Spline
from manifold_steer.manifolds.manifold import Manifold
from manifold_steer.results import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

SEGMENTS = 150
"""An arc is measured as this many straight pieces, as in the paper."""

_ANCHORS = 50
_INTERIOR_PAIRS = 2000
_NULL_DRAWS = 10
_PAIRS_A_NULL = 200

# Each point of a surface costs time in proportion to its knots, so a large one gets fewer pairs.
_LARGE_SURFACE = 256
_ANCHORS_IF_LARGE = 25
_PAIRS_A_NULL_IF_LARGE = 40

_NUMBERS_AT_ONCE = 2**18
"""Arcs are measured in batches whose temporaries fit in the CPU's cache."""


@cpu_by_default
@dataclass(frozen=True, eq=False, repr=False)
class Isometry(Result):
    """What `ms.isometry` found.

    Attributes:
        table: Pearson's r, with a row each for the fitted, shuffled and random centroids.
            The column `arc` compares arc lengths on the two manifolds: the paper's isometry.
            `linear` compares activation chords with behavior arcs: the paper's baseline.
            `chord` compares chords with chords, which does tell a real shape from none.
        order: Whether the values' declared order is in the activations.
        anchors: The values between which distances were measured.
        distances: Matrices `[anchor, anchor]` of "activation arcs", "activation chords" and
            "behavior arcs".
    """

    table: pd.DataFrame
    order: Order
    anchors: list[Value]
    distances: dict[str, Tensor]

    def mds(self, dimensions: int = 3) -> dict[str, Tensor]:
        """Lay the anchors out in a flat space, by classical multidimensional scaling.

        Args:
            dimensions: Those of the flat space.

        Returns:
            Points `[anchor, dimension]` for each matrix of `distances`.

        Example:
            >>> ms.isometry(manifold).mds(2)["behavior arcs"]
        """
        return {
            name: torch.from_numpy(classical_scaling(distances.numpy(), dimensions))
            for name, distances in self.distances.items()
        }

    def plot(self) -> "Figure":
        """Draw the three layouts that `mds` gives.

        Returns:
            A plotly figure.

        Example:
            >>> ms.isometry(manifold).plot().show()
        """
        from manifold_steer.report.figures import scalings

        return scalings(self)

    def to_frame(self) -> pd.DataFrame:
        """List the correlations.

        Returns:
            A row for each kind of `centroids` and of `distance`, with Pearson's `r`.

        Example:
            >>> ms.isometry(manifold).to_frame().query("distance == 'chord'")
        """
        table = self.table.rename_axis("centroids").reset_index()
        return table.melt("centroids", var_name="distance", value_name="r")

    def _summary(self) -> list[str | pd.DataFrame]:
        headline = "Pearson's r between distances among activations and among outputs"
        order = f"The order against shuffled ones: p = {self.order.p_value:.3f}"
        return [headline, self.table, order]

    def __repr__(self) -> str:
        table = self.table.round(3)
        return f"{table}\nThe order against shuffled ones: p = {self.order.p_value:.3f}"


@cpu_by_default
def isometry(
    manifold: Manifold, *, anchors: int | None = None, interior: int = 0, seed: int = 0
) -> Isometry:
    """Correlate distances on the activation manifold with those on the behavior manifold.

    It runs no model. Read the fitted row against the two nulls: splines through the same centroids
    in a shuffled order, and through random points.

    Args:
        manifold: From `ms.fit` or `ms.load`.
        anchors: The most values to measure between, spread evenly. By default 50, or 25 on a
            surface of more than 256 nodes.
        interior: As in the paper, add this many points inside each path between two anchors, and
            leave out pairs of points that lie on one such path.
        seed: Fixes the nulls and the sampled pairs.

    Returns:
        The correlations as `.table`, with the distances behind them. It can be plotted.

    Example:
        >>> manifold = ms.fit("gpt2", ms.concepts.months(), layer=9)
        >>> ms.isometry(manifold).table.loc["fitted", "chord"]
    """
    space, spline = manifold.space, manifold.spline
    is_large = space.domain.ndim > 1 and len(spline.knots) > _LARGE_SURFACE
    if anchors is None:
        anchors = _ANCHORS_IF_LARGE if is_large else _ANCHORS
    anchor_count = min(limits.count("anchors", anchors, 3), len(space.values))
    interior = limits.count("interior", interior, 0)
    generator = torch.Generator().manual_seed(seed)

    chosen = torch.linspace(0, len(space.values) - 1, anchor_count, device="cpu").round().long()
    anchor_places = space.coordinates[chosen]
    anchor_pairs = torch.triu_indices(anchor_count, anchor_count, offset=1, device="cpu").T
    ends = anchor_places[anchor_pairs]
    activations, outputs = _on_both_manifolds(manifold, ends)
    distances = {
        "activation arcs": _square(activations.arcs, anchor_pairs, anchor_count),
        "activation chords": _square(activations.chords, anchor_pairs, anchor_count),
        "behavior arcs": _square(outputs.arcs, anchor_pairs, anchor_count),
    }

    if interior:
        ends = _interior_ends(space.domain, anchor_places, anchor_pairs, interior, generator)
        activations, outputs = _on_both_manifolds(manifold, ends)
    pairs_a_null = _PAIRS_A_NULL_IF_LARGE if is_large else _PAIRS_A_NULL
    rows = {"fitted": _correlations(activations, outputs)}
    rows |= _null_correlations(manifold, ends, outputs, pairs_a_null, generator)
    table = pd.DataFrame(
        [row.tolist() for row in rows.values()],
        index=pd.Index(rows, name="centroids"),
        columns=["arc", "linear", "chord"],
    )
    return Isometry(
        table=table,
        order=against_shuffles(Layout.of(manifold), seed),
        anchors=[space.values[index] for index in chosen.tolist()],
        distances=distances,
    )


class _Lengths(NamedTuple):
    """The distances `[pair]` between pairs of places: along a manifold, and straight across."""

    arcs: Tensor
    chords: Tensor


def _on_both_manifolds(manifold: Manifold, ends: Tensor) -> tuple[_Lengths, _Lengths]:
    behavior = manifold.behavior
    return (
        _measure(manifold.spline, manifold.spline.extended, ends),
        _measure(behavior.spline, behavior.embedded, ends),
    )


def _measure(spline: Spline, surface: Callable[[Tensor], Tensor], ends: Tensor) -> _Lengths:
    """The lengths between `[pair, 2, axis]` on a surface, which is the spline or an image of it."""
    numbers_a_path = (SEGMENTS + 1) * max(spline.controls.shape)
    routes = paths.straight(spline.domain, ends[:, 0], ends[:, 1], SEGMENTS + 1)
    arcs, chords = [], []
    for batch in routes.split(max(1, _NUMBERS_AT_ONCE // numbers_a_path)):
        points = surface(batch)
        arcs.append(points.diff(dim=1).norm(dim=-1).sum(1))
        chords.append((points[:, -1] - points[:, 0]).norm(dim=-1))
    return _Lengths(torch.cat(arcs), torch.cat(chords))


def _correlations(activations: _Lengths, outputs: _Lengths) -> Tensor:
    """One row of the table."""
    compared = [
        (activations.arcs, outputs.arcs),
        (activations.chords, outputs.arcs),
        (activations.chords, outputs.chords),
    ]
    return torch.stack([torch.corrcoef(torch.stack(both))[0, 1] for both in compared])


def _null_correlations(
    manifold: Manifold, ends: Tensor, outputs: _Lengths, pair_count: int, generator: torch.Generator
) -> dict[str, Tensor]:
    """The table's rows for the two nulls. Each is a mean over draws, on samples of the pairs."""
    space = manifold.space
    centroids = manifold.spline(space.coordinates)
    fitted = Spline(space.domain, space.coordinates, centroids, manifold.spline.scale)

    def permutation(count: int) -> Tensor:
        return torch.randperm(count, generator=generator, device="cpu")

    def shuffled_centroids() -> Tensor:
        return centroids[permutation(len(centroids))]

    def random_centroids() -> Tensor:
        return torch.empty_like(centroids).normal_(generator=generator)

    rows = {}
    for name, draw_centroids in [("shuffled", shuffled_centroids), ("random", random_centroids)]:
        draws = []
        for _ in range(_NULL_DRAWS):
            null = fitted.through(draw_centroids())
            sample = permutation(len(ends))[:pair_count]
            sampled_outputs = _Lengths(outputs.arcs[sample], outputs.chords[sample])
            null_lengths = _measure(null, null.extended, ends[sample])
            draws.append(_correlations(null_lengths, sampled_outputs))
        rows[name] = torch.stack(draws).mean(0)
    return rows


def _interior_ends(
    domain: Domain, anchors: Tensor, anchor_pairs: Tensor, interior: int, generator: torch.Generator
) -> Tensor:
    """Random pairs of points `[pair, 2, axis]` on the paths between anchors.

    Two points of one path are left out, since their two arcs would agree whatever the shape. Two
    different anchors are kept.
    """
    starts, ends = anchors[anchor_pairs].unbind(1)
    routes = paths.straight(domain, starts, ends, interior + 2)
    shape = (2, _INTERIOR_PAIRS)
    route = torch.randint(len(routes), shape, generator=generator, device="cpu")
    waypoint = torch.randint(interior + 2, shape, generator=generator, device="cpu")

    # A point at an end of its route is an anchor, which lies on every route that it ends.
    route_ends = anchor_pairs[route]  # [2, pair, 2]
    anchor = torch.full_like(route, -1)
    anchor = torch.where(waypoint == 0, route_ends[..., 0], anchor)
    anchor = torch.where(waypoint == interior + 1, route_ends[..., 1], anchor)
    ends_the_others_route = (anchor.flip(0)[..., None] == route_ends).any(-1).any(0)
    on_one_route = (route[0] == route[1]) | ends_the_others_route
    two_anchors = (anchor >= 0).all(0) & (anchor[0] != anchor[1])

    kept = two_anchors | ~on_one_route
    return routes[route, waypoint].transpose(0, 1)[kept]


def _square(lengths: Tensor, pairs: Tensor, count: int) -> Tensor:
    """The symmetric matrix `[anchor, anchor]` that holds each pair's length."""
    upper = lengths.new_zeros(count, count)
    upper[pairs[:, 0], pairs[:, 1]] = lengths
    return upper + upper.T
