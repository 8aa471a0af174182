"""The separate claims that make up a verdict, each with its own test and least effect.

They take plain tensors, so they serve any way of scoring a steered model. docs/findings.md gives
each test in words.
"""

from manifold_steer.evaluation.findings.curve_helps import curve
from manifold_steer.evaluation.findings.declared_shape import shape
from manifold_steer.evaluation.findings.errors import Errors
from manifold_steer.evaluation.findings.finding import Finding, untested
from manifold_steer.evaluation.findings.left_out import Arrivals, unseen
from manifold_steer.evaluation.findings.own_order import order
from manifold_steer.evaluation.findings.summary import claims_geometry, to_frame, to_text, verdict
from manifold_steer.evaluation.findings.task_done import task
from manifold_steer.evaluation.findings.write_steers import steers
from manifold_steer.evaluation.layout import Layout

__all__ = [
    "Arrivals",
    "Errors",
    "Finding",
    "Layout",
    "claims_geometry",
    "curve",
    "order",
    "shape",
    "steers",
    "task",
    "to_frame",
    "to_text",
    "unseen",
    "untested",
    "verdict",
]
