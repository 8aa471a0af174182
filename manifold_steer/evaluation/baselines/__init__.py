"""The rows that a sceptic would ask for beside the manifold. Each is a `Path`."""

from manifold_steer.evaluation.baselines.jacobian import Jacobian
from manifold_steer.evaluation.baselines.norm_matched import NormMatched
from manifold_steer.evaluation.baselines.off_manifold import OffManifold
from manifold_steer.evaluation.baselines.paper_linear import PaperLinear
from manifold_steer.evaluation.baselines.probe import AlongProbe
from manifold_steer.evaluation.baselines.shuffled import Shuffled
from manifold_steer.evaluation.baselines.unsteered import Unsteered

BASELINES = (
    NormMatched(),
    PaperLinear(),
    Shuffled(),
    OffManifold(),
    AlongProbe(),
    Jacobian(),
    Unsteered(),
)
