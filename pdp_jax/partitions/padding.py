"""Rows added at the end of the sequence, so that data of similar size share a compiled program.

Such a row has the label `PADDING` and the rank -1. It is in no cluster, and no move touches it.
"""

import numpy as np

from pdp_jax.priors.laws import ExchangeableLaw, Law

PADDING = 2**30
_MIN_ROWS = 17
_LEAST_SIZE = 64


def padded_size(num_rows: int, law: Law, learned: tuple[str, ...]) -> int:
    """The number of rows, rounded up if the law allows it."""
    # Z_N depends on N, and the sums for extreme r run backwards from the last row.
    rigid = (isinstance(law, ExchangeableLaw) and learned) or not getattr(law, "moderate", True)
    return num_rows if rigid or num_rows < _MIN_ROWS else round_up(num_rows)


def round_up(size: int) -> int:
    """One of four sizes in each octave, or of eight where the waste would cost more."""
    step = 2 ** max(size.bit_length() - 3 - (size > 2**14), 0)
    return max(_LEAST_SIZE, -(-size // step) * step)


def pad_rows(x: np.ndarray, size: int) -> np.ndarray:
    """With copies of the last row, which every likelihood can score."""
    return np.pad(x, ((0, size - len(x)), (0, 0)), "edge")


def pad_labels(labels: np.ndarray, size: int) -> np.ndarray:
    """As int32, with `PADDING` added."""
    return np.pad(labels.astype(np.int32), (0, size - len(labels)), constant_values=PADDING)
