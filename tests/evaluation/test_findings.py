"""Each finding's test, on numbers whose truth is known."""

import itertools
import math

import numpy as np
import pytest
import torch

from manifold_steer.evaluation import findings
from manifold_steer.evaluation.findings.curve_helps import bend
from manifold_steer.evaluation.layout import centred
from manifold_steer.evaluation.order import against_shuffles
from manifold_steer.geometry.domain import Domain


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def arc(count, turns=1.0):
    angles = torch.arange(count, dtype=torch.float64) * math.tau * turns / count
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def line(count):
    return torch.linspace(-1.5, 1.5, count, dtype=torch.float64)[:, None]


def declared(points, kind, stray=0.0, seed=0, **options):
    """Points, each moved by about `stray` in 16 dimensions, declared as a line or a circle."""
    count = len(points)
    points = torch.nn.functional.pad(points, (0, 16))
    points = points + stray * noise(*points.shape, seed=seed) / 4
    domain = Domain((float(count) if kind == "circle" else None,))
    return findings.Layout(points, torch.arange(count).double()[:, None], domain, **options)


def errors(name="error", inputs=8, pairs=10, **means):
    rows = {
        row: mean * (1 + 0.05 * noise(inputs, pairs, seed=seed))
        for seed, (row, mean) in enumerate(means.items())
    }
    return findings.Errors(name, rows, groups=range(inputs))


def test_the_p_value_is_that_of_all_permutations():
    layout = declared(line(6), "line", stray=4.0)
    distances = torch.cdist(layout.points, layout.points).numpy()
    gaps = abs(np.arange(6)[:, None] - np.arange(6))
    weights = centred(np.exp(-2 * gaps / (gaps.sum() / 30)))
    scores = [(weights * distances[np.ix_(p, p)]).sum() for p in itertools.permutations(range(6))]
    exact = np.mean(np.array(scores) <= scores[0] + 1e-12)
    assert 0.02 < exact < 0.98
    assert against_shuffles(layout).p_value == pytest.approx(exact, abs=0.03)


def test_shared_cue_words_make_an_order_that_thinning_removes():
    naive = careful = 0
    for seed in range(20):
        words = noise(16, 48, seed=seed)
        points = words + words.roll(1, dims=0)
        naive += findings.order(declared(points, "circle")).status == "holds"
        thinned = declared(points, "circle", sets=torch.arange(16) % 2)
        careful += findings.order(thinned).status == "holds"
    assert naive == 20 and careful <= 1


def test_a_real_order_survives_thinning():
    found = findings.order(declared(arc(16), "circle", 0.5, sets=torch.arange(16) % 2))
    assert found.status == "holds" and "8 values at a time" in found.sentence


@pytest.mark.parametrize("count", [4, 5])
def test_a_small_ring_has_too_few_orders_and_keeps_its_shape(count):
    ring = declared(arc(count), "circle")
    assert findings.order(ring).status == "untested"
    assert "too few values to test the order" in findings.order(ring).sentence
    assert findings.shape(ring).status == "holds"


def test_points_that_are_equally_far_apart_have_no_order_or_shape():
    simplex = declared(torch.eye(12, dtype=torch.float64), "circle")
    assert findings.order(simplex).status == findings.shape(simplex).status == "fails"


def test_an_order_that_the_context_teaches_is_called_so():
    found = findings.order(declared(arc(12), "circle", cues="context"))
    assert found.status == "holds" and "comes from the context" in found.sentence


def test_a_thousand_noisy_values_are_pooled():
    ring = declared(arc(1000), "circle", stray=4.0)
    assert len(ring.panels[0].points) == 64
    assert findings.order(ring).status == findings.shape(ring).status == "holds"


@pytest.mark.parametrize(
    ("points", "kind", "rival"),
    [
        (arc(12), "circle", None),
        (arc(12, 0.6), "line", None),
        (line(12), "circle", "worse than a line"),
        (line(12).roll(5, dims=0), "circle", "worse than a line"),
        (arc(12), "line", "worse than a circle"),
        (line(12).sign(), "line", "2 clusters"),
        (line(12).sign(), "circle", "2 clusters"),
        (torch.eye(3).double()[[0, 0, 1, 1, 1, 2, 2, 2, 2]], "line", "clusters"),
    ],
)
def test_the_shape_that_fits_better_is_named(points, kind, rival):
    found = findings.shape(declared(points, kind, stray=0.2))
    assert found.status == ("fails" if rival else "holds")
    assert (rival or "holds up") in found.sentence


@pytest.mark.parametrize("jitter", [0.0, 0.2])
def test_each_axis_of_a_sheet_must_count(jitter):
    places = torch.cartesian_prod(torch.arange(5.0), torch.arange(6.0)).double()
    places = places + jitter * noise(30, 2)

    def found(scales):
        points = torch.cat([places * torch.tensor(scales), 0.2 * noise(30, 8, seed=1)], dim=1)
        return findings.shape(findings.Layout(points, places, Domain((None, None))))

    assert found([1.0, 0.5]).status == "holds"
    assert "no order along axis 1" in found([1.0, 0.0]).sentence


def test_bend_is_that_of_an_arc_and_leaves_out_noise():
    assert bend(declared(arc(200, 1 / 12), "line")) == pytest.approx(
        (math.tau / 12) ** 2 / 60, rel=0.02
    )
    noisy = declared(line(40), "line", stray=0.25)
    known = declared(line(40), "line", stray=0.25, noise=0.25 * noise(40, 17, seed=1) / 4)
    assert bend(noisy) > 0.05 and bend(known) < 0.01


def test_steering_needs_a_large_gain_on_every_measure():
    good = errors(manifold=0.1, unsteered=1.0)
    slight = errors("position error", manifold=0.9, unsteered=1.0)
    assert findings.steers(good).status == "holds"
    assert findings.steers(slight).status == "fails"
    assert "position error" in findings.steers(good, slight).sentence


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ({"manifold": 0.1, "linear": 0.5}, "manifold beat the straight line ("),
        ({"manifold": 0.00342, "linear": 0.00354}, "straight: a vector does as well"),
        ({"manifold": 0.0001, "linear": 0.0002}, "straight: a vector does as well"),
        ({"manifold": 0.5, "linear": 0.1}, "straight line beat the manifold"),
    ],
)
def test_the_curve_needs_a_gain_worth_reporting(rows, words):
    found = findings.curve(errors(**rows, unsteered=1.0), declared(arc(12), "circle"))
    assert words in found.sentence
    assert (found.status == "holds") == words.startswith("manifold beat")


def test_a_win_is_no_curve_on_a_straight_shape_or_with_a_loss_elsewhere():
    win = errors(manifold=0.1, linear=0.5)
    assert "straight" in findings.curve(win, declared(line(12).exp(), "line")).sentence
    loss = errors("position error", manifold=0.5, linear=0.4)
    assert "but lost on" in findings.curve(win, declared(arc(12), "circle"), loss).sentence


@pytest.mark.parametrize(
    ("given", "why"),
    [
        (errors(manifold=0.1), "lack 'unsteered'"),
        (errors(inputs=1, manifold=0.1, unsteered=1.0), "too few inputs"),
        (errors(pairs=2, manifold=0.1, unsteered=1.0), "too few pairs"),
    ],
)
def test_a_finding_that_cannot_be_tested_says_why(given, why):
    found = findings.steers(given)
    assert found.status == "untested" and why in found.sentence and math.isnan(found.figure)


def test_the_task_needs_accuracy_and_some_probability_on_the_answers():
    assert findings.task(0.9, 0.2, 100, concept_mass=0.5).status == "holds"
    assert findings.task(0.3, 0.2, 10_000).status == "fails"
    assert findings.task(None, None, 100).status == "untested"
    stars = findings.task(0.6, 0.2, 100, concept_mass=0.03)
    assert stars.status == "fails" and "from_texts" in stars.sentence


@pytest.mark.parametrize("status", ["fails", "untested"])
@pytest.mark.parametrize("odd", range(6))
def test_the_claim_needs_the_first_five_findings(odd, status):
    names = ["task", "steers", "curve", "order", "shape", "unseen"]
    found = [
        findings.Finding(name, status if i == odd else "holds", 0.0, f"About {name}.")
        for i, name in enumerate(names)
    ]
    sentence = findings.verdict(found, "months")
    assert findings.claims_geometry(found) == ("follow the geometry" in sentence) == (odd == 5)
    assert odd == 5 or names[odd] in sentence
    assert sentence.count(".") == 1
