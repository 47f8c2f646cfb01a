"""Topic models with a powered prior on each document's topic counts."""
