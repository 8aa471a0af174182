"""Steering recurrent models: a user's own, and Mountain Car."""

import base64
import io
import math

import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

import manifold_steer as ms
from manifold_steer import worlds
from manifold_steer.cli.commands import main
from manifold_steer.geometry.behavior import Behavior
from manifold_steer.geometry.domain import Domain
from manifold_steer.geometry.simplex import cheapest
from manifold_steer.geometry.spline import Spline
from manifold_steer_adapters.conformance import AnyModel, Subject

pytest.importorskip("gymnasium")


class Theirs(nn.Module):
    """Unlike our model: an LSTM that takes its action joined to the latent, and has dropout."""

    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.eyes = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.5))
            self.memory, self.head = nn.LSTMCell(8 + 1, 10), nn.Linear(10, 3)
        self.eval()

    def update(self, latent, action, state):
        return self.memory(torch.cat([latent, action[:, None]], 1), state)

    def dream(self, clip, horizon):
        observations, actions = clip
        seen, state, predictions = list(observations[:, None]), None, []
        for step in range(len(observations) + horizon - 1):
            action = actions[min(step, len(actions) - 1)]
            state = self.update(self.eyes(seen[step]), action[None], state)
            if step >= len(observations) - 1:
                predictions.append(self.head(state[0]))
                seen.append(predictions[-1])
        return torch.cat(predictions)

    def wrapped(self, **options):
        parts = {"encoder": self.eyes, "cell": self.memory, "decoder": self.head}
        return ms.wrap(self, **parts | {"update": self.update} | options)


def clip(value, steps, actions=None):
    generator = torch.Generator().manual_seed(int(100 * value) + steps)
    observations = torch.randn(steps, 3, generator=generator) / 4 + math.sin(value)
    return observations, torch.randn(actions or steps, generator=generator)


def numbers(**options):
    return ms.Concept([(clip(v, n), v) for v in range(5) for n in (3, 4, 5)], **options)


def at_call(module, index, change):
    """A plain hook that changes one call's output."""
    calls = []

    def hook(module, args, output):
        calls.append(None)
        if len(calls) != index + 1:
            return None
        if isinstance(output, tuple):
            return change(output[0][0])[None], output[1]
        return change(output[0])[None]

    return module.register_forward_hook(hook)


class FirstStep(Subject):
    def hooked(self, x, layer, change):
        with at_call(self.sites[layer], 0, change), torch.no_grad():
            return self.call(x)


class TestTheirModel(AnyModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls):
        model = Theirs()
        return FirstStep(
            model=model.wrapped(horizon=3),
            root=model,
            sites={"encoder": model.eyes, "state": model.memory},
            concept=numbers(position=0),
            inputs=[clip(0.5, 2, actions=3), clip(1.5, 2, actions=3)],
            call=lambda x: model.dream(x, 3),
        )


@pytest.fixture(scope="module")
def untrained():
    return worlds.WorldModel(worlds.empty_scene()).eval()


class TestMountainCar(AnyModel):
    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, untrained):
        def still(x):
            return worlds.render([x]), torch.tensor([2])

        return Subject(
            model=untrained,
            root=untrained,
            sites={"encoder": untrained.encoder, "state": untrained.cell},
            concept=ms.Concept([(still(x / 4), x / 4) for x in range(-4, 3)]),
            inputs=[still(-0.3), still(0.1)],
            call=lambda x: untrained(x[0][None], x[1][None])[0][0, -1].clamp(0, 1),
        )


@pytest.mark.parametrize("site", ["encoder", "state"])
@pytest.mark.parametrize("step", [1, None])
@pytest.mark.parametrize("lengths", [(4, 4), (3, 5)])
def test_a_write_lands_at_its_step_and_the_model_rolls_on(site, step, lengths):
    model = Theirs()
    wrapped = model.wrapped(horizon=4)
    manifold = ms.fit(wrapped, numbers(), site, position=step)
    inputs = [clip(i + 0.5, n, actions=n + 1) for i, n in enumerate(lengths)]
    run = ms.steer(wrapped, manifold, inputs, 0, 3, write="full", waypoints=2)
    assert run.engine == "replay"
    module = model.eyes if site == "encoder" else model.memory
    for x, outputs in zip(inputs, run.outputs, strict=True):
        index = len(x[0]) - 1 if step is None else step
        with at_call(module, index, lambda _: manifold.point(3)):
            expected = model.dream(x, 4)
        assert_close(outputs[1], expected)
        with ms.steering(wrapped, manifold, 3, write="full", positions=index):
            assert_close(model.dream(x, 4), expected)
        assert not torch.allclose(model.dream(x, 4), expected, atol=1e-4)


def test_a_stock_cell_with_no_actions_and_a_decoder_that_sees_the_observation():
    model = nn.ModuleDict({"e": nn.Linear(3, 6), "c": nn.GRUCell(6, 5), "d": nn.Linear(5, 3)})
    wrapped = ms.wrap(model, encoder=model.e, cell=model.c, decoder=lambda h, x: x + model.d(h))
    manifold = ms.fit(wrapped, ms.Concept([(clip(v, 3)[0], v) for v in range(5)]), "state")
    x = clip(0.5, 2)[0]
    run = ms.steer(wrapped, manifold, [x], 1, 2, write="full", waypoints=2)
    assert_close(run.outputs[0], x[-1] + model.d(run.points))


def test_bad_input_names_its_cause(untrained):
    model = Theirs()
    wrapped = model.wrapped()
    manifold = ms.fit(wrapped, numbers(), "state")
    for inputs, options, cause in [
        (["text"], {}, "must be observations"),
        ([clip(1, 3, actions=2)], {}, "3 observations but 2 actions"),
        ([clip(1, 3)], {"position": 3}, "no step 3"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ms.steer(wrapped, manifold, inputs, 0, 1, **options)
    for options, cause in [
        ({"cell": nn.GRUCell(2, 2)}, "cell must be one of Theirs's own"),
        ({"decoder": None}, "decoder must be"),
        ({"horizon": 0}, "horizon must be"),
        ({"layers": "eyes"}, "takes no layers"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.wrapped(**options)
    with (
        pytest.raises(ValueError, match="counted from 0"),
        ms.steering(wrapped, manifold, 1, positions=-1),
    ):
        pass
    with pytest.raises(ValueError, match=r"frames \[step, 3, 128, 128\] and actions"):
        ms.features(untrained, [worlds.render([0.0])])


def test_frames_of_real_episodes_give_their_position_and_velocity():
    clips = worlds.clips(worlds.unseen(2), 12, 6)
    clips = clips[(clips.positions > -1.19).all(1)]  # the wall stops the car dead
    found = worlds.read_car(clips.frames, ["position", "velocity"])["coordinates"]
    assert clips.velocities[:, 0].abs().max() > 0.02
    assert_close(found[:, 0], clips.positions[:, 0], atol=0.003, rtol=0)
    assert_close(found[:, 1], clips.velocities[:, 0], atol=0.004, rtol=0)
    with pytest.raises(ValueError, match="horizon of 6 or more, not 2"):
        worlds.read_car(clips.frames[:, :2], ["velocity"])


@pytest.fixture(scope="module")
def moving():
    return worlds.position_velocity(40)


def test_the_surface_is_labelled_with_the_step_after_the_last_frame(moving):
    for (frames, _), (x, v) in moving.examples + moving.held_out:
        if x > -1.19:
            assert worlds.car_position(frames[-1]) + v == pytest.approx(x, abs=0.003)


def test_a_saved_surface_steers_velocity_alone_and_draws_a_film(untrained, moving, tmp_path):
    surface = ms.fit(untrained, moving, "state", bins=(6, 2))
    assert surface.space.step[0] / surface.space.step[1] < 8  # in bins; the ranges are 16 to 1
    surface = ms.load(surface.save(tmp_path / "surface.safetensors"))
    inputs = [x for x, _ in surface.held_out[:2]]
    run = ms.steer(untrained, surface, inputs, -0.01, 0.01, axis="velocity", waypoints=3)
    assert run.outputs.shape == (2, 3, 6, 3, 128, 128)
    assert not run.coordinates[..., 0].diff().any()
    steps = run.plot().layout.sliders[0].steps
    assert len(steps) == 3
    png = base64.b64decode(steps[2].args[0]["source"][0].split(",")[1])
    picture = torch.frombuffer(bytearray(Image.open(io.BytesIO(png)).tobytes()), dtype=torch.uint8)
    last = picture.view(3, 128, 128, 3)[-1].permute(2, 0, 1)
    assert torch.equal(last, (255 * run.outputs[0, 2, -1]).round().byte())
    result = ms.compare(untrained, surface, pairs=2, waypoints=2, prompts=1, axis="velocity")
    assert result.judged_by == "position_error"
    assert {"drift", "sharpness"} <= set(result.names)


def test_alpha_takes_the_cheapest_path_from_the_great_circle_to_the_manifold():
    u = torch.linspace(0, 1, 12, dtype=torch.float64)[:, None]
    flat, pole = Behavior.chart((-30 * (u - u.T) ** 2).softmax(1))
    behavior = Behavior(Spline(Domain((None,)), u, flat), pole)
    ends = behavior.embedded(u[[3, 7]])
    free, middling, bound = (cheapest(behavior, u[[3]], u[[7]], a, 9)[0] for a in (0, 1, 50))
    assert_close(free[4].sqrt(), ends.sum(0) / ends.sum(0).norm(), atol=0.01, rtol=0)
    assert_close(middling[[0, -1]].sqrt(), ends)

    def strays(p):
        return behavior.gap(p, behavior(behavior.locate(p))).sqrt().max()

    assert strays(bound) < 0.01 < strays(middling) < strays(free) - 0.01


def test_the_papers_behavior_peaks_where_the_latent_is_written(untrained):
    concept = worlds.position(60)
    manifold = ms.fit(untrained, concept, "encoder", bins=12)
    believing = worlds.beliefs(untrained, manifold, points=5)
    ends = float(manifold.spline.low), float(manifold.spline.high)
    run = ms.steer(
        believing, manifold.unchecked(), [concept.held_out[0][0]], *ends, "manifold", "full", 5
    )
    assert_close(run.outputs[0], (-torch.cdist(run.points, run.points) / 0.5).softmax(1))
    assert all(abs(a - b) >= 0.4 for a, b in worlds.far_pairs(manifold, 20))


def test_the_pullback_sweep_takes_a_single_pair(untrained):
    concept = worlds.position(60)
    believing = worlds.beliefs(untrained, ms.fit(untrained, concept, "encoder", bins=12), points=5)
    paper = ms.fit(believing, concept, "encoder", bins=12)
    to_spline = worlds.pullback_sweep(untrained, believing, paper, alphas=(), pairs=1)["to_spline"]
    assert to_spline["manifold", 0] < 1e-5 < to_spline["linear", 0]


def test_the_command_refuses_a_bad_name_before_it_trains(tmp_path):
    with pytest.raises(SystemExit, match=r"must end in \.html"):
        main(["world", "--out", str(tmp_path / "world.txt")])


@pytest.fixture(scope="module")
def trained():
    model = worlds.mountain_car()
    return model, ms.fit(model, worlds.position(), layer="encoder")


@pytest.mark.slow
def test_the_manifold_moves_one_sharp_car_and_the_chord_does_not(trained):
    model, manifold = trained
    inputs = worlds.clips(worlds.unseen(), 3, 4)
    pairs = worlds.far_pairs(manifold)
    result = ms.compare(model, manifold, inputs, pairs=pairs, waypoints=20)
    ours, chord = result.table.loc[["manifold", "linear"], "position_error"]
    assert ours < 0.03
    assert chord > 5 * ours
    assert result.claims_geometry
    run = ms.steer(model, manifold, [manifold.held_out[0][0]], -0.4, 0.4, waypoints=20)
    assert (worlds.car_position(run.outputs).diff() - 0.8 / 19).abs().max() < 0.015
    assert worlds.sharpness(run.outputs).min() > 0.85


@pytest.mark.slow
def test_velocity_sets_the_way_the_car_rolls_and_leaves_its_start(trained):
    model, concept = trained[0], worlds.position_velocity()
    inputs, labels = zip(*concept.held_out, strict=True)
    surface = ms.fit(model, concept, "state")
    run = ms.steer(model, surface, inputs, -0.02, 0.02, axis="velocity", waypoints=2)
    places = worlds.car_position(run.outputs)  # [input, velocity, step]
    assert (places[:, 0, -1] < places[:, 0, 0]).all()
    assert (places[:, 1, -1] > places[:, 1, 0]).all()
    assert (places[..., 0] - torch.tensor(labels)[:, :1]).abs().mean() < 0.015
    r2 = worlds.stages(model, concept)["probe_r2"]
    assert r2["encoder", "position"] > 0.95
    assert r2["encoder", "velocity"] < 0.3 < r2["state", "velocity"]


@pytest.mark.slow
def test_the_pullback_finds_the_manifold_only_when_its_target_follows_it(trained):
    model, manifold = trained
    believing = worlds.beliefs(model, manifold)
    paper = ms.fit(believing, worlds.position(), "encoder", bins=400)
    table = worlds.pullback_sweep(model, believing, paper, alphas=(0, 50), pairs=5)
    chord, _, free, bound = table["to_spline"].groupby("path", sort=False).mean()
    assert bound < chord / 3 < free


@pytest.mark.slow
def test_the_command_writes_the_page(tmp_path, capsys):
    main(["world", "--out", str(tmp_path / "world.html")])
    assert "The manifold beat the straight line" in capsys.readouterr().out
    assert '"sliders"' in (tmp_path / "world.html").read_text()


def test_a_whole_recurrent_layer_is_refused_as_a_cell():
    model = torch.nn.ModuleDict({"e": torch.nn.Linear(3, 4), "c": torch.nn.GRU(4, 3)})
    with pytest.raises(ValueError, match="takes a whole sequence"):
        ms.wrap(model, encoder=model.e, cell=model.c, decoder=lambda state: state)
