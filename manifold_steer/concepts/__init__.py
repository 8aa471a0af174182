"""Concepts: the class, and the built-in ones."""

from manifold_steer.concepts.concept import Concept

__all__ = ["Concept"]
