"""Find the car in a frame by laying real pictures of it over the frame. No model takes part."""

import functools
from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor

from manifold_steer.worlds.rollouts import HIGH, LOW, empty_scene, ink, render

_SPACING = 0.005
"""A third of a pixel, so that a real car matches some place almost exactly."""
PLACES = torch.linspace(LOW, HIGH, round((HIGH - LOW) / _SPACING) + 1, device="cpu")
"""The positions `[place]` at which `car_match` looks for the car."""
VELOCITY_FRAMES = 6
"""How many frames a velocity is read from."""

_BEHAVIOR_STRIDE = 5
"""Behavior keeps every fifth place, which still puts several under one car."""
_MATCH_FLOOR = 1e-4
"""Added to every match, so that a frame with no car gives a flat distribution."""


def car_match(frames: Tensor) -> Tensor:
    """Measure how well frames show one car at each of `PLACES`.

    Args:
        frames: `[..., 3, 128, 128]`, as uint8 or as floats in [0, 1].

    Returns:
        `[..., place]`: 2 a·b / (a·a + b·b), where a is the frame's ink and b is that of a real
        frame. It is 1 for the same picture, and 0 where nothing overlaps.

    Example:
        >>> round(PLACES[car_match(render(0.25)).argmax()].item(), 3)
        0.25
    """
    seen = _car_ink(frames)
    cars, car_sizes = _real_cars()
    overlap = seen @ cars.to(seen).T
    seen_size = seen.square().sum(-1, keepdim=True)
    return 2 * overlap / (seen_size + car_sizes.to(seen))


def car_position(frames: Tensor) -> Tensor:
    """Read where the clearest car in each frame is. Gradients pass through it.

    Of two ghosts it gives the stronger. A centre of mass would lie between them, and would read a
    cross-fade as smooth motion.

    Args:
        frames: `[..., 3, 128, 128]`, as uint8 or as floats in [0, 1].

    Returns:
        Positions `[...]`. They mean nothing where `sharpness` is near 0.

    Example:
        >>> round(car_position(render(-0.4)).item(), 2)
        -0.4
    """
    return _best_position(car_match(frames))


def sharpness(frames: Tensor) -> Tensor:
    """Measure how like one real car each frame is.

    Args:
        frames: `[..., 3, 128, 128]`, as uint8 or as floats in [0, 1].

    Returns:
        `[...]`: about 1 for a real frame, 2/3 for two ghosts of half strength, and 0 for no car.

    Example:
        >>> sharpness(empty_scene()).item()
        0.0
    """
    return car_match(frames).amax(-1)


def read_car(frames: Tensor, quantities: Sequence[str] = ()) -> dict[str, Tensor]:
    """Read what a run of predicted frames shows.

    Args:
        frames: `[row, step, 3, 128, 128]`.
        quantities: "position", "velocity" or both. Position is read from the first frame, and
            velocity from the first six.

    Returns:
        "behavior", a distribution over where the first frame has the car (and the sixth too, if
        velocity is asked for); the first frame's "sharpness" `[row]`; and, if any quantities were
        asked for, "coordinates" `[row, quantity]`.

    Example:
        >>> frames = render([[0.0, 0.02, 0.04, 0.06, 0.08, 0.1]])
        >>> round(read_car(frames, ["velocity"])["coordinates"].item(), 2)
        0.02
    """
    for quantity in quantities:
        if quantity not in ("position", "velocity"):
            raise ValueError(f"Frames show position and velocity, not {quantity!r}.")
    needs_velocity = "velocity" in quantities
    step_count = VELOCITY_FRAMES if needs_velocity else 1
    if frames.shape[1] < step_count:
        raise ValueError(
            f"Velocity takes a horizon of {step_count} or more, not {frames.shape[1]}."
        )

    match = car_match(frames[:, :step_count])  # [row, step, place]
    behavior_steps = [0, -1] if needs_velocity else [0]
    coarse_match = match[:, behavior_steps, ::_BEHAVIOR_STRIDE]
    weights = rearrange(coarse_match, "row step place -> row (step place)") + _MATCH_FLOOR
    outputs = {
        "behavior": weights / weights.sum(1, keepdim=True),
        "sharpness": match[:, 0].amax(1),
    }
    if quantities:
        positions = _best_position(match)
        measured = {"position": positions[:, 0]}
        if needs_velocity:
            measured["velocity"] = _first_velocity(positions)
        outputs["coordinates"] = torch.stack([measured[name] for name in quantities], dim=1)
    return outputs


def _best_position(match: Tensor) -> Tensor:
    """The top of a parabola through the best place and its two neighbours."""
    best = match.argmax(-1).clamp(1, len(PLACES) - 2)
    neighbourhood = best[..., None] + torch.arange(-1, 2, device=best.device)
    left, middle, right = match.gather(-1, neighbourhood).unbind(-1)
    curvature = 2 * middle - left - right
    offset = (right - left) / (2 * curvature).clamp(min=1e-6)
    return PLACES.to(match)[best] + _SPACING * offset.clamp(-1, 1)


def _first_velocity(positions: Tensor) -> Tensor:
    """The velocity `[row]` at the first of some positions `[row, step]`, by least squares."""
    # Gymnasium updates the velocity and then the position. So under a steady force a, the car is
    # v t + a t (t + 1) / 2 further on after t steps.
    t = torch.arange(positions.shape[1], dtype=torch.float64, device="cpu")
    terms = torch.stack([torch.ones_like(t), t, t * (t + 1) / 2], dim=1)
    velocity_weights = torch.linalg.pinv(terms)[1]
    return positions @ velocity_weights.to(positions.dtype).to(positions.device)


def _car_ink(frames: Tensor) -> Tensor:
    """The ink `[..., pixel]` that could be a car's. What is lighter than the scene is not."""
    darker = ink(frames, empty_scene().to(frames.device)).clamp(min=0)
    return rearrange(darker, "... y x -> ... (y x)")


@functools.cache
def _real_cars() -> tuple[Tensor, Tensor]:
    """The ink of a real car at each place `[place, pixel]`, and its squared norm `[place]`."""
    # A tensor first made under inference mode could not take part in a later backward pass.
    with torch.inference_mode(False):
        cars = _car_ink(render(PLACES))
        return cars, cars.square().sum(-1)
