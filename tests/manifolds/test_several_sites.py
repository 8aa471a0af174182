"""Several layers, several tokens and several manifolds at once."""

import pytest
import torch
import toy
from torch.testing import assert_close

import manifold_steer as ms


def test_two_manifolds_at_one_layer_each_reach_their_own_target():
    """Each concept's examples vary in the other, so one write after the other would undo it."""
    model, grid = toy.world((5, 8), ("line", "circle"))
    places = {value: divmod(int(value[1:]), 8) for value in grid.values}

    def along(axis, domain):
        examples = [(x, places[value][axis]) for x, value in grid.examples]
        values = sorted({place[axis] for place in places.values()})
        return ms.fit(model, ms.Concept(examples, values, domain), 1)

    rows, columns = along(0, "line"), along(1, "circle")
    inputs = torch.stack([x for x, _ in grid.held_out[:2]])
    with ms.steering(model, [rows, columns], to=[[3, 1], 6]):
        assert model.model(inputs).argmax(dim=1).tolist() == [3 * 8 + 6, 1 * 8 + 6]
    with ms.steering(model, rows, to=4), ms.steering(model, columns, to=6):
        assert model.model(inputs).argmax(dim=1).tolist() != [4 * 8 + 6] * 2
    with pytest.raises(ValueError, match="2 manifolds"), ms.steering(model, [rows, columns], to=3):
        pass


@pytest.fixture(scope="module")
def spanning(tiny):
    return ms.fit(tiny, ms.concepts.weekdays(), layer=[0, 1], rank=4, position=[-2, -1])


def test_every_call_takes_a_manifold_of_several_layers_and_tokens(tiny, spanning, tmp_path):
    manifold = ms.load(spanning.save(tmp_path / "spanning.safetensors"))
    assert (manifold.layer, manifold.position) == ([0, 1], [-2, -1])
    assert abs(manifold.locate(manifold.point(2.5)) - 2.5) < 1e-4
    tuned = ms.tune(tiny, manifold, ms.concepts.weekdays(), penalties=[0.1], steps=4)
    assert tuned.tuning["penalty"] == 0.1
    rows = ["manifold", "paper-linear", "probe", "jacobian", "off-manifold", ms.Pullback(steps=1)]
    result = ms.compare(tiny, tuned, paths=rows, pairs=2, waypoints=3, prompts=2, write="shift")
    assert result.engine == "replay" and result.table["tracking_error"].notna().all()
    assert result.save(tmp_path / "page.html").exists()


def test_a_shift_at_several_layers_does_not_add_up():
    model, concept = toy.world()
    both = ms.fit(model, concept, [1, 2])
    run = ms.steer(model, both, [concept.held_out[0][0]], 0, 3, write="shift", waypoints=4)
    assert run.reached.tolist() == [[0, 1, 2, 3]]


def test_the_one_line_write_needs_one_site(tiny, spanning):
    with pytest.raises(ValueError, match="Name one with layer="):
        spanning.write(torch.zeros(2, 32), to=1)
    layers, alone = (ms.fit(tiny, ms.concepts.weekdays(), x) for x in ([0, 1], 1))
    activations = torch.randn(2, 3, 32)
    assert_close(layers.write(activations, [1, 2], layer=1), alone.write(activations, [1, 2]))


def test_a_span_is_read_as_the_mean_of_its_tokens(tiny):
    prompts = ["Today is", "Games will be played Friday and"]
    found = ms.features(tiny, prompts, 1, position="all")[1]
    for prompt, mean in zip(prompts, found, strict=True):
        states = tiny.model(torch.tensor(tiny.tokens(prompt)), output_hidden_states=True)
        assert_close(mean, states.hidden_states[2][0].mean(dim=0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("position", ["last", 1.5, True, "+0", [], [0, None]])
def test_every_call_refuses_the_same_bad_positions(tiny, days, position):
    for call in (
        lambda: ms.fit(tiny, ms.concepts.weekdays(), 1, position=position),
        lambda: ms.features(tiny, "Today is", position=position),
        lambda: ms.steer(tiny, days, "Today is", 0, 1, position=position),
        lambda: ms.compare(tiny, days, position=position),
        lambda: ms.steering(tiny, days, 0, positions=position).__enter__(),
    ):
        with pytest.raises(ValueError, match=r"A position is|positions is empty"):
            call()
