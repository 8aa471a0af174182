from . import concepts, signals, worlds
from .clouds.scores import score
from .clouds.topology import Discovery, discover
from .concepts import Concept
from .evaluation.compare import compare
from .evaluation.comparison import Comparison
from .evaluation.isometry import Isometry, isometry
from .forecasting.move import move
from .forecasting.moved import Move, Moves
from .forecasting.survey import Survey, sweep
from .forecasting.tracking import Tracker, track
from .manifolds.fit import fit
from .manifolds.generate import generate
from .manifolds.manifold import Manifold
from .manifolds.paths import Path, Pullback, Route, Trip
from .manifolds.read import Reading, read
from .manifolds.scan import Scan, scan
from .manifolds.steer import steer
from .manifolds.steering import steering
from .manifolds.storage import load
from .manifolds.trajectory import Trajectory
from .manifolds.tune import tune
from .running.features import features
from .running.processes import alone, data_parallel
from .running.readout import Readout
from .running.registry import wrap

__all__ = [
    "Comparison",
    "Concept",
    "Discovery",
    "Isometry",
    "Manifold",
    "Move",
    "Moves",
    "Path",
    "Pullback",
    "Reading",
    "Readout",
    "Route",
    "Scan",
    "Survey",
    "Tracker",
    "Trajectory",
    "Trip",
    "alone",
    "compare",
    "concepts",
    "data_parallel",
    "discover",
    "features",
    "fit",
    "generate",
    "isometry",
    "load",
    "move",
    "read",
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
