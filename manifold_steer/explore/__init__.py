"""The live page of `manifold-steer explore`."""
