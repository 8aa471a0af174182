"""The adapter protocol, and all that fits and steers through it."""
