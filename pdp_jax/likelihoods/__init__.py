"""Cluster likelihoods: the protocol that the engines use, and the families for tables."""
