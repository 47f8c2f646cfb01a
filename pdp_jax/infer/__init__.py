"""Inference for NumPyro models that hold a partition prior."""
