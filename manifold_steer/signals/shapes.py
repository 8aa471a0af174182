"""Seeded point clouds of known topology, on which to try `discover` and `score`.

Each layout takes places `[point, 2]` in the unit square, and a flag that picks one of its two
variants. It gives points in a few dimensions, and their true coordinates.
"""

import math
from typing import Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[np.float64]
Shape = Literal["line", "curve", "circle", "sheet", "cylinder", "torus", "components", "none"]


def shape(
    kind: Shape, *, seed: int = 0, count: int | None = None, noise: float | None = None
) -> tuple[Array, Array]:
    """Make a noisy cloud of points whose shape is known.

    Args:
        kind: One of `SHAPES`. "components" is separate clusters, and "none" is a solid blob.
        seed: Picks the proportions, a rotation into 16 to 64 dimensions, a scale over six orders
            of magnitude, and a density that varies 2 to 4 times along each axis.
        count: The number of points. By default the seed picks from 500 to 1,000.
        noise: The noise's root mean square, as a share of the cloud's radius. By default the seed
            picks from 0.02 to 0.1.

    Returns:
        The points `[point, width]`, and their true coordinates `[point, axis]` from 0 to 1.

    Example:
        >>> points, coordinates = shape("torus", count=600)
        >>> coordinates.shape
        (600, 2)
    """
    if kind not in SHAPES:
        raise ValueError(f"Unknown shape {kind!r}. Choose from: {', '.join(SHAPES)}.")
    generator = np.random.default_rng([seed, SHAPES.index(kind)])
    places = _uneven_places(count or int(generator.integers(500, 1001)), generator)
    is_variant = generator.random() < 0.5
    points, coordinates = _LAYOUTS[kind](places, is_variant, generator)

    width = generator.integers(16, 65)
    rotation, _ = np.linalg.qr(generator.normal(size=(width, points.shape[1])))
    points = points @ rotation.T
    if noise is None:
        noise = generator.uniform(0.02, 0.1)
    points += generator.normal(0, noise * math.sqrt(points.var(axis=0).mean()), points.shape)
    shift = generator.normal(size=width)
    scale = 10 ** generator.uniform(-3, 3)
    return (points + shift) * scale, coordinates


def _uneven_places(count: int, generator: Generator) -> Array:
    """Places `[point, 2]` in the unit square, denser in some parts than in others."""
    even = generator.random((count, 2))
    ripple = np.sin(math.tau * (even + generator.random(2))) / math.tau
    # A strength s makes the densest part (1 + s) / (1 - s) times as dense as the sparsest.
    strength = generator.uniform(1 / 3, 3 / 5, 2)
    uneven = even + strength * ripple
    return (uneven - uneven.min(axis=0)) % 1


def _line(places: Array, is_variant: bool, generator: Generator) -> tuple[Array, Array]:
    return places[:, :1], places[:, :1]


def _curve(places: Array, is_helix: bool, generator: Generator) -> tuple[Array, Array]:
    """An arc or a helix."""
    total_turns = generator.uniform(1, 2) if is_helix else generator.uniform(0.3, 0.8)
    turns = places[:, 0] * total_turns
    height = 2 * turns if is_helix else np.zeros_like(turns)
    return np.column_stack([_ring(turns), height]), places[:, :1]


def _circle(places: Array, is_twisted: bool, generator: Generator) -> tuple[Array, Array]:
    """An ellipse, flat or twisted."""
    turns = places[:, 0]
    ellipse = _ring(turns) * [1, generator.uniform(0.5, 1)]
    twist_size = generator.uniform(0, 0.5)
    twist = _ring(2 * turns) * (twist_size if is_twisted else 0)
    return np.column_stack([ellipse, twist]), places[:, :1]


def _sheet(places: Array, is_rolled: bool, generator: Generator) -> tuple[Array, Array]:
    """A rectangle, rolled or all but flat."""
    total_turns = generator.uniform(0.3, 0.7) if is_rolled else 1e-3
    arc_of_unit_length = _ring(places[:, 0] * total_turns) / (math.tau * total_turns)
    across = places[:, 1] * generator.uniform(0.4, 1)
    return np.column_stack([arc_of_unit_length, across]), places


def _cylinder(places: Array, is_variant: bool, generator: Generator) -> tuple[Array, Array]:
    height = places[:, 1] * generator.uniform(2, 6)
    return np.column_stack([_ring(places[:, 0]), height]), places


def _torus(places: Array, is_doughnut: bool, generator: Generator) -> tuple[Array, Array]:
    """A doughnut, or the flat product of two circles."""
    ring = _ring(places[:, 0])
    tube = _ring(places[:, 1]) * generator.uniform(0.7, 1)
    if is_doughnut:
        distance_from_axis, height = 2 + tube[:, :1], tube[:, 1]
        return np.column_stack([ring * distance_from_axis, height]), places
    return np.column_stack([ring, tube]), places


def _components(places: Array, is_variant: bool, generator: Generator) -> tuple[Array, Array]:
    """Two to six clusters, each on an axis of its own."""
    width = 6
    cluster_count = generator.integers(2, width + 1)
    cluster = (places[:, 0] * cluster_count).astype(int)
    scatter = generator.normal(size=(len(places), width))
    spreads = generator.uniform(0.03, 0.08, (cluster_count, width))
    centres = np.diag(generator.uniform(1, 2, width))
    return centres[cluster] + scatter * spreads[cluster], cluster[:, None] / cluster_count


def _solid(places: Array, is_box: bool, generator: Generator) -> tuple[Array, Array]:
    """A box or a Gaussian of 3 to 16 dimensions, which has no coordinates."""
    width = generator.integers(3, 17)
    size = (len(places), width)
    points = generator.uniform(-1, 1, size) if is_box else generator.normal(size=size)
    return points * generator.uniform(0.6, 1, width), places[:, :0]


def _ring(turns: Array) -> Array:
    return np.column_stack([np.cos(math.tau * turns), np.sin(math.tau * turns)])


_LAYOUTS = {
    "line": _line,
    "curve": _curve,
    "circle": _circle,
    "sheet": _sheet,
    "cylinder": _cylinder,
    "torus": _torus,
    "components": _components,
    "none": _solid,
}
SHAPES = tuple(_LAYOUTS)
