"""Language models on NDIF."""
