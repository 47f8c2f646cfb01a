"""Clustering of documents, from a sparse matrix of word counts."""
