from . import concepts, signals, worlds
from .api import compare, features, fit, move, scan, steer, steering, sweep, tune, wrap
from .concepts import Concept
from .evaluation.cloud import score
from .evaluation.comparison import Comparison
from .evaluation.isometry import isometry
from .evaluation.topology import discover
from .evaluation.tracking import Tracker, track
from .steering.manifold import Manifold
from .steering.processes import alone
from .steering.pullback import Pullback
from .steering.steer import Trajectory
from .steering.storage import load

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
