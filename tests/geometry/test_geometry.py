import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline, RBFInterpolator, make_smoothing_spline
from sklearn.decomposition import PCA
from torch.testing import assert_close

from manifold_steer.geometry import paths
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.geodesic import arc_lengths, geodesics
from manifold_steer.geometry.kernels import smooth
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Scatter, Subspace

LINE, PLANE = Domain((None,)), Domain((None, None))
seeds = st.integers(0, 10**6)


def tensor(x):
    return torch.tensor(np.asarray(x), dtype=torch.float64)


def lattice(*axes):
    return torch.cartesian_prod(*map(tensor, axes))


def uneven(seed, count):
    rng = np.random.default_rng(seed)
    return np.cumsum(rng.uniform(0.3, 2, count)), rng.normal(size=(count, 3)), rng


@given(seeds, st.integers(3, 20), st.booleans())
def test_curves_are_scipys_whatever_the_order_of_the_knots(seed, count, closed):
    x, y, rng = uneven(seed, count)
    order, period = rng.permutation(count), x[-1] - x[0] + 1
    ours = Spline(Domain((period if closed else None,)), tensor(x[order, None]), tensor(y[order]))
    if closed:
        theirs, u = (
            CubicSpline([*x, x[0] + period], [*y, y[0]], bc_type="periodic"),
            rng.uniform(-50, 50, 30),
        )
    else:
        theirs, u = CubicSpline(x, y, bc_type="natural"), rng.uniform(x[0], x[-1], 30)
    assert_close(ours(tensor(u[:, None])), tensor(theirs(u)))


def test_a_line_is_never_extrapolated():
    with pytest.raises(ValueError, match=r"coordinate 2\.5 lies outside the fitted range, 0 to 2"):
        Spline(LINE, tensor([[0], [1], [2]]), torch.eye(3))(tensor([2.5]))


@given(seeds, st.floats(0.01, 100))
def test_smoothing_is_scipys(seed, penalty):
    x, y, rng = uneven(seed, 12)
    counts = rng.integers(1, 9, 12)
    ours = smooth(LINE, tensor(x[:, None]), tensor(y), tensor(counts), penalty)
    assert_close(ours[:, 0], tensor(make_smoothing_spline(x, y[:, 0], counts, penalty)(x)))


@pytest.mark.parametrize("domain", [LINE, Domain((math.tau,))])
def test_cross_validation_keeps_a_clean_sweep_and_removes_noise(domain):
    u = torch.rand(300, 1, generator=torch.Generator().manual_seed(0)).double() * math.tau
    clean = torch.cat([u.sin(), (2 * u).cos()], 1)
    noisy = clean + 0.2 * torch.randn(300, 2, generator=torch.Generator().manual_seed(1))
    assert (smooth(domain, u, clean, torch.ones(300)) - clean).abs().max() < 1e-4
    assert (smooth(domain, u, noisy, torch.ones(300)) - clean).std() < 0.06


@given(seeds, st.integers(2, 3))
def test_a_scattered_plane_is_scipys_thin_plate_spline(seed, ndim):
    rng = np.random.default_rng(seed)
    knots, y, u = (
        rng.uniform(-3, 3, (25, ndim)),
        rng.normal(size=(25, 4)),
        rng.uniform(-1, 1, (30, ndim)),
    )
    ours = Spline(Domain((None,) * ndim), tensor(knots), tensor(y))
    assert_close(ours(tensor(u)), tensor(RBFInterpolator(knots, y)(u)))


@pytest.mark.parametrize("periods", [(6.0, None), (6.0, 5.0)])
def test_value_and_slope_agree_across_the_seam(periods):
    knots = lattice(range(6), range(5))[torch.arange(30) % 7 != 3]  # with nodes missing
    y = tensor(np.random.default_rng(0).normal(size=(len(knots), 3)))
    spline = Spline(Domain(periods), knots, y)
    assert_close(spline(knots), y)
    for axis, period in enumerate(periods):
        if period:
            sides = tensor([[1.3, 1.3], [1.3, 1.3]])
            sides[:, axis] = tensor([1e-9, period - 1e-9])
            assert_close(*spline(sides), atol=1e-6, rtol=0)
            assert_close(
                *(torch.autograd.functional.jacobian(spline, u) for u in sides), atol=1e-6, rtol=0
            )


def sphere(u):
    latitude, longitude = u.unbind(-1)
    return torch.stack(
        [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()], -1
    )


def test_geodesics_on_a_sphere_patch_are_great_circles_at_constant_speed():
    knots = lattice(np.linspace(-0.2, 1.3, 13), np.linspace(-1.2, 1.2, 17))
    spline = Spline(PLANE, knots, sphere(knots))
    nodes = tensor([[0.8, -1.1], [0.8, 1.1], [0.0, 0.3], [1.2, -0.2]])
    exact = (sphere(nodes) @ sphere(nodes).T).clamp(max=1).acos().fill_diagonal_(0)
    assert_close(arc_lengths(spline, nodes), exact, rtol=0.01, atol=0)
    steps = spline(geodesics(spline, nodes[:1], nodes[1:2], 30)).diff(dim=1).norm(dim=-1)
    assert steps.max() / steps.min() < 1.01
    assert (
        paths.travelled(spline(paths.straight(PLANE, nodes[:1], nodes[1:2], 30)))[0, -1]
        > 1.1 * exact[0, 1]
    )


def test_geodesics_on_a_cylinder_are_helices_across_the_seam():
    def height(v):
        return v + v**2  # so that a helix is not straight in coordinates

    knots = lattice(np.arange(16) * math.tau / 16, np.linspace(0, 1.5, 9))
    points = torch.stack([knots[:, 0].cos(), knots[:, 0].sin(), height(knots[:, 1])], 1)
    spline, nodes = (
        Spline(Domain((math.tau, None)), knots, points),
        tensor([[0.3, 0], [4.5, 1.5], [2, 0.7]]),
    )
    turn, rise = (nodes[:, :1] - nodes[:, 0]).abs(), height(nodes[:, 1:]) - height(nodes[:, 1])
    assert_close(
        arc_lengths(spline, nodes),
        torch.minimum(turn, math.tau - turn).hypot(rise),
        rtol=0.01,
        atol=0,
    )


def test_a_geodesic_goes_round_a_hill_that_the_straight_way_crosses():
    knots = lattice(np.linspace(-2, 2, 15), np.linspace(-2, 2, 15))
    spline = Spline(
        PLANE, knots, torch.cat([knots, 4 * (-4 * knots.square().sum(1, keepdim=True)).exp()], 1)
    )
    assert 4 < arc_lengths(spline, tensor([[-2, 0], [2, 0]]))[0, 1] < 4.8


@pytest.mark.parametrize(
    ("end", "direction", "move"),
    [(11, "shortest", -2), (7, "shortest", 6), (11, "increasing", 10), (3, "decreasing", -10)],
)
def test_the_way_round_a_circle(end, direction, move):
    assert Domain((12.0,)).difference(tensor([1]), tensor([end]), direction) == move


def test_the_polyline_crosses_the_seam_through_the_centroids():
    knots, y = tensor(np.arange(5)[:, None]), tensor(np.random.default_rng(0).normal(size=(5, 3)))
    spline = Spline(Domain((5.0,)), knots, y)
    line = paths.polyline(
        spline, paths.straight(spline.domain, knots[[1]], knots[[4]], 5), knots, tensor([1])
    )
    assert_close(line[0], torch.stack([y[1], (y[1] + y[0]) / 2, y[0], (y[0] + y[4]) / 2, y[4]]))


@given(seeds, st.sampled_from([(None,), (6.0,), (None, 5.0), (6.0, 5.0)]))
def test_locate_finds_points_on_the_spline_and_the_nearest_for_those_off_it(seed, periods):
    rng = np.random.default_rng(seed)
    knots = lattice(range(6), range(5)) if len(periods) == 2 else tensor(np.arange(6)[:, None])
    spline = Spline(Domain(periods), knots, tensor(rng.normal(size=(len(knots), 24))))
    u = spline.low + (spline.high - spline.low) * tensor(rng.uniform(size=(10, len(periods))))
    assert spline.domain.distance(spline.locate(spline(u)), u).max() < 1e-5
    off = spline(u) + tensor(rng.normal(size=(10, 24))) / 2
    brute = torch.cdist(off, spline(spline.mesh(60)).flatten(0, -2)).amin(1)
    # The search is local from the best sample, so of two all but equal basins it may take either.
    assert ((spline(spline.locate(off)) - off).norm(dim=1) <= 1.01 * brute).all()


@given(seeds, st.sampled_from([(400, 6), (9, 50)]))
def test_streamed_and_merged_pca_is_scikit_learns(seed, shape):
    rng = np.random.default_rng(seed)
    points, halves = (
        rng.normal(size=shape) * rng.uniform(1, 5, shape[1]) + 1e3,
        (Scatter(), Scatter()),
    )
    for i, batch in enumerate(tensor(points).split(4)):
        halves[i % 2].add(batch)
    ours, theirs = (halves[0] + halves[1]).subspace(4), PCA(4, svd_solver="full").fit(points)
    assert_close(
        ours.project(tensor(points)).abs(),
        tensor(theirs.transform(points)).abs(),
        atol=1e-6,
        rtol=0,
    )
    assert_close(ours.variances, tensor(theirs.explained_variance_))
    assert sum(map(len, halves[0].blocks)) < 100


def test_directions_without_variance_are_dropped():
    flat = torch.randn(30, 2, generator=torch.Generator().manual_seed(0)) @ torch.eye(2, 10).roll(
        3, 1
    ).add(0.3)
    assert Subspace.fit(flat + 50, 64).rank == 2


def test_behavior_follows_the_great_circle_between_two_distributions():
    means = tensor([[0.9, 0.1, 0.0], [0.1, 0.6, 0.3]])
    flat, pole = Behavior.chart(means)
    behavior, middle = (
        Behavior(Spline(LINE, tensor([[0], [1]]), flat), pole),
        means.sqrt().sum(0).square(),
    )
    assert_close(
        behavior(tensor([[0], [0.5], [1]])),
        torch.stack([means[0], middle / middle.sum(), means[1]]),
    )
    assert_close(behavior.divergence(*means), -means.prod(0).sqrt().sum().log())
    assert_close(behavior.locate(behavior(tensor([0.37]))), tensor([0.37]), atol=1e-5, rtol=0)
