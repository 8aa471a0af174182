"""Synthetic series with exact labels; see docs/signals.md."""

from manifold_steer.signals import factors
from manifold_steer.signals.components import COMPONENTS, Component, Window, component, sine
from manifold_steer.signals.parameters import (
    RATE,
    EventTime,
    Frequency,
    Parameter,
    Phase,
    SignedLog,
)
from manifold_steer.signals.process import Process, State, View
from manifold_steer.signals.readouts import estimate
from manifold_steer.signals.series import as_series, next_dates, read_series
from manifold_steer.signals.shapes import SHAPES, shape
from manifold_steer.signals.sweeps import Sweep

__all__ = [
    "COMPONENTS",
    "RATE",
    "SHAPES",
    "Component",
    "EventTime",
    "Frequency",
    "Parameter",
    "Phase",
    "Process",
    "SignedLog",
    "State",
    "Sweep",
    "View",
    "Window",
    "as_series",
    "component",
    "estimate",
    "factors",
    "next_dates",
    "read_series",
    "shape",
    "sine",
]
