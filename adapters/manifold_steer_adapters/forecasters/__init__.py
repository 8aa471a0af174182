"""Time-series forecasters."""
