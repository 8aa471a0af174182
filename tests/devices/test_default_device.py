"""Which device a model is loaded on, and what torch's default device does and does not reach."""

import pretend
import pytest
import small
import torch
from families import FAMILIES
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer import devices


@pytest.mark.parametrize(
    ("available", "default", "expected"),
    [
        ([], None, "cpu"),
        (["backends.mps"], None, "mps"),
        (["cuda"], None, "cuda"),
        (["cuda"], "cuda:1", "cuda:1"),
    ],
)
def test_the_usual_device_is_torchs_default_or_else_a_gpu(
    available, default, expected, monkeypatch
):
    for backend in ("cuda", "backends.mps"):
        monkeypatch.setattr(f"torch.{backend}.is_available", lambda x=backend: x in available)
    with pretend.gpus(default):
        assert devices.chosen(None) == torch.device(expected)


@pytest.mark.parametrize(("default", "expected"), [(None, "mps:0"), ("cuda:1", "cuda:1")])
def test_a_name_is_loaded_there_and_steers(default, expected, tiny, days, tmp_path, monkeypatch):
    folder = small.saved(tmp_path)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: True)
    with pretend.gpus(default):
        assert {str(weight.device) for weight in ms.wrap(folder).module.parameters()} == {expected}
        run = ms.steer(folder, days, "Today is", "Monday", "Friday", waypoints=2)
    assert_close(run.probs, ms.steer(tiny, days, "Today is", "Monday", "Friday", waypoints=2).probs)


def test_the_users_own_code_keeps_their_default_and_results_are_on_the_cpu():
    family, seen = FAMILIES["module"](), set()

    def readout(output):
        seen.add(torch.zeros(1).device.type)
        return output

    with pretend.gpus(default="cuda"):
        family.to("cuda")
        model = ms.wrap(family.module, layers="blocks", readout=readout)
        manifold = ms.fit(model, family.concept(), 1)
        assert manifold.point(1.0).is_cpu
        with ms.steering(model, manifold, to=1.0):
            readout(family.call("cuda"))
        with pytest.raises(ValueError, match="no layer 9"):
            ms.fit(model, family.concept(), 9)
        readout(None)
    assert seen == {"cuda"}


def test_a_recurrent_layer_is_left_as_it_was_and_drops_nothing_on_the_way():
    family = FAMILIES["recurrent"]()
    manifold = ms.fit(family.wrap(), family.concept(), "encoder")
    path = ms.Pullback(targets=3, controls=3, steps=2)
    first, second = (
        ms.steer(family.wrap(), manifold, family.inputs, 0.5, 2.0, path, waypoints=3)
        for _ in range(2)
    )
    assert first.notes == second.notes
    assert (family.module.gru.training, family.module.gru.dropout) == (False, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["mps", "cuda"])
def test_a_world_model_trains_on_the_default_device(device, tmp_path):
    pytest.importorskip("gymnasium")
    recipe = ms.worlds.Recipe(episodes=1, updates=2, batch=2, length=2)
    with pretend.gpus(default=device):
        model = ms.worlds.mountain_car(recipe=recipe, cache=tmp_path)
        assert {weight.device.type for weight in model.parameters()} == {device}
