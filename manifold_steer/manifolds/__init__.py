"""Fitting a manifold, steering with it, and saving it."""
