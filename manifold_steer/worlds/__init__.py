"""Mountain Car: episodes with exact labels, and a small world model trained on their frames."""

from manifold_steer.worlds.model import WorldModel
from manifold_steer.worlds.pixels import PLACES, car_match, car_position, sharpness
from manifold_steer.worlds.rollouts import Rollout, as_float, clips, empty_scene, play, render
from manifold_steer.worlds.training import Recipe, mountain_car

__all__ = [
    "PLACES",
    "Recipe",
    "Rollout",
    "WorldModel",
    "as_float",
    "car_match",
    "car_position",
    "clips",
    "empty_scene",
    "mountain_car",
    "play",
    "render",
    "sharpness",
]
