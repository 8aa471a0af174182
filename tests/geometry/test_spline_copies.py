"""A spline's copies on other devices and in float32, and torch's default device."""

import pytest
import torch
from torch.testing import assert_close

from manifold_steer.geometry import paths
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.geodesic import arc_lengths
from manifold_steer.geometry.kernels import smooth
from manifold_steer.geometry.simplex import cheapest
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.subspace import Subspace

WIDTH = 32
PERIODS = [(None,), (7.0,), (None, None), (7.0, None), (7.0, 7.0)]


def wavy_spline(periods):
    """A smooth shape with some noise in its controls, on 7 knots along each axis."""
    torch.manual_seed(0)
    domain = Domain(periods)
    ticks = [torch.arange(7.0)] * domain.ndim
    knots = torch.cartesian_prod(*ticks).reshape(-1, domain.ndim)
    embedded = domain.embed(knots)
    waves = torch.sin(embedded @ torch.randn(embedded.shape[1], WIDTH) / 2 + 6 * torch.rand(WIDTH))
    return Spline(domain, knots, waves + torch.randn(len(knots), WIDTH) / 10)


def places_on(spline, count):
    return spline.low + (spline.high - spline.low) * torch.rand(count, spline.domain.ndim)


@pytest.mark.parametrize("periods", PERIODS)
def test_slopes_are_autograds(periods):
    spline = wavy_spline(periods)
    place = places_on(spline, 1)[0]
    point, slopes = spline.with_slopes(place)
    assert_close(point, spline(place))
    assert_close(slopes, torch.autograd.functional.jacobian(spline, place).T)


@pytest.mark.parametrize("periods", PERIODS)
def test_a_float32_copy_agrees_with_the_spline_even_under_autocast(periods):
    spline = wavy_spline(periods)
    copy = spline.to("cpu", torch.float32)
    places = places_on(spline, 300)
    points = spline(places) + torch.randn(300, WIDTH) / 2
    with torch.autocast("cpu", torch.bfloat16):
        evaluated, located = copy.extended(places), copy.locate(points)
    assert_close(evaluated, spline(places).float(), atol=1e-4, rtol=0)
    error = spline.domain.difference(located, spline.locate(points)).abs()
    assert located.dtype == torch.float32
    assert (error / (spline.high - spline.low)).max() < 1e-4


@pytest.mark.parametrize("periods", [(7.0,), (7.0, None)])
def test_a_copy_never_reads_a_value_on_the_host(periods):
    # Tensors on the meta device have no values, so anything that would wait for one raises.
    copy = wavy_spline(periods).to("meta")
    located = copy.locate(torch.empty(2, 3, WIDTH, device="meta"))
    assert copy.extended(located).shape == (2, 3, WIDTH)
    with pytest.raises(NotImplementedError):
        copy(located)


def test_new_controls_are_not_searched_with_the_old_samples():
    spline = wavy_spline((None,))
    spline.locate(spline.controls)
    reverse = spline.through(spline.controls.flip(0))
    assert_close(reverse.locate(spline.controls), spline.knots.flip(0))


def test_nothing_depends_on_the_default_device():
    surface, curve = wavy_spline((7.0, None)), wavy_spline((None,))
    knots = curve.knots

    def results():
        refitted = Spline(surface.domain, surface.knots, surface.controls)
        flat, pole = Behavior.chart(curve.controls[:, :4].softmax(1))
        behavior = Behavior(Spline(curve.domain, knots, flat), pole)
        path = paths.straight(curve.domain, knots[:1], knots[-1:], 5)
        return [
            refitted.locate(surface.controls),
            arc_lengths(refitted, surface.knots[::20]),
            behavior.locate(behavior(knots)),
            cheapest(behavior, knots[:1], knots[-1:], alpha=1, count=3),
            paths.polyline(curve, path, knots, knots[1]),
            smooth(curve.domain, knots, curve.controls, torch.ones_like(knots[:, 0])),
            Subspace.fit(curve.controls, 3).basis,
        ]

    expected = results()
    with torch.device("meta"):
        found = results()
    assert_close(found, expected)
