"""Concepts of texts: fitting a dial, sizing it, tuning it, and generating with it."""
