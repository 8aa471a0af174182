"""The `manifold-steer` command."""
