"""Find the car in a frame by laying real pictures of it over the frame. No model takes part."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from manifold_steer.worlds.rollouts import HIGH, LOW, empty_scene, ink, render

_SPACING = 0.005  # a third of a pixel, so that a real car matches some place almost exactly
PLACES = torch.linspace(LOW, HIGH, round((HIGH - LOW) / _SPACING) + 1)
"""The positions `[place]` at which `car_match` looks for the car."""
_COARSE = 5  # behavior keeps every fifth place, which still puts several under one car
VELOCITY_FRAMES = 6


def car_match(frames: Tensor) -> Tensor:
    """How well frames `[..., 3, 128, 128]` show one car at each of `PLACES`: `[..., place]`.

    The score is 2 a·b / (a·a + b·b), where a is the frame's ink and b that of a real frame. It
    is 1 for the same picture and 0 for no overlap. Frames are uint8, or floats in [0, 1].
    """
    seen = _ink(frames)
    cars, sizes = (x.to(seen) for x in _cars())
    return 2 * (seen @ cars.T) / (seen.square().sum(-1, keepdim=True) + sizes)


def car_position(frames: Tensor) -> Tensor:
    """Where the clearest car in each frame is, `[...]`. Differentiable.

    Of two ghosts this gives the stronger. A centre of mass would lie between them, and would
    read a cross-fade as smooth motion. The result means nothing where `sharpness` is near 0.
    """
    return _peak(car_match(frames))


def _peak(match: Tensor) -> Tensor:
    """The top of a parabola through the best place and its neighbours."""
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


def read_car(frames: Tensor, quantities: Sequence[str] = ()) -> dict[str, Tensor]:
    """What a run of predicted frames `[row, step, 3, 128, 128]` shows, as a readout gives it.

    "behavior" is a distribution over where the first frame has the car, and "coordinates" holds
    the `quantities` asked for: "position", "velocity" or both. Velocity takes the first
    `VELOCITY_FRAMES` frames, and the last of those then joins the behavior.
    """
    if unknown := set(quantities) - {"position", "velocity"}:
        raise ValueError(f"Frames show position and velocity, not {unknown.pop()!r}.")
    count = VELOCITY_FRAMES if "velocity" in quantities else 1
    if frames.shape[1] < count:
        raise ValueError(f"Velocity takes a horizon of {count} or more, not {frames.shape[1]}.")
    match = car_match(frames[:, :count])
    # The floor makes a frame with no car a flat distribution.
    shares = match[:, sorted({0, count - 1}), ::_COARSE].flatten(1) + 1e-4
    outputs = {"behavior": shares / shares.sum(1, keepdim=True), "sharpness": match[:, 0].amax(1)}
    places = _peak(match)  # [row, step]
    found = {"position": places[:, 0]}
    if count > 1:
        # Gymnasium updates the velocity, then the position. So under a steady force a, the car
        # is v t + a t (t + 1) / 2 further on after t steps.
        t = torch.arange(count, dtype=torch.float64)
        law = torch.stack([t**0, t, t * (t + 1) / 2], 1)
        found["velocity"] = places @ torch.linalg.pinv(law)[1].to(places)
    if quantities:
        outputs["coordinates"] = torch.stack([found[name] for name in quantities], 1)
    return outputs


def _ink(frames: Tensor) -> Tensor:
    """`[..., pixel]`. What is lighter than the scene is no part of a car."""
    return ink(frames, empty_scene().to(frames.device)).clamp(min=0).flatten(-2)


@functools.cache
def _cars() -> tuple[Tensor, Tensor]:
    """The ink of a real car at each place `[place, pixel]`, and its squared norm `[place]`."""
    # A tensor first made under inference mode could not take part in a later backward pass.
    with torch.inference_mode(False):
        cars = _ink(render(PLACES))
        return cars, cars.square().sum(-1)
