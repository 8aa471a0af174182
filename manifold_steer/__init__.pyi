from . import concepts, signals, worlds
from .api import compare, features, fit, move, scan, steer, steering, sweep, tune, wrap
from .clouds.scores import score
from .clouds.topology import discover
from .concepts import Concept
from .evaluation.comparison import Comparison
from .evaluation.isometry import isometry
from .forecasting.tracking import Tracker, track
from .manifolds.manifold import Manifold
from .manifolds.pullback import Pullback
from .manifolds.steer import Trajectory
from .manifolds.storage import load
from .running.processes import alone

__all__ = [
    "Comparison",
    "Concept",
    "Manifold",
    "Pullback",
    "Tracker",
    "Trajectory",
    "alone",
    "compare",
    "concepts",
    "discover",
    "features",
    "fit",
    "isometry",
    "load",
    "move",
    "scan",
    "score",
    "signals",
    "steer",
    "steering",
    "sweep",
    "track",
    "tune",
    "worlds",
    "wrap",
]
