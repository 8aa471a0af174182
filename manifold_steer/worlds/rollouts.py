"""Episodes of Gymnasium's Mountain Car, and the frames that its renderer draws of them."""

import contextlib
import functools
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifold_steer.extras import require

SIZE = 128
"""The height and width of a frame."""
LEFT, COAST, RIGHT = ACTIONS = (0, 1, 2)
LOW, HIGH = -1.2, 0.6
"""The ends of the track."""

# A frame depends on the position alone. Drawing at whole thousandths, a fourteenth of a pixel,
# lets 1,801 pictures serve any number of episodes.
_TICKS = 1000


@dataclass(frozen=True)
class Rollout:
    """One episode `[step]` or a batch of clips `[clip, step]`. Action t leads to step t + 1."""

    positions: Tensor
    velocities: Tensor
    actions: Tensor

    @functools.cached_property
    def frames(self) -> Tensor:
        """uint8 `[..., step, 3, 128, 128]`, drawn when first asked for: 48 KiB each."""
        return render(self.positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> "Rollout":
        return Rollout(self.positions[index], self.velocities[index], self.actions[index])


def play(episodes: int = 100, *, seed: int = 0, steps: int = 200) -> list[Rollout]:
    """Play episodes, each of which ends at the flag or after `steps` steps.

    Seven in ten push along the velocity, with 40% of actions random. The others swing between
    full left and full right, and turn every 5 to 25 steps.
    """
    if episodes < 1 or steps < 1:
        raise ValueError(f"episodes and steps must be at least 1, not {episodes} and {steps}.")
    if seed < 0:
        raise ValueError(f"seed must not be negative, but is {seed}.")
    env = _environment()
    played = []
    for episode in range(episodes):
        rng = np.random.default_rng([seed, episode])
        policy = _swinging(rng) if episode % 10 in (2, 5, 8) else _pumping(rng)
        (position, velocity), _ = env.reset(seed=int(rng.integers(2**31)))
        record, finished = [], False
        for step in range(steps):
            action = policy(step, velocity)
            record.append((position, velocity, action))
            if finished:
                break
            (position, velocity), _, finished, _, _ = env.step(action)
        positions, velocities, actions = torch.from_numpy(np.array(record, dtype=np.float32).T)
        played.append(Rollout(positions, velocities, actions.long()))
    return played


def clips(episodes: Sequence[Rollout], count: int, length: int, *, seed: int = 0) -> Rollout:
    """Draw runs of consecutive steps `[count, length]`, with replacement.

    The car spends most of its time in the valley, so rare places are drawn more often: the
    clips' last positions are spread about evenly over the part of the track that was visited.
    """
    if count < 1 or length < 1:
        raise ValueError(f"count and length must be at least 1, not {count} and {length}.")
    usable = [episode for episode in episodes if len(episode) >= length]
    if not usable:
        raise ValueError(f"No episode has the {length} steps that a clip needs.")
    windows = Rollout(
        *(
            torch.cat([getattr(episode, name).unfold(0, length, 1) for episode in usable])
            for name in ("positions", "velocities", "actions")
        )
    )
    _, stretch, visits = (windows.positions[:, -1] // 0.1).unique(
        return_inverse=True, return_counts=True
    )
    generator = torch.Generator().manual_seed(seed)
    return windows[torch.multinomial(1 / visits[stretch], count, True, generator=generator)]


def render(positions: Tensor | Sequence[float] | float) -> Tensor:
    """The car at each position `[...]`, to the nearest 0.001: uint8 `[..., 3, 128, 128]`."""
    ticks = (torch.as_tensor(positions, dtype=torch.float64, device="cpu") * _TICKS).round()
    on_track = (ticks >= LOW * _TICKS) & (ticks <= HIGH * _TICKS)
    if not on_track.all():
        stray = ticks[~on_track][0].item() / _TICKS
        raise ValueError(f"The track runs from {LOW} to {HIGH}, so there is no position {stray}.")
    frames = torch.empty(*ticks.shape, 3, SIZE, SIZE, dtype=torch.uint8)
    for frame, tick in zip(frames.view(-1, 3, SIZE, SIZE), ticks.flatten().tolist(), strict=True):
        frame.copy_(_draw(tick))
    return frames


def empty_scene() -> Tensor:
    """The hill and the flag with no car: float `[3, 128, 128]` in [0, 1]."""
    return as_float(_draw((LOW - 1) * _TICKS))  # parked out of sight


def as_float(frames: Tensor) -> Tensor:
    """Frames as a model takes them: uint8 becomes float32 in [0, 1], and floats stay."""
    return frames.float().div_(255) if frames.dtype == torch.uint8 else frames


def ink(frames: Tensor, scene: Tensor) -> Tensor:
    """How much darker than the empty scene frames `[..., 3, 128, 128]` are: `[..., 128, 128]`.

    The car is black and grey, so this one channel holds all of it.
    """
    if frames.shape[-3:] != (3, SIZE, SIZE):
        raise ValueError(f"Frames must be [..., 3, {SIZE}, {SIZE}], not {list(frames.shape)}.")
    return scene.mean(-3) - as_float(frames).mean(-3)


def _pumping(rng: np.random.Generator) -> Callable[[int, float], int]:
    def policy(step: int, velocity: float) -> int:
        if rng.random() < 0.4:
            return int(rng.integers(len(ACTIONS)))
        return RIGHT if velocity >= 0 else LEFT

    return policy


def _swinging(rng: np.random.Generator) -> Callable[[int, float], int]:
    period = int(rng.integers(5, 26))
    return lambda step, velocity: (LEFT, RIGHT)[step // period % 2]


@functools.cache
def _draw(tick: float) -> Tensor:
    env = _easel()
    env.state = (tick / _TICKS, 0.0)
    env.render()
    _, pygame = _libraries()
    # Averaging, unlike picking pixels, keeps the car's place to a fraction of a pixel.
    small = pygame.transform.smoothscale(env.screen, (SIZE, SIZE))
    return torch.from_numpy(pygame.surfarray.array3d(small).T.copy())


@functools.cache
def _easel() -> Any:
    _, pygame = _libraries()
    env = _environment()
    # With a surface of its own, the renderer never starts a video driver.
    env.screen = pygame.Surface((env.screen_width, env.screen_height))
    return env


def _environment() -> Any:
    gymnasium, _ = _libraries()
    return gymnasium.make("MountainCar-v0", render_mode="rgb_array").unwrapped


@functools.cache
def _libraries() -> tuple[Any, Any]:
    require("gymnasium", "world")
    require("pygame", "world")
    # Importing these sets SDL variables, which the user's other programs would inherit.
    before = dict(os.environ)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            import gymnasium
            import pygame
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    return gymnasium, pygame
