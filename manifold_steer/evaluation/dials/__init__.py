"""`compare` for a manifold of texts: generate with it and with its baselines, then judge."""
