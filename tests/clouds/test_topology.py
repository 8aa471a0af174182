import math

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from manifold_steer.clouds.topology import discover
from manifold_steer.concepts import Concept
from manifold_steer.signals import SHAPES, shape

CIRCLES = {"circle": 1, "cylinder": 1, "torus": 2}


def agreement(found, truth, circle):
    """1 if the coordinates differ only in origin and direction (and scale, off a circle)."""
    if circle:
        return max(abs(np.exp(1j * (found - s * math.tau * truth)).mean()) for s in (1, -1))
    return abs(np.corrcoef(found, truth)[0, 1])


def ring(angles):
    return np.c_[np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize("kind", SHAPES)
def test_finds_the_shape_and_its_coordinates(kind):
    points, truth = shape(kind, seed=1000)
    found = discover(points)
    assert found.topology == kind
    assert found.coordinates.shape == truth.shape
    if kind == "components":
        classes = np.unique(truth, return_inverse=True)[1].ravel()
        assert adjusted_rand_score(classes, found.coordinates[:, 0].astype(int)) == 1
    elif kind != "none":
        for axis, u in enumerate(found.coordinates.T):
            circle = axis < CIRCLES.get(kind, 0)
            assert max(agreement(u, t, circle) for t in truth.T) > 0.9
            assert max(agreement(u[::-1], t, circle) for t in truth.T) < 0.3
        examples = zip(points, found.coordinates.squeeze().tolist(), strict=True)
        concept = Concept(examples, domain=found.domain, period=found.period)
        assert concept.domain.kinds.count("circle") == CIRCLES.get(kind, 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SHAPES)
def test_is_right_on_95_percent(kind):
    found = [discover(shape(kind, seed=seed)[0]).topology for seed in range(2000, 2040)]
    assert found.count(kind) >= 38


def test_follows_a_circle_that_coils_three_times():
    turns = np.arange(128) / 128
    found = discover(np.c_[ring(3 * math.tau * turns), 0.3 * ring(math.tau * turns)])
    assert found.topology == "circle"
    assert agreement(found.coordinates[:, 0], turns, circle=True) > 0.99


def test_a_nearly_closed_arc_is_open():
    assert discover(ring(np.linspace(0, 0.85 * math.tau, 100))).topology == "curve"


def test_strays_are_not_pieces_and_points_beyond_the_sample_get_coordinates():
    rng = np.random.default_rng(0)
    turns = rng.random(2000)
    points = ring(math.tau * turns) + rng.normal(0, 0.01, (2000, 2))
    found = discover(np.r_[points, [[0, 0], [3, 3], [-4, 1]]])
    assert found.topology == "circle"
    assert agreement(found.coordinates[:2000, 0], turns, circle=True) > 0.99


@pytest.mark.parametrize("name", ["sphere", "eight", "star", "collapsed"])
def test_other_shapes_are_not_forced_into_a_name(name):
    rng = np.random.default_rng(0)
    t, normal = rng.uniform(0, math.tau, 300), rng.normal(size=(400, 3))
    points = {
        "sphere": normal / np.linalg.norm(normal, axis=1, keepdims=True),
        "eight": np.c_[np.sin(t), np.sin(2 * t) / 2],
        "star": t[:, None] * ring(rng.integers(0, 3, 300) * math.tau / 3),
        "collapsed": 1 + 1e-7 * ring(t),
    }[name]
    found = discover(points)
    assert (found.topology, found.domain) == ("none", None)


@pytest.mark.parametrize(
    ("points", "message"),
    [(np.eye(5), "24 distinct points"), (np.full((30, 2), np.nan), "not finite")],
)
def test_bad_input(points, message):
    with pytest.raises(ValueError, match=message):
        discover(points)
