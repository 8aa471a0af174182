"""Where the car is and how fast it goes, as concepts. An input is `(frames, actions)`."""

import torch

from manifold_steer import limits
from manifold_steer.concepts.concept import Concept, Example
from manifold_steer.worlds.pixels import VELOCITY_FRAMES
from manifold_steer.worlds.rollouts import COAST, Rollout, clips, play

_HELD_OUT_CLIPS = 8
"""They are few, since their frames are saved with a manifold."""
_FRAMES_WATCHED = 3
"""From this many frames, the state can tell the velocity."""
_UNSEEN_SEEDS = 2**40


def unseen(episodes: int = 20, *, seed: int = 0) -> list[Rollout]:
    """Play episodes that neither training nor a concept's fit plays, at any ordinary seed.

    Args:
        episodes: How many to play.
        seed: Fixes the starts and the actions.

    Returns:
        A rollout for each episode.

    Example:
        >>> clips(unseen(2), count=3, length=4).frames.shape
        torch.Size([3, 4, 3, 128, 128])
    """
    return play(episodes, seed=_UNSEEN_SEEDS + limits.count("seed", seed, 0))


def position(examples: int = 1500, *, seed: int = 0) -> Concept:
    """Make the concept of the car's position. Fit it at `layer="encoder"`.

    Args:
        examples: How many single frames to fit on.
        seed: Fixes the episodes, and the frames drawn from them.

    Returns:
        A concept on a line. It holds out eight frames from unseen episodes.

    Example:
        >>> manifold = ms.fit(ms.worlds.mountain_car(), position(), "encoder")  # doctest: +SKIP
    """

    def example(clip: Rollout) -> Example:
        return (clip.frames, clip.actions), clip.positions.item()

    fitted, held_out = _fitted_and_held_out(examples, length=1, seed=seed)
    return Concept(
        [example(clip) for clip in fitted],
        held_out=[example(clip) for clip in held_out],
        name="position",
        axes=["position"],
        bins=100,
        about={"reads": ["position"]},
    )


def position_velocity(examples: int = 1500, *, seed: int = 0) -> Concept:
    """Make the concept of the car's position and velocity. Fit it at `layer="state"`.

    The next frame is drawn from the state, so a clip is labelled with the step that follows it.
    Velocity shows only over several frames, so the model rolls forward with the car coasting.

    Args:
        examples: How many clips of three frames to fit on.
        seed: Fixes the episodes, and the clips drawn from them.

    Returns:
        A concept on a plane. It holds out eight clips from unseen episodes.

    Example:
        >>> model = ms.worlds.mountain_car()  # doctest: +SKIP
        >>> surface = ms.fit(model, position_velocity(), "state")  # doctest: +SKIP
    """

    def example(clip: Rollout) -> Example:
        watched, following = clip[:-1], clip[-1]
        actions = torch.cat([watched.actions, watched.actions.new_tensor([COAST])])
        return (watched.frames, actions), (following.positions.item(), following.velocities.item())

    fitted, held_out = _fitted_and_held_out(examples, length=_FRAMES_WATCHED + 1, seed=seed)
    axes = ["position", "velocity"]
    return Concept(
        [example(clip) for clip in fitted],
        held_out=[example(clip) for clip in held_out],
        name="position and velocity",
        domain=("line", "line"),
        axes=axes,
        bins=(40, 6),
        about={"reads": axes, "horizon": VELOCITY_FRAMES},
    )


def _fitted_and_held_out(count: int, length: int, seed: int) -> tuple[list[Rollout], list[Rollout]]:
    fitted = clips(play(seed=seed), limits.count("examples", count, 2), length, seed=seed)
    # Each held-out clip comes from an episode of its own, so that they are independent.
    held_out = [
        clips([episode], 1, length, seed=index)[0]
        for index, episode in enumerate(unseen(_HELD_OUT_CLIPS, seed=seed))
    ]
    return [fitted[index] for index in range(count)], held_out
