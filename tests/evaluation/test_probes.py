import math

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score, roc_auc_score

from manifold_steer.clouds.scores import score
from manifold_steer.evaluation.probes import (
    PENALTIES,
    Probe,
    auroc,
    probe_components,
    probe_parameters,
    r2,
)
from manifold_steer.evaluation.quadrants import quadrant
from manifold_steer.geometry.domain import Domain

CIRCLE = Domain.of("circle", math.tau)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("rows", "width"), [(200, 10), (40, 300)])
def test_agrees_with_scikit_learn_on_each_targets_own_rows(rng, rows, width):
    x = rng.normal(size=(rows, width)) / np.arange(1, width + 1) + 3
    y = x[:, :3] + rng.normal(size=(rows, 3)) * [0.1, 0.3, 1]
    y[::3, 1] = np.nan
    probe = Probe.fit(x, y)
    for t, known in enumerate(~np.isnan(y).T):
        unit = x[known].var(0).sum() * known.sum() / min(known.sum(), width)
        oracle = RidgeCV(alphas=np.array(PENALTIES) * unit).fit(x[known], y[known, t])
        np.testing.assert_allclose(probe.predict(x)[:, t], oracle.predict(x), atol=1e-5)
        expected = r2_score(y[known, t], oracle.predict(x[known]))
        assert probe.r2(x, y)[t] == pytest.approx(expected, abs=1e-5)


def test_auroc_agrees_with_scikit_learn_under_ties(rng):
    on = rng.random((200, 3)) < [0.2, 0.5, 0]
    guess = (on + rng.normal(size=on.shape)).round()
    expected = [*roc_auc_score(on[:, :2], guess[:, :2], average=None), math.nan]
    np.testing.assert_allclose(auroc(guess, on), expected)


def test_only_a_circular_probe_reads_a_ring(rng):
    angle = rng.uniform(0, math.tau, 4000)
    x = np.c_[np.cos(angle), np.sin(angle)] @ rng.normal(size=(2, 8))
    assert Probe.fit(x[:2000], angle[:2000], CIRCLE).r2(x[2000:], angle[2000:]) > 0.999
    # The first Fourier term of a sawtooth holds 6/π² of its variance.
    plain = Probe.fit(x[:2000], angle[:2000]).r2(x[2000:], angle[2000:])
    assert plain == pytest.approx(6 / math.pi**2, abs=0.04)
    assert r2(rng.permutation(angle), angle, CIRCLE) == pytest.approx(0, abs=0.08)


def test_a_direction_moves_one_target_by_one(rng):
    x = rng.normal(size=(100, 6))
    probe = Probe.fit(x, x @ rng.normal(size=(6, 2)))
    change = probe.predict(x + probe.direction[1]) - probe.predict(x)
    np.testing.assert_allclose(change, [[0, 1]] * 100, atol=1e-9)


@pytest.mark.parametrize(("size", "expected"), [(0, 0), (1e-7, 0), (1e-3, 1)])
def test_a_collapsed_cloud_is_not_read(size, expected):
    u = np.linspace(0, 1, 20)
    x = 1 + size * np.c_[u, u]
    assert Probe.fit(x, u).r2(x, u) == pytest.approx(expected, abs=1e-6)


def test_each_target_finds_its_layer(rng):
    y = rng.normal(size=(400, 2))
    layers = {name: rng.normal(size=(400, 5)) for name in ("embed", 0, 1)}
    layers["embed"][:, 0], layers[1][:, 0] = y.T
    for table, chance in (
        (probe_parameters(layers, y, ["a", "b"]), 0.1),
        (probe_components(layers, y > 0, ["a", "b"]), 0.65),
    ):
        best = table[table.chosen].set_index("target")
        assert best.layer[["a", "b"]].tolist() == ["embed", 1]
        assert best.score[["a", "b"]].min() > 0.97
        assert best.score["macro"] < 0.85
        assert table[table.layer == 0].score.max() < chance


def test_choosing_a_layer_does_not_flatter_its_score(rng):
    layers = {layer: rng.normal(size=(120, 4)) for layer in range(20)}
    table = probe_components(layers, rng.random((120, 40)) < 0.5)
    best = table[table.chosen]
    assert best.selection.mean() > 0.65
    assert best.score.mean() == pytest.approx(0.5, abs=0.05)


def test_quadrants(rng):
    u = np.linspace(0, 1, 50)
    curve, blob = score(np.c_[u, u**2], u), score(rng.normal(size=(50, 5)), u)
    assert quadrant(0.9, curve) == ("high", "organised")
    assert quadrant(0.0, curve) == ("low", "organised")
    assert quadrant(0.9, blob) == ("high", "collapsed")
    assert quadrant(0.0, score(np.ones((50, 2)), u)) == ("low", "collapsed")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Probe.fit(np.eye(4), [1, 2, math.nan, math.nan]), "needs 3"),
        (lambda: Probe.fit(np.eye(4), [1, 2, 3]), "3 rows"),
        (lambda: Probe.fit(np.eye(4), np.eye(4), CIRCLE), "4 targets"),
        (lambda: Probe.fit(np.eye(4), range(4)).predict(np.eye(3)), "width 4"),
        (lambda: probe_components({0: np.eye(8)}, range(8)), "0 and 1"),
        (lambda: probe_parameters({}, range(8)), "no layers"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
