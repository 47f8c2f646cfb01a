"""What is kept of soft labels, so that the N x T table of them need not be."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pdp_jax.variational.ascent import Optimum, Summary


class Reading:
    """Each row's slot, its certainty, and draws, filled in block by block.

    Attributes:
        overlap: (T, T) the weight that the rows of each slot give to each.
    """

    def __init__(self, num_rows: int, num_slots: int, num_draws: int, seed: int) -> None:
        small = np.min_scalar_type(num_slots)
        self.slots, self.certainty = np.empty(num_rows, small), np.empty(num_rows, np.float32)
        self.draws = np.empty((num_draws, num_rows), small)
        self.overlap = np.zeros((num_slots, num_slots))
        self._rng = np.random.default_rng(seed)

    def add(self, start: int, weights: np.ndarray, slots: np.ndarray | None = None) -> None:
        """Read the (C, T) weights of rows from `start` on. `slots` default to the most probable."""
        index, block = np.arange(len(weights)), np.s_[start : start + len(weights)]
        slots = weights.argmax(1) if slots is None else slots
        certainty = np.minimum(weights[index, slots], 1)
        self.slots[block], self.certainty[block] = slots, certainty
        members = sparse.csr_array((np.ones(len(slots)), (slots, index)), weights.shape[::-1])
        self.overlap += members @ weights
        for draw in self.draws:
            draw[block] = slots
            # Most rows keep their slot, and only the others need a search.
            u = self._rng.random(len(slots)) - certainty
            leaving = np.flatnonzero(u > 0)
            others = weights[leaving] * (np.arange(weights.shape[1]) != slots[leaving, None])
            reached = others.cumsum(1) >= u[leaving, None]
            draw[start + leaving] = np.where(reached[:, -1], reached.argmax(1), slots[leaving])


class Fitted(NamedTuple):
    """A variational fit of all the rows."""

    reading: Reading
    summary: Summary
    optimum: Optimum
