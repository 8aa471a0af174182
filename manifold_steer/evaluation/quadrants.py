"""A factor's probe beside its geometry: either can be good without the other."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

HIGH = 0.5
"""The least R² of a high probe."""
ORGANISED = 0.9
"""The least organisation of an organised cloud."""

_MEASURES = ("spearman_latent_vs_linear", "spearman_latent_vs_geodesic", "trustworthiness")


class Quadrant(NamedTuple):
    """Which of the four cases a factor is in.

    Attributes:
        probe: Whether a linear probe can read the factor.
        geometry: Whether the cloud is laid out along the factor.
    """

    probe: Literal["high", "low"]
    geometry: Literal["organised", "collapsed"]

    def __str__(self) -> str:
        return f"probe {self.probe}, geometry {self.geometry}"


def quadrant(
    probe: float, scores: Mapping[str, Any], *, high: float = HIGH, organised: float = ORGANISED
) -> Quadrant:
    """Say whether a factor is readable, and whether its cloud is organised along it.

    Args:
        probe: The R² of a probe for the factor.
        scores: What `ms.score` gave for the factor's cloud.
        high: The least R² that counts as high.
        organised: The cloud is organised if either Spearman score or trustworthiness reaches this.

    Returns:
        The two verdicts, as a named tuple.

    Example:
        >>> points, along = ms.signals.shape("line")
        >>> print(quadrant(0.2, ms.score(points, along)))
        probe low, geometry organised
    """
    best = organisation(scores)
    is_organised = best is not None and best >= organised
    return Quadrant(
        probe="high" if probe >= high else "low",
        geometry="organised" if is_organised else "collapsed",
    )


def organisation(scores: Mapping[str, Any]) -> float | None:
    """A cloud's best score, whether in straight lines, along its graph or among neighbours.

    It is None for a cloud that has collapsed to a point.
    """
    measured = [scores[name] for name in _MEASURES if scores[name] is not None]
    return max(measured, default=None)
