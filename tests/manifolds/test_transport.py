"""The "transport" write, on shapes whose right answer is known in closed form."""

import math

import pytest
import torch
from toy import features, world

import manifold_steer as ms
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.spline import Spline
from manifold_steer.geometry.transport import Transport


@pytest.fixture(scope="module")
def ring():
    model, concept = world((10,), ("circle",))
    return model, ms.fit(model, concept, layer=1)


def faint(places, periods, size=0.4):
    """Inputs at these places that show the concept only faintly, beside a nuisance."""
    shown = size * features(torch.tensor(places), periods)
    return torch.nn.functional.pad(shown, (0, 2), value=0.7)


def test_round_a_circle_an_offset_is_rotated():
    angles = torch.arange(24.0).double() * math.tau / 24
    controls = torch.stack([angles.cos(), angles.sin(), torch.ones(24)], dim=1)
    transport = Transport.along(Spline(Domain.of("circle", math.tau), angles[:, None], controls))
    offset = torch.tensor([0.5, 0.0, 0.3]).double()
    turned = offset + transport.turn(offset, torch.tensor([1.0]).double())
    assert turned.tolist() == pytest.approx([0.5 * math.cos(1), 0.5 * math.sin(1), 0.3], abs=2e-3)


@pytest.mark.parametrize("step", [0.0, 1.5, -4.0])
def test_along_a_straight_line_an_offset_is_kept(step):
    knots = torch.arange(5.0).double()[:, None]
    transport = Transport.along(Spline(Domain.of("line"), knots, knots * torch.tensor([1.0, 2.0])))
    change = transport.turn(torch.tensor([3.0, -1.0]).double(), torch.tensor([step]).double())
    assert change.abs().max() < 1e-9


def test_a_faint_input_stays_faint_where_other_writes_make_it_loud(ring):
    _, manifold = ring
    given, expected = faint([[1.0], [8.5]], [10]), faint([[5.0], [5.0]], [10])
    errors = {
        write: (manifold.write(given, "v5", write) - expected).abs().max()
        for write in ("transport", "shift", "subspace")
    }
    assert errors["transport"] < 0.05
    assert min(errors["shift"], errors["subspace"]) > 0.5


def test_a_move_by_nothing_changes_nothing(ring):
    _, manifold = ring
    given = torch.randn(5, 6, generator=torch.Generator().manual_seed(0))
    written = manifold.write(given, manifold.locate(given).tolist(), "transport")
    torch.testing.assert_close(written, given, atol=2e-3, rtol=0)


def test_a_point_on_the_manifold_lands_on_it(ring):
    _, manifold = ring
    written = manifold.write(manifold.point([1.3, 9.0]), 4.5, "transport")
    torch.testing.assert_close(written, manifold.point([4.5, 4.5]), atol=2e-3, rtol=0)


def test_one_axis_of_a_torus_turns_alone():
    model, concept = world((8, 8), ("circle", "circle"))
    manifold = ms.fit(model, concept, layer=1)
    given = faint([[1.0, 6.0]], [8, 8])
    written = manifold.write(given, 4, "transport", axis="a")
    torch.testing.assert_close(written, faint([[4.0, 6.0]], [8, 8]), atol=0.05, rtol=0)
    run = ms.steer(model, manifold, given, None, 4, write="transport", axis="a", waypoints=2)
    torch.testing.assert_close(run.probs[:, 1], model.module(written), atol=1e-3, rtol=0)


def test_compare_sets_transport_beside_the_usual_write(ring):
    paths = ["manifold", "transport", "linear"]
    error = ms.compare(*ring, paths=paths, pairs=8, waypoints=7).table.position_error
    assert error["transport"] < error["linear"] / 2
    by_write = ms.compare(*ring, paths="manifold", write="transport", pairs=8, waypoints=7).table
    assert by_write.position_error["manifold"] == pytest.approx(error["transport"], rel=1e-2)


def test_a_pullback_gets_its_gradients_through_the_write(ring):
    model, manifold = ring
    inputs = faint([[1.0]], [10], size=1.0)
    run = ms.steer(model, manifold, inputs, "v1", "v4", "pullback", "transport", waypoints=4)
    assert run.reached[0].tolist() == [1, 2, 3, 4]
