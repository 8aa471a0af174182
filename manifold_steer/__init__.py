"""Fit the shape of a concept in a model, and steer along it."""
