"""Episodes of Gymnasium's Mountain Car, and the frames that its renderer draws of them."""

import contextlib
import functools
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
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

Policy = Callable[[int, float], int]
"""From the step's number and the car's velocity to an action."""
Rows = int | slice | Sequence[int] | Tensor

# A frame depends on the position alone. Drawing at whole thousandths, a fourteenth of a pixel,
# lets 1,801 pictures serve any number of episodes.
_TICKS_A_UNIT = 1000
_OUT_OF_SIGHT = LOW - 1
_STRETCH = 0.1
"""Clips are spread evenly over stretches of the track of this length."""
_SWINGING_OF_TEN = (2, 5, 8)
_RANDOM_ACTIONS = 0.4


@dataclass(frozen=True)
class Rollout:
    """One episode `[step]`, or a batch of clips `[clip, step]`. Index it as you would a tensor.

    Attributes:
        positions, velocities: The car's true state at each step.
        actions: 0 (left), 1 (coast) or 2 (right). The action at one step leads to the next step.

    Example:
        >>> episode = play(1)[0]
        >>> episode[:4].frames.shape
        torch.Size([4, 3, 128, 128])
    """

    positions: Tensor
    velocities: Tensor
    actions: Tensor

    @functools.cached_property
    def frames(self) -> Tensor:
        """uint8 `[..., step, 3, 128, 128]`. They take 48 KiB each, so they are drawn on demand."""
        return render(self.positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Rows | tuple[Rows, ...]) -> "Rollout":
        return Rollout(self.positions[index], self.velocities[index], self.actions[index])


def play(episodes: int = 100, *, seed: int = 0, steps: int = 200) -> list[Rollout]:
    """Play episodes of Mountain Car.

    Seven in ten push along the velocity, with 40% of their actions random. The others swing between
    full left and full right, and turn every 5 to 25 steps.

    Args:
        episodes: How many to play.
        seed: Fixes the starts and the actions.
        steps: An episode ends after this many steps, unless it reaches the flag first.

    Returns:
        A rollout for each episode.

    Example:
        >>> [len(episode) for episode in play(2, steps=50)]
        [50, 50]
    """
    if episodes < 1 or steps < 1:
        raise ValueError(f"episodes and steps must be at least 1, not {episodes} and {steps}.")
    if seed < 0:
        raise ValueError(f"seed must not be negative, but is {seed}.")
    environment = _new_environment()
    played = []
    for episode in range(episodes):
        generator = np.random.default_rng([seed, episode])
        swings = episode % 10 in _SWINGING_OF_TEN
        policy = _swinging_policy(generator) if swings else _pumping_policy(generator)
        played.append(_play_one(environment, policy, steps, seed=int(generator.integers(2**31))))
    return played


def clips(episodes: Sequence[Rollout], count: int, length: int, *, seed: int = 0) -> Rollout:
    """Draw runs of consecutive steps from episodes, with replacement.

    The car spends most of its time in the valley, so rare places are drawn more often. The clips'
    last positions are spread about evenly over the part of the track that was visited.

    Args:
        episodes: From `play` or `unseen`.
        count: How many clips to draw.
        length: The number of steps in each.
        seed: Fixes the draw.

    Returns:
        One rollout `[count, length]`.

    Example:
        >>> clips(play(2), count=5, length=4).actions.shape
        torch.Size([5, 4])
    """
    if count < 1 or length < 1:
        raise ValueError(f"count and length must be at least 1, not {count} and {length}.")
    usable = [episode for episode in episodes if len(episode) >= length]
    if not usable:
        raise ValueError(f"No episode has the {length} steps that a clip needs.")

    def windows(sequences: list[Tensor]) -> Tensor:
        return torch.cat([sequence.unfold(0, size=length, step=1) for sequence in sequences])

    every_clip = Rollout(
        positions=windows([episode.positions for episode in usable]),
        velocities=windows([episode.velocities for episode in usable]),
        actions=windows([episode.actions for episode in usable]),
    )
    last_stretch = every_clip.positions[:, -1] // _STRETCH
    _, stretch_of_clip, visits = last_stretch.unique(return_inverse=True, return_counts=True)
    chances = 1 / visits[stretch_of_clip]
    generator = torch.Generator().manual_seed(seed)
    return every_clip[torch.multinomial(chances, count, replacement=True, generator=generator)]


def render(positions: Tensor | Sequence[float] | float) -> Tensor:
    """Draw the car, with Gymnasium's own renderer.

    Args:
        positions: `[...]`, from -1.2 to 0.6. They are rounded to the nearest 0.001.

    Returns:
        Frames as uint8 `[..., 3, 128, 128]`, on the CPU.

    Example:
        >>> render([-0.4, 0.4]).shape
        torch.Size([2, 3, 128, 128])
    """
    ticks = (torch.as_tensor(positions, dtype=torch.float64, device="cpu") * _TICKS_A_UNIT).round()
    on_track = (ticks >= LOW * _TICKS_A_UNIT) & (ticks <= HIGH * _TICKS_A_UNIT)
    if not on_track.all():
        stray = ticks[~on_track][0].item() / _TICKS_A_UNIT
        raise ValueError(f"The track runs from {LOW} to {HIGH}, so there is no position {stray}.")
    frames = torch.empty(*ticks.shape, 3, SIZE, SIZE, dtype=torch.uint8, device="cpu")
    for frame, tick in zip(frames.view(-1, 3, SIZE, SIZE), ticks.flatten().tolist(), strict=True):
        frame.copy_(_draw(tick))
    return frames


def empty_scene() -> Tensor:
    """Draw the hill and the flag with no car.

    Returns:
        A frame `[3, 128, 128]` of floats in [0, 1].

    Example:
        >>> empty_scene().shape
        torch.Size([3, 128, 128])
    """
    return as_float(_draw(_OUT_OF_SIGHT * _TICKS_A_UNIT))


def as_float(frames: Tensor) -> Tensor:
    """Give frames as a model takes them.

    Args:
        frames: As uint8, or already as floats.

    Returns:
        For uint8, float32 in [0, 1]. Floats come back as they are.

    Example:
        >>> as_float(render(0.0)).dtype
        torch.float32
    """
    if frames.dtype == torch.uint8:
        return frames.float().div_(255)
    return frames


def ink(frames: Tensor, scene: Tensor) -> Tensor:
    """How much darker than the empty scene frames `[..., 3, 128, 128]` are: `[..., 128, 128]`.

    The car is black and grey, so this one channel holds all of it.
    """
    if frames.shape[-3:] != (3, SIZE, SIZE):
        raise ValueError(f"Frames must be [..., 3, {SIZE}, {SIZE}], not {list(frames.shape)}.")
    return scene.mean(-3) - as_float(frames).mean(-3)


def _play_one(environment: Any, policy: Policy, steps: int, seed: int) -> Rollout:
    (position, velocity), _ = environment.reset(seed=seed)
    history = []
    at_flag = False
    for step in range(steps):
        action = policy(step, velocity)
        history.append((position, velocity, action))
        if at_flag:
            break
        (position, velocity), _, at_flag, _, _ = environment.step(action)
    positions, velocities, actions = torch.from_numpy(np.array(history, dtype=np.float32).T)
    return Rollout(positions, velocities, actions.long())


def _pumping_policy(generator: np.random.Generator) -> Policy:
    def policy(step: int, velocity: float) -> int:
        if generator.random() < _RANDOM_ACTIONS:
            return int(generator.integers(len(ACTIONS)))
        return RIGHT if velocity >= 0 else LEFT

    return policy


def _swinging_policy(generator: np.random.Generator) -> Policy:
    steps_a_swing = int(generator.integers(5, 26))

    def policy(step: int, velocity: float) -> int:
        swing = step // steps_a_swing
        return LEFT if swing % 2 == 0 else RIGHT

    return policy


@functools.cache
def _draw(tick: float) -> Tensor:
    environment = _drawing_environment()
    environment.state = (tick / _TICKS_A_UNIT, 0.0)
    environment.render()
    _, pygame = _gymnasium_and_pygame()
    # Averaging, unlike picking pixels, keeps the car's place to a fraction of a pixel.
    small = pygame.transform.smoothscale(environment.screen, (SIZE, SIZE))
    channels_first = pygame.surfarray.array3d(small).T
    return torch.from_numpy(channels_first.copy())


@functools.cache
def _drawing_environment() -> Any:
    _, pygame = _gymnasium_and_pygame()
    environment = _new_environment()
    # With a surface of its own, the renderer never starts a video driver.
    environment.screen = pygame.Surface((environment.screen_width, environment.screen_height))
    return environment


def _new_environment() -> Any:
    gymnasium, _ = _gymnasium_and_pygame()
    return gymnasium.make("MountainCar-v0", render_mode="rgb_array").unwrapped


@functools.cache
def _gymnasium_and_pygame() -> tuple[ModuleType, ModuleType]:
    require("gymnasium", "world")
    require("pygame", "world")
    # Importing these prints a greeting, and sets SDL variables that the user's other programs
    # would inherit.
    variables_before = dict(os.environ)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            import gymnasium
            import pygame
    finally:
        for name in os.environ.keys() - variables_before.keys():
            del os.environ[name]
        os.environ.update(variables_before)
    return gymnasium, pygame
