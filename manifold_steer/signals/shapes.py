"""Seeded point clouds of known topology, on which to try `discover` and `score`."""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

SHAPES = ("line", "curve", "circle", "sheet", "cylinder", "torus", "components", "none")


def shape(
    kind: str, *, seed: int = 0, count: int | None = None, noise: float | None = None
) -> tuple[Array, Array]:
    """Points `[point, width]` and their true coordinates `[point, axis]`, each axis from 0 to 1.

    The seed picks the proportions, a rotation into 16 to 64 dimensions, a scale over six orders
    of magnitude, and a density that varies 2 to 4 times along each axis. Unless given, it also
    picks the count (500 to 1,000) and the noise's RMS (2% to 10% of the cloud's RMS radius).
    """
    if kind not in SHAPES:
        raise ValueError(f"Unknown shape {kind!r}. Choose from: {', '.join(SHAPES)}.")
    rng = np.random.default_rng([seed, SHAPES.index(kind)])
    even = rng.random((count or rng.integers(500, 1001), 2))
    ripple = np.sin(math.tau * (even + rng.random(2))) / math.tau
    u = even + rng.uniform(1 / 3, 3 / 5, 2) * ripple
    x, coordinates = _lay_out(kind, (u - u.min(0)) % 1, rng)

    width = rng.integers(16, 65)
    x = x @ np.linalg.qr(rng.normal(size=(width, x.shape[1])))[0].T
    noise = rng.uniform(0.02, 0.1) if noise is None else noise
    x += rng.normal(0, noise * math.sqrt(x.var(0).mean()), x.shape)
    return (x + rng.normal(size=width)) * 10 ** rng.uniform(-3, 3), coordinates


def _lay_out(kind: str, u: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    a, b = u.T
    other = rng.random() < 0.5
    match kind:
        case "line":
            return u[:, :1], u[:, :1]
        case "curve":  # a helix or an arc
            turns = rng.uniform(1, 2) if other else rng.uniform(0.3, 0.8)
            return np.c_[_ring(a * turns), a * turns * 2 * other], u[:, :1]
        case "circle":  # an ellipse, flat or twisted
            ellipse = _ring(a) * [1, rng.uniform(0.5, 1)]
            return np.c_[ellipse, _ring(2 * a) * rng.uniform(0, 0.5) * other], u[:, :1]
        case "sheet":  # a rectangle, flat or rolled
            turns = rng.uniform(0.3, 0.7) if other else 1e-3
            return np.c_[_ring(a * turns) / (math.tau * turns), b * rng.uniform(0.4, 1)], u
        case "cylinder":
            return np.c_[_ring(a), b * rng.uniform(2, 6)], u
        case "torus":  # a doughnut, or the flat product of two circles
            tube = _ring(b) * rng.uniform(0.7, 1)
            return np.c_[_ring(a) * (2 + tube[:, :1]), tube[:, 1]] if other else np.c_[
                _ring(a), tube
            ], u
        case "components":
            classes = rng.integers(2, 7)
            labels = (a * classes).astype(int)
            blobs = rng.normal(size=(len(u), 6)) * rng.uniform(0.03, 0.08, (classes, 6))[labels]
            return np.diag(rng.uniform(1, 2, 6))[labels] + blobs, labels[:, None] / classes
    size = (len(u), rng.integers(3, 17))  # a solid box or a Gaussian
    solid = rng.uniform(-1, 1, size) if other else rng.normal(size=size)
    return solid * rng.uniform(0.6, 1, size[1]), u[:, :0]


def _ring(turns: Array) -> Array:
    return np.c_[np.cos(math.tau * turns), np.sin(math.tau * turns)]
