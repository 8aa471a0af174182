"""Scores, baselines and verdicts."""
