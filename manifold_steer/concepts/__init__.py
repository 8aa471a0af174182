"""Concepts: the class, and the built-in ones."""

from manifold_steer.concepts.builtin import ages, letters, months, weekday_steps, weekdays
from manifold_steer.concepts.builtin_texts import emotions, seasons, sentiment
from manifold_steer.concepts.concept import Concept
from manifold_steer.concepts.graphs import Graph, cylinder, grid, torus

__all__ = [
    "Concept",
    "Graph",
    "ages",
    "cylinder",
    "emotions",
    "grid",
    "letters",
    "months",
    "seasons",
    "sentiment",
    "torus",
    "weekday_steps",
    "weekdays",
]
