"""Priors on partitions: the formulas, their simulation, and NumPyro distributions over them."""
