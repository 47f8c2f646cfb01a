"""Spare slots, and rows added at the end, so that data of similar size share a compiled program.

An added row has the label `PADDING` and the rank -1. It is in no cluster, and no move touches it.
"""

import math

import jax
import numpy as np

PADDING = 2**30
_LEAST_SIZE = 64
_MANY_SLOTS = 512


def round_slots(wanted: float, least: int = 8) -> int:
    """The least power of two that has so many slots; or, for very many, a finer size."""
    if wanted > _MANY_SLOTS:
        return round_up(math.ceil(wanted))
    return max(least, 2 ** math.ceil(math.log2(wanted)))


def slots_for(labels: np.ndarray, least: int = 8) -> int:
    """Slots for every label, and one that is empty."""
    return round_slots(int(labels.max()) + 2, least)


def round_up(size: int) -> int:
    """One of four sizes in each octave, or of eight where the waste would cost more."""
    step = 2 ** max(size.bit_length() - 3 - (size > 2**14), 0)
    return max(_LEAST_SIZE, -(-size // step) * step)


def round_rows(num_rows: int) -> int:
    """`round_up`, but coarser for small tables, whose steps cost far less than compiling them."""
    if num_rows > 2**12:
        return round_up(num_rows)
    step = 2 ** max((num_rows - 1).bit_length() - 2, 8)
    return -(-num_rows // step) * step


def pad_rows(x: np.ndarray, size: int) -> np.ndarray:
    """With copies of the last row, which every likelihood can score."""
    return np.pad(x, ((0, size - len(x)), (0, 0)), "edge")


def pad_labels(labels: np.ndarray, size: int) -> np.ndarray:
    """As int32, with `PADDING` added."""
    return np.pad(labels.astype(np.int32), (0, size - len(labels)), constant_values=PADDING)


def with_slots[Tree](tree: Tree, num_slots: int, first: int = 0) -> Tree:
    """The slots of `tree` from slot `first` on, among `num_slots` that are else empty."""

    def pad(leaf: np.ndarray) -> np.ndarray:
        return np.pad(leaf, [(first, num_slots - first - len(leaf))] + [(0, 0)] * (leaf.ndim - 1))

    return jax.tree.map(pad, tree)
