"""Where the car is and how fast it goes, as concepts. An input is `(frames, actions)`."""

from collections.abc import Callable
from typing import Any

import torch

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept, Example
from manifold_steer.worlds.pixels import VELOCITY_FRAMES
from manifold_steer.worlds.rollouts import COAST, Rollout, clips, play

_HELD_OUT = 8  # few, since their frames are saved with a manifold
_WATCHED = 3  # frames from which the state can tell the velocity


def unseen(episodes: int = 20, *, seed: int = 0) -> list[Rollout]:
    """Episodes that neither `mountain_car` nor a concept's fit plays, at any ordinary seed."""
    return play(episodes, seed=2**40 + limits.count("seed", seed, 0))


def position(examples: int = 1500, *, seed: int = 0) -> Concept:
    """Single frames, labelled with the car's position. Fit it at `layer="encoder"`."""

    def example(clip: Rollout) -> Example:
        return (clip.frames, clip.actions), clip.positions.item()

    axes = ["position"]
    return _concept(
        example, 1, examples, seed, name="position", axes=axes, bins=100, about={"reads": axes}
    )


def position_velocity(examples: int = 1500, *, seed: int = 0) -> Concept:
    """Clips, labelled with the position and velocity that follow. Fit it at `layer="state"`.

    The state is what the next frame is drawn from, so that is the step it describes. Velocity
    shows only over several frames: the model rolls forward, with the car coasting.
    """

    def example(clip: Rollout) -> Example:
        actions = torch.cat([clip.actions[:-1], torch.tensor([COAST])])
        return (clip[:-1].frames, actions), (clip.positions[-1].item(), clip.velocities[-1].item())

    axes = ["position", "velocity"]
    return _concept(
        example,
        _WATCHED + 1,
        examples,
        seed,
        name="position and velocity",
        domain=("line", "line"),
        axes=axes,
        bins=(40, 6),
        about={"reads": axes, "horizon": VELOCITY_FRAMES},
    )


def _concept(
    example: Callable[[Rollout], Example], length: int, count: int, seed: int, **options: Any
) -> Concept:
    fitted = clips(play(seed=seed), limits.count("examples", count, 2), length, seed=seed)
    # One clip from each episode, so that they are independent.
    held_out = [
        clips([episode], 1, length, seed=i)[0]
        for i, episode in enumerate(unseen(_HELD_OUT, seed=seed))
    ]
    return Concept(
        [example(fitted[i]) for i in range(count)], held_out=map(example, held_out), **options
    )
