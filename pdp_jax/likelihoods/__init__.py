"""Cluster likelihoods: the protocol that the engines use, and the Gaussian family."""
