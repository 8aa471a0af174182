"""One module for each backend, found through the `manifold_steer.adapters` entry points."""
