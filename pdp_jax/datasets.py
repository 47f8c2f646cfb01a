"""Synthetic data: the three designs of Poux-Medard, Velcin and Loudcher (2023), and blobs.

Each function returns (N, D) rows and their (N,) true labels. Clusters are round and equally likely.
"""

import itertools

import numpy as np
from numpy.typing import ArrayLike

Labelled = tuple[np.ndarray, np.ndarray]


def _scatter(centers: ArrayLike, sd: float, num_rows: int, rng: np.random.Generator) -> Labelled:
    centers = np.asarray(centers)
    labels = rng.integers(len(centers), size=num_rows)
    return centers[labels] + sd * rng.standard_normal((num_rows, centers.shape[1])), labels


def density(num_rows: int = 1000, seed: int = 0) -> Labelled:
    """19 clusters along a diagonal, crowded at one end."""
    pairs = [pair for pair in itertools.product(range(1, 8), repeat=2) if np.ptp(pair) < 2]
    return _scatter(40 / np.array(pairs) / 1.5, 0.03, num_rows, np.random.default_rng(seed))


def diamond(num_rows: int = 1000, seed: int = 0) -> Labelled:
    """Two distant groups of five tight clusters."""
    steps = [(0, 0), (0.03, 0), (-0.03, 0), (0, 0.03), (0, -0.03)]
    centers = [(side + dx, dy) for side in (0.53, -0.53) for dx, dy in steps]
    return _scatter(centers, 0.001, num_rows, np.random.default_rng(seed))


def grid(num_rows: int = 1000, seed: int = 0, side: int = 5) -> Labelled:
    """A square lattice of side x side clusters."""
    centers = np.array(list(itertools.product(range(side), repeat=2))) / 1.5
    return _scatter(centers, 0.02, num_rows, np.random.default_rng(seed))


def blobs(
    num_rows: int = 1000, seed: int = 0, num_columns: int = 10, num_clusters: int = 20
) -> Labelled:
    """Clusters of unit variance whose centres are uniform on [-10, 10] in each column."""
    rng = np.random.default_rng(seed)
    return _scatter(rng.uniform(-10, 10, (num_clusters, num_columns)), 1.0, num_rows, rng)
