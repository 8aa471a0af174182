"""A factor's probe beside its geometry: either can be good without the other."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

HIGH, ORGANISED = 0.5, 0.9
"""The least R² of a high probe, and the least order of an organised cloud."""


class Quadrant(NamedTuple):
    probe: Literal["high", "low"]
    geometry: Literal["organised", "collapsed"]

    def __str__(self) -> str:
        return f"probe {self.probe}, geometry {self.geometry}"


def order(scores: Mapping[str, Any]) -> float | None:
    """How well a cloud keeps order at best: in straight lines, along the graph, or locally."""
    keys = ("spearman_latent_vs_linear", "spearman_latent_vs_geodesic", "trustworthiness")
    return max((scores[key] for key in keys if scores[key] is not None), default=None)


def quadrant(
    probe: float, scores: Mapping[str, Any], *, high: float = HIGH, organised: float = ORGANISED
) -> Quadrant:
    """Place a factor by its probe's R² and by the `order` in the `score` of its sweep."""
    ordered = (best := order(scores)) is not None and best >= organised
    return Quadrant("high" if probe >= high else "low", "organised" if ordered else "collapsed")
