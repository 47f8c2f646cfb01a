"""Synthetic data: the three designs of Poux-Medard, Velcin and Loudcher (2023), blobs and texts.

Each function returns (N, D) rows and their (N,) true labels. Clusters are equally likely.
"""

import itertools

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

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


def documents(
    num_documents: int = 300,
    num_clusters: int = 5,
    num_words: int = 500,
    length: int = 60,
    seed: int = 0,
) -> tuple[sparse.csr_array, np.ndarray]:
    """Word counts from `CompoundMultinomial` around Zipf's law, with a mean `length`."""
    rng, zipf = np.random.default_rng(seed), 1 / np.arange(10, num_words + 10)
    centers = rng.dirichlet(num_words / 4 * zipf / zipf.sum(), num_clusters)
    labels = rng.integers(num_clusters, size=num_documents)
    rows = [
        sparse.csr_array(
            rng.multinomial(1 + rng.poisson(length - 1), [rng.dirichlet(100 * centers[k])])
        )
        for k in labels
    ]
    return sparse.vstack(rows, "csr"), labels
