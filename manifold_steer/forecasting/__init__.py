"""Steering time-series forecasters, and surveying what they hold."""
