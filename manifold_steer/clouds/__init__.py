"""Scores and topology of any point cloud. These need no model."""
