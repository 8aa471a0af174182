"""Mountain Car: episodes, the pixel reader, the model and its cache."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.linear_model import Ridge
from torch.nn.functional import avg_pool2d, interpolate, mse_loss
from torch.nn.utils import parameters_to_vector

from manifold_steer import worlds

gymnasium = pytest.importorskip("gymnasium")

TINY = worlds.Recipe(episodes=1, updates=3, batch=2, length=2)


@pytest.fixture(scope="module")
def episodes():
    return worlds.play(20, seed=100)


def pictures(positions):
    return worlds.as_float(worlds.render(positions))


def test_a_device_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(ValueError, match="'cuda:99' cannot be used"):
        tiny(tmp_path, device="cuda:99")


def tiny(cache, seed=0, **options):
    options = {"recipe": TINY, "device": "cpu", **options}
    return worlds.mountain_car(seed, cache=cache, **options)


def same_weights(a, b):
    return torch.equal(parameters_to_vector(a.parameters()), parameters_to_vector(b.parameters()))


def test_each_action_leads_to_the_next_step(episodes):
    for episode in episodes:
        x, v, action = episode.positions, episode.velocities, episode.actions
        expected = (v + 0.001 * (action - 1) - 0.0025 * torch.cos(3 * x)).clamp(-0.07, 0.07)
        clear_of_wall = x[1:] > -1.1999
        torch.testing.assert_close(v[1:][clear_of_wall], expected[:-1][clear_of_wall])
        torch.testing.assert_close(x.diff()[clear_of_wall], v[1:][clear_of_wall])


def test_episodes_end_at_the_flag_or_the_step_limit(episodes):
    assert all((e.positions[:-1] < 0.5).all() for e in episodes)
    assert all(len(e) == 200 or e.positions[-1] >= 0.5 for e in episodes)
    assert min(map(len, episodes)) < 200


def test_both_policies_are_played(episodes):
    pumping = [e for e in episodes if (e.actions == 1).any()]
    swinging = [e for e in episodes if (e.actions != 1).all()]
    assert (len(pumping), len(swinging)) == (14, 6)
    along = torch.cat([e.actions == 2 * (e.velocities >= 0) for e in pumping])
    assert along.float().mean() == pytest.approx(0.6 + 0.4 / 3, abs=0.03)
    for episode in swinging:
        _, runs = episode.actions.unique_consecutive(return_counts=True)
        assert 5 <= runs[0] <= 25
        assert (runs[:-1] == runs[0]).all()


def test_episodes_follow_their_seed(episodes):
    assert torch.equal(worlds.play(1, seed=100)[0].positions, episodes[0].positions)
    assert worlds.play(1, seed=101)[0].positions[0] != episodes[0].positions[0]


def test_clips_are_consecutive_and_favour_rare_places(episodes):
    clips = worlds.clips(episodes, 2000, 4)
    assert clips.actions.shape == (2000, 4)
    clear_of_wall = clips.positions[:, 1:] > -1.1999
    moves = clips.positions.diff()[clear_of_wall]
    torch.testing.assert_close(moves, clips.velocities[:, 1:][clear_of_wall])
    natural = (torch.cat([e.positions for e in episodes]) > 0).float().mean()
    assert (clips.positions[:, -1] > 0).float().mean() > 2 * natural
    assert clips[:2].frames.shape == (2, 4, 3, 128, 128)


def test_frames_are_gymnasiums_own():
    env = gymnasium.make("MountainCar-v0", render_mode="rgb_array")
    (position, _), _ = env.reset(seed=0)
    full = torch.from_numpy(env.render()).permute(2, 0, 1)[None] / 255
    env.close()
    small = interpolate(full, (128, 128), mode="area")[0]
    assert worlds.render(position).dtype == torch.uint8
    assert mse_loss(pictures(position), small) < mse_loss(pictures(position + 0.1), small) / 10


def test_gymnasium_loads_late_and_leaves_no_trace():
    script = """
import os, sys
from manifold_steer import worlds
assert not {"gymnasium", "pygame"} & sys.modules.keys()

sys.modules["gymnasium"] = None  # makes importing it fail
try:
    worlds.play(1)
except ImportError as error:
    print(error)
del sys.modules["gymnasium"]

os.environ["SDL_AUDIODRIVER"] = os.environ["SDL_VIDEODRIVER"] = "no such driver"
os.environ.pop("PYGAME_HIDE_SUPPORT_PROMPT", None)
before = dict(os.environ)
worlds.play(1, steps=2)[0].frames
assert dict(os.environ) == before
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    (message,) = run.stdout.splitlines()
    assert 'pip install ".[world]"' in message


def test_real_frames_are_read_to_a_fraction_of_a_pixel():
    positions = torch.linspace(-1.2, 0.6, 98).view(2, 49)
    frames = worlds.render(positions)
    assert (worlds.car_position(frames) - positions).abs().max() < 0.004
    assert worlds.sharpness(frames).min() > 0.97


def test_ghosts_blur_and_an_empty_scene_are_not_sharp():
    left, right = pictures([-0.4, 0.4])
    scene = worlds.empty_scene()
    blurred = scene + avg_pool2d(left - scene, 9, stride=1, padding=4)
    assert worlds.sharpness((left + right) / 2) == pytest.approx(2 / 3, abs=0.03)
    assert worlds.sharpness(left + right - scene) < 0.7
    assert worlds.sharpness(blurred) < 0.8
    assert worlds.sharpness(scene) == 0
    assert worlds.car_position(scene).isfinite()


def test_a_cross_fade_reads_as_a_jump():
    left, right = pictures([-0.4, 0.4])
    fade = torch.stack([left.lerp(right, share) for share in (0.2, 0.4, 0.6, 0.8)])
    assert worlds.car_position(fade).tolist() == pytest.approx([-0.4, -0.4, 0.4, 0.4], abs=0.004)


def test_the_positions_gradient_points_the_way_the_car_moves():
    here, further = pictures([-0.5, -0.49])
    (gradient,) = torch.autograd.grad(worlds.car_position(here.requires_grad_()), here)
    assert (gradient * (further - here)).sum() > 0


@pytest.mark.parametrize("residual", ["scene", "frame"])
def test_the_three_pieces_make_up_the_model(episodes, residual):
    model = worlds.WorldModel(worlds.empty_scene(), residual)
    clips = worlds.clips(episodes, 2, 3)
    predicted, states = model(clips.frames, clips.actions)
    state = None
    for step in range(3):
        frame = worlds.as_float(clips.frames[:, step])
        state = model.cell(model.encoder(frame), clips.actions[:, step], state)
        torch.testing.assert_close(state, states[:, step])
        torch.testing.assert_close(model.decoder(state, frame), predicted[:, step])
    assert states.shape == (2, 3, 64)


@pytest.mark.parametrize(("residual", "kept"), [("scene", 0), ("frame", 1)])
def test_only_the_papers_decoder_keeps_its_input(residual, kept):
    frames = pictures([-0.4, 0.4])
    a, b = worlds.WorldModel(worlds.empty_scene(), residual).decoder(torch.ones(2, 64), frames)
    torch.testing.assert_close(a - b, kept * (frames[0] - frames[1]))


def test_a_short_training_learns_to_draw_the_car(tmp_path):
    model = tiny(tmp_path, recipe=worlds.Recipe(episodes=1, updates=250, batch=4, length=2))
    clips = worlds.clips(worlds.play(1), 32, 1, seed=1)

    def error(model):
        predicted, _ = model(clips.frames, clips.actions)
        return (worlds.car_position(predicted) - clips.positions).abs().median()

    assert error(model) < 0.03
    assert error(worlds.WorldModel(worlds.empty_scene())) > 0.1


def test_training_is_seeded_and_leaves_the_global_generator(tmp_path):
    before = torch.get_rng_state()
    first = tiny(tmp_path / "a")
    assert torch.equal(torch.get_rng_state(), before)
    with torch.random.fork_rng(devices=[]), torch.inference_mode():
        torch.rand(1)
        assert same_weights(first, tiny(tmp_path / "b"))
    assert not same_weights(first, tiny(tmp_path / "a", seed=1))


def test_the_cache_is_used_and_keyed(tmp_path):
    tiny(tmp_path)
    (path,) = tmp_path.iterdir()
    planted = worlds.WorldModel(worlds.empty_scene(), seed=7)
    save_file(planted.state_dict(), path)
    assert same_weights(planted, tiny(tmp_path))
    tiny(tmp_path, residual="frame")
    tiny(tmp_path, recipe=replace(TINY, updates=4))
    assert [path.suffix for path in tmp_path.iterdir()] == [".safetensors"] * 3


@pytest.mark.parametrize("damage", ["cut short", "other tensors", "not finite"])
def test_a_damaged_cache_is_trained_again(tmp_path, damage):
    trained = tiny(tmp_path)
    (path,) = tmp_path.iterdir()
    sound = path.read_bytes()
    if damage == "cut short":
        path.write_bytes(sound[:-100])
    elif damage == "other tensors":
        save_file({"weight": torch.ones(1)}, path)
    else:
        save_file({name: w * torch.nan for name, w in load_file(path).items()}, path)
    with pytest.warns(UserWarning, match="damaged"):
        assert same_weights(trained, tiny(tmp_path))
    assert path.read_bytes() == sound


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: worlds.play(0), "at least 1"),
        (lambda: worlds.play(1, seed=-1), "seed"),
        (lambda: worlds.clips(worlds.play(1, steps=3), 1, 4), "4 steps"),
        (lambda: worlds.render([0.0, 0.7]), "no position 0.7"),
        (lambda: worlds.render(torch.nan), "no position nan"),
        (lambda: worlds.car_position(torch.ones(128, 128, 3)), "3, 128, 128"),
        (lambda: worlds.Recipe(updates=0), "updates"),
        (lambda: worlds.mountain_car(residual="paper"), "scene or frame"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_model_refuses_bad_actions():
    model = worlds.WorldModel(worlds.empty_scene())
    frames = worlds.render([[0.0, 0.1]])
    with pytest.raises(ValueError, match="Actions are"):
        model(frames, torch.tensor([[0, 3]]))
    with pytest.raises(ValueError, match=r"actions \[batch, step\]"):
        model(frames, torch.tensor([0, 1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "residual"), [(0, "scene"), (1, "scene"), (2, "scene"), (0, "frame")]
)
@torch.no_grad()
def test_the_trained_model_knows_unseen_episodes(episodes, seed, residual):
    model = worlds.mountain_car(seed, residual=residual, device="cpu")
    clips = worlds.clips(episodes, 100, 8)
    frames = worlds.as_float(clips.frames)
    predicted, _ = model(frames[:, :-1], clips.actions[:, :-1])
    copying = mse_loss(frames[:, 1:-1], frames[:, 2:])
    assert mse_loss(predicted[:, 1:], frames[:, 2:]) < 0.7 * copying

    seen = worlds.clips(worlds.play(seed=seed), 500, 1)[:, 0]
    probe = Ridge().fit(model.encoder(seen.frames), seen.positions)
    assert probe.score(model.encoder(frames[:, -1]), clips.positions[:, -1]) >= 0.95
