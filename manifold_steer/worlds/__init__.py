"""Mountain Car: episodes with exact labels, and a small world model trained on their frames."""

from manifold_steer.worlds.analysis import beliefs, far_pairs, pullback_sweep, stages
from manifold_steer.worlds.concepts import position, position_velocity, unseen
from manifold_steer.worlds.model import WorldModel
from manifold_steer.worlds.pixels import PLACES, car_match, car_position, read_car, sharpness
from manifold_steer.worlds.rollouts import Rollout, as_float, clips, empty_scene, play, render
from manifold_steer.worlds.training import Recipe, mountain_car

__all__ = [
    "PLACES",
    "Recipe",
    "Rollout",
    "WorldModel",
    "as_float",
    "beliefs",
    "car_match",
    "car_position",
    "clips",
    "empty_scene",
    "far_pairs",
    "mountain_car",
    "play",
    "position",
    "position_velocity",
    "pullback_sweep",
    "read_car",
    "render",
    "sharpness",
    "stages",
    "unseen",
]
