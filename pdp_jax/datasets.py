"""Synthetic data: the three designs of Poux-Medard, Velcin and Loudcher (2023), blobs and texts.

Each function returns (N, D) rows and their (N,) true labels. Clusters are equally likely.
"""

import itertools

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

type Labelled = tuple[np.ndarray, np.ndarray]


__all__ = ["blobs", "density", "diamond", "documents", "grid"]


def _scatter(centers: ArrayLike, sd: float, num_rows: int, rng: np.random.Generator) -> Labelled:
    centers = np.asarray(centers)
    labels = rng.integers(len(centers), size=num_rows)
    return centers[labels] + sd * rng.standard_normal((num_rows, centers.shape[1])), labels


def density(num_rows: int = 1000, seed: int = 0) -> Labelled:
    """Return (N, 2) rows and their labels, from 19 clusters along a diagonal, crowded at one end.

    Example:
        >>> from pdp_jax import datasets
        >>> X, labels = datasets.density()
        >>> X.shape, len(set(labels))
        ((1000, 2), 19)
    """
    pairs = [pair for pair in itertools.product(range(1, 8), repeat=2) if np.ptp(pair) < 2]
    return _scatter(40 / np.array(pairs) / 1.5, 0.03, num_rows, np.random.default_rng(seed))


def diamond(num_rows: int = 1000, seed: int = 0) -> Labelled:
    """Return (N, 2) rows and their labels, from two distant groups of five tight clusters.

    Example:
        >>> from pdp_jax import datasets
        >>> X, labels = datasets.diamond(300)
        >>> X.shape, len(set(labels))
        ((300, 2), 10)
    """
    steps = [(0, 0), (0.03, 0), (-0.03, 0), (0, 0.03), (0, -0.03)]
    centers = [(side + dx, dy) for side in (0.53, -0.53) for dx, dy in steps]
    return _scatter(centers, 0.001, num_rows, np.random.default_rng(seed))


def grid(num_rows: int = 1000, seed: int = 0, side: int = 5) -> Labelled:
    """Return (N, 2) rows and their labels, from a square lattice of `side` x `side` clusters.

    Example:
        >>> from pdp_jax import datasets
        >>> X, labels = datasets.grid(side=3)
        >>> X.shape, len(set(labels))
        ((1000, 2), 9)
    """
    centers = np.array(list(itertools.product(range(side), repeat=2))) / 1.5
    return _scatter(centers, 0.02, num_rows, np.random.default_rng(seed))


def blobs(
    num_rows: int = 1000, seed: int = 0, num_columns: int = 10, num_clusters: int = 20
) -> Labelled:
    """Return (N, D) rows and their labels, from clusters of unit variance centred in [-10, 10]^D.

    Example:
        >>> from pdp_jax import datasets
        >>> X, labels = datasets.blobs(200, num_columns=5, num_clusters=4)
        >>> X.shape, len(set(labels))
        ((200, 5), 4)
    """
    rng = np.random.default_rng(seed)
    return _scatter(rng.uniform(-10, 10, (num_clusters, num_columns)), 1.0, num_rows, rng)


def documents(
    num_documents: int = 300,
    num_clusters: int = 5,
    num_words: int = 500,
    length: int = 60,
    seed: int = 0,
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return sparse word counts and their labels, from `CompoundMultinomial` around Zipf's law.

    Example:
        >>> from pdp_jax import datasets
        >>> counts, labels = datasets.documents(100, length=20)  # 20 tokens each, on average
        >>> counts.shape, len(set(labels))
        ((100, 500), 5)
    """
    rng, zipf = np.random.default_rng(seed), 1 / np.arange(10, num_words + 10)
    centers = rng.dirichlet(num_words / 4 * zipf / zipf.sum(), num_clusters)
    labels = rng.integers(num_clusters, size=num_documents)
    rows = []
    for k in labels:
        size, chances = 1 + rng.poisson(length - 1), rng.dirichlet(100 * centers[k])
        rows.append(sparse.csr_array(rng.multinomial(size, [chances])))
    return sparse.vstack(rows, "csr"), labels
