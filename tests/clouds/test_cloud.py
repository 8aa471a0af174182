import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import kneighbors_graph

from manifold_steer.clouds import distances
from manifold_steer.clouds.correlation import ranks
from manifold_steer.clouds.scores import score


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ring(angles):
    return np.c_[np.cos(angles), np.sin(angles)]


def turn(n, shift=0.0):
    return (np.arange(n) + shift) * math.tau / n


@given(st.lists(st.integers(0, 5), min_size=1))
def test_ranks_average_ties(values):
    np.testing.assert_array_equal(ranks(np.array(values, float)), stats.rankdata(values))


def test_ranks_across_blocks(rng):
    values = rng.integers(0, 400_000, 500_000).astype(float)
    np.testing.assert_array_equal(ranks(values), stats.rankdata(values))


@pytest.mark.parametrize("n", [60, 400])
def test_agrees_with_scipy_and_scikit_learn(rng, n):
    u = rng.random(n)
    x = np.c_[ring(5 * u), u] @ rng.normal(size=(3, 20)) + rng.normal(0, 0.3, (n, 20))
    found = score(torch.tensor(x), u, rank=5, k=8)

    z = PCA(5, svd_solver="full").fit_transform(x)
    latent, linear = pdist(u[:, None]), pdist(z)
    paths = shortest_path(kneighbors_graph(z, 8, mode="distance").toarray(), directed=False)
    geodesic = paths[np.triu_indices(n, 1)]
    residual = np.linalg.lstsq(linear[:, None], latent)[1][0]
    near = [kneighbors_graph(points, 3) for points in (z, u[:, None])]
    for key, expected in {
        "spearman_latent_vs_linear": stats.spearmanr(latent, linear)[0],
        "pearson_latent_vs_linear": stats.pearsonr(latent, linear)[0],
        "spearman_latent_vs_geodesic": stats.spearmanr(latent, geodesic)[0],
        "pearson_latent_vs_geodesic": stats.pearsonr(latent, geodesic)[0],
        "stress_scaled": math.sqrt(residual / (latent @ latent)),
        "trustworthiness": trustworthiness(u[:, None], z),
        "continuity": trustworthiness(z, u[:, None]),
    }.items():
        assert found[key] == pytest.approx(expected, abs=1e-5), key
    assert found["knn_recall_at_3"] == pytest.approx(near[0].multiply(near[1]).sum() / (3 * n))


@pytest.mark.parametrize("n", [50, 150])
def test_order_along_a_hairpin_against_a_direct_count(n):
    u = np.linspace(-1, 1, n)
    x = np.c_[(u - 0.1) ** 2, 0.02 * u]
    d = squareform(pdist(x))
    step = np.median(np.diag(d, 1))
    a, b, c = np.array(list(itertools.combinations(range(n), 3))).T
    found = score(x, u)
    ordered = np.mean((d[a, c] >= d[a, b]) & (d[a, c] >= d[b, c]))
    assert found["monotone_order_score"] == pytest.approx(ordered, abs=1e-12 if n < 108 else 0.005)
    assert found["foldover_rate"] == pytest.approx(np.mean(d[np.triu_indices(n, 2)] < step))
    assert ordered < 0.7


def test_a_flawless_line_gets_full_marks_and_a_shuffled_one_does_not(rng):
    u = np.linspace(0, 1, 41)
    between = u[1:] - 0.01
    x = np.outer(u, [1, 2, 3])
    found = score(x, u, validation=(np.outer(between, [1, 2, 3]), between))
    ones = ["knn_recall_at_1", "knn_recall_at_3", "knn_recall_at_5", "trustworthiness"]
    ones += ["continuity", "monotone_order_score", "projection_r2", "pearson_latent_vs_geodesic"]
    assert [found[key] for key in ones] == pytest.approx([1] * len(ones))
    assert found["endpoint_separation"] == pytest.approx(40)
    assert found["circular_order_score"] is None

    control = score(x, rng.permutation(u), validation=(np.outer(between, [1, 2, 3]), between))
    assert all(control[key] < 0.7 for key in ones)


def test_a_ring_closes_and_an_arc_does_not():
    u, between = turn(64), turn(64, 0.5)
    found = score(ring(u), u, "circle", math.tau, validation=(ring(between), between - math.tau))
    assert found["circular_order_score"] > 0.999
    assert found["cycle_closure_error"] == pytest.approx(0, abs=1e-9)
    assert found["projection_circular_mae"] == pytest.approx(0, abs=1e-9)
    assert found["cycle_neighbor_wrap_score"] == 1
    assert found["projection_r2"] is found["endpoint_separation"] is None

    arc = score(ring(u / 2), u, "circle", math.tau)
    assert arc["cycle_closure_ratio"] == pytest.approx(math.sin(u[-1] / 4) / math.sin(u[1] / 4))
    assert arc["cycle_neighbor_wrap_score"] == 0


def test_the_best_connected_graph_is_chosen():
    u = np.linspace(0, 1, 90)
    found = score(np.c_[ring(6 * math.pi * u), 1.5 * u], u, k=(12, 1, 2))
    assert found["selected_geodesic_k"] == 2
    assert found["geodesic_gain"] > 0.3
    assert found["graph_by_k"][12]["spearman_latent_vs_geodesic"] < 0.8


def test_a_broken_line_has_no_geodesic_score():
    u = np.linspace(0, 1, 100)
    found = score(u + 5 * (u > 0.5), u)
    assert (found["connected"], found["graph_pieces"]) == (False, 2)
    assert found["finite_pair_fraction"] == pytest.approx(49 / 99)
    assert found["spearman_latent_vs_geodesic"] is found["geodesic_gain"] is None


def test_edges_of_length_zero_are_kept():
    assert score([0, 0, 1, 2.5], [0, 1, 2, 3], k=1)["connected"]


@pytest.mark.parametrize(("radius", "collapsed"), [(0, True), (2e-6, True), (1e-3, False)])
def test_collapse(radius, collapsed):
    found = score(radius * ring(turn(30)) + [4, 0], turn(30), "circle", math.tau)
    assert found["relative_spread"] == pytest.approx(radius / 4, rel=1e-3)
    assert found["collapsed"] is collapsed
    assert (found["circular_order_score"] is None) is collapsed


def test_repeats_are_averaged_and_their_scatter_is_reported():
    u = np.tile(turn(20), 2)
    found = score(np.c_[ring(u), np.repeat([0.1, -0.1], 20)], u, "circle", math.tau)
    assert [found["max_fiber_ratio"], found["mean_fiber_ratio"]] == pytest.approx([0.01, 0.01])
    assert found["between_to_within_snr"] == pytest.approx(100)
    assert found["trustworthiness"] == 1
    assert score(ring(u[1:]), u[1:], "circle", math.tau)["mean_fiber_ratio"] is None


def test_a_torus_is_scored_along_each_axis(rng):
    def grid(shift):
        return rng.permutation(list(itertools.product(turn(12, shift), turn(10, shift))))

    def torus(u, closed=1.0):
        return np.c_[ring(u[:, 0]), ring(u[:, 1] * closed)]

    u, between, both = grid(0), grid(0.5), ("circle", "circle")
    found = score(torus(u), u, both, math.tau, validation=(torus(between), between))
    assert found["cycle_closure_ratio"] == pytest.approx((1, 1))
    assert found["projection_mae"] == pytest.approx((0, 0), abs=1e-9)
    assert found["circular_order_score"] > 0.98
    assert score(torus(u, 0.5), u, both, math.tau)["cycle_neighbor_wrap_score"] == (1, 0)

    cylinder = score(np.c_[ring(u[:, 0]), u[:, 1]], u, ("circle", "line"), math.tau)
    assert cylinder["endpoint_separation"] == (None, pytest.approx(9))
    scattered = score(torus(u[1:]), u[1:], both, math.tau)
    assert scattered["cycle_closure_ratio"] is None
    assert scattered["trustworthiness"] > 0.99


def test_separated_components(rng):
    labels = np.repeat(["b", "a", "c"], 30)
    x, held = np.repeat(np.eye(3), 30, axis=0) + rng.normal(0, 0.01, (2, 90, 3))
    found = score(x, labels, "components", validation=(held[30:], labels[30:]))
    assert (found["class_count"], found["graph_pieces"], found["centroid_accuracy"]) == (3, 3, 1)
    assert found["silhouette"] > 0.95

    control = score(rng.normal(size=(90, 3)), labels, "components", validation=(held, labels))
    assert control["graph_pieces"] == 1
    assert control["silhouette"] < 0.1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([0, math.nan, 2], [0, 1, 2]), {}, "points is not finite.*row 1"),
        (([0, 1, 2], [0, 1]), {}, "2 rows.*3 points"),
        (([0, 1, 2], [1, 1, 1]), {}, "2 distinct"),
        ((np.ones((3, 2, 2)), [0, 1, 2]), {}, "shape"),
        (([0, 1, 2], [0, 1, 2], "circle"), {}, "period"),
        (([0, 1, 2], [0, 1, 2], ("line", "line")), {}, "1 axes"),
        (([0, 1, 2], [0, 1, 2]), {"k": 0}, "k must"),
        (([0, 1, 2], [0, 1, 2]), {"validation": (np.eye(2), [0, 1])}, "width"),
        (([0, 1, 2], [0, 1, 1], "components"), {"validation": ([0], [7])}, "7"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        score(*arguments, **options)


@pytest.mark.parametrize(("domain", "period"), [("line", None), ("circle", 1)])
def test_a_cloud_too_large_to_store_scores_as_a_stored_one(rng, monkeypatch, domain, period):
    u = rng.random(1000)
    x = np.c_[ring(math.tau * u), ring(2 * math.tau * u)] + rng.normal(0, 0.1, (1000, 4))
    stored = score(x, u, domain, period, k=8)
    monkeypatch.setattr(distances, "MOST_STORED", 500)
    streamed = score(x, u, domain, period, k=8)

    sampled = {key for key in stored if "_vs_" in key}
    sampled |= {"stress_scaled", "geodesic_gain", "circular_order_score"}
    for key in stored.keys() - {"graph_by_k"}:
        tolerance = 0.005 if key in sampled else 1e-9
        assert streamed[key] == pytest.approx(stored[key], abs=tolerance), key
    assert streamed["stress_scaled"] != stored["stress_scaled"]


def test_too_many_coordinates_are_refused():
    u = np.arange(50_001)
    with pytest.raises(ValueError, match="50,001 distinct coordinates, and the limit is 50,000"):
        score(u, u)
