"""Find the car in a frame by laying real pictures of it over the frame. No model takes part."""

import functools

import torch
from torch import Tensor

from manifold_steer.worlds.rollouts import HIGH, LOW, empty_scene, ink, render

_SPACING = 0.005  # a third of a pixel, so that a real car matches some place almost exactly
PLACES = torch.linspace(LOW, HIGH, round((HIGH - LOW) / _SPACING) + 1)
"""The positions `[place]` at which `car_match` looks for the car."""


def car_match(frames: Tensor) -> Tensor:
    """How well frames `[..., 3, 128, 128]` show one car at each of `PLACES`: `[..., place]`.

    The score is 2 a·b / (a·a + b·b), where a is the frame's ink and b that of a real frame. It
    is 1 for the same picture and 0 for no overlap. Frames are uint8, or floats in [0, 1].
    """
    seen = _ink(frames)
    cars = _cars().to(seen)
    return 2 * seen @ cars.T / (seen.square().sum(-1, keepdim=True) + cars.square().sum(-1))


def car_position(frames: Tensor) -> Tensor:
    """Where the clearest car in each frame is, `[...]`. Differentiable.

    Of two ghosts this gives the stronger. A centre of mass would lie between them, and would
    read a cross-fade as smooth motion. The result means nothing where `sharpness` is near 0.
    """
    match = car_match(frames)
    # The top of a parabola through the best place and its neighbours.
    best = match.argmax(-1).clamp(1, len(PLACES) - 2)
    around = best[..., None] + torch.arange(-1, 2, device=best.device)
    left, middle, right = match.gather(-1, around).unbind(-1)
    offset = (right - left) / (2 * (2 * middle - left - right)).clamp(min=1e-6)
    return PLACES.to(match)[best] + _SPACING * offset.clamp(-1, 1)


def sharpness(frames: Tensor) -> Tensor:
    """How like one real car each frame is, `[...]`.

    About 1 for a real frame, 2/3 for two ghosts of half strength, and 0 for no car.
    """
    return car_match(frames).amax(-1)


def _ink(frames: Tensor) -> Tensor:
    """`[..., pixel]`. What is lighter than the scene is no part of a car."""
    return ink(frames, empty_scene().to(frames.device)).clamp(min=0).flatten(-2)


@functools.cache
def _cars() -> Tensor:
    # A tensor first made under inference mode could not take part in a later backward pass.
    with torch.inference_mode(False):
        return _ink(render(PLACES))
