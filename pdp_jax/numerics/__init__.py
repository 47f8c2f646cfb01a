"""Array mathematics that knows nothing of clusters."""
