"""Domains, splines, subspaces and paths: tensors in, tensors out, no model."""
