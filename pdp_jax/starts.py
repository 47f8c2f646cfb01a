"""A partition to start chains from.

Growing from one cluster stalls where every coarse split looks pointless, as on a lattice of many
small clusters. Starting in many pieces stalls the other way: the learned cluster scale shrinks to
fit them. So each chain tries both, and this module supplies the pieces.
"""

import numpy as np
from scipy.cluster import hierarchy, vq
from scipy.special import xlogy

_MAX_SAMPLE = 4000
_MAX_PIECES = 500


def pieces(x: np.ndarray, max_clusters: int | None, rng: np.random.Generator) -> np.ndarray:
    """Labels from Ward's tree on a sample, cut where round clusters of one size score best."""
    rows = x if len(x) <= _MAX_SAMPLE else x[rng.choice(len(x), _MAX_SAMPLE, replace=False)]
    sample = np.unique(rows.astype(np.float64), axis=0)
    most = min(len(sample) // 3, _MAX_PIECES, max_clusters or _MAX_PIECES)
    if most < 2:
        return np.zeros(len(x), np.int32)
    tree = hierarchy.ward(sample)
    count = 2 + int(np.argmax(_scores(tree, sample.shape[1])[1:most]))
    groups = hierarchy.fcluster(tree, count, "maxclust")
    centers = np.stack([sample[groups == group].mean(0) for group in np.unique(groups)])
    return vq.vq(x.astype(np.float64), centers)[0].astype(np.int32)


def _scores(tree: np.ndarray, num_columns: int) -> np.ndarray:
    """The classification log likelihood, less a BIC penalty, of cuts into 1, 2, ... clusters."""
    size = len(tree) + 1
    counts = np.append(np.ones(size), tree[:, 3])
    mass = xlogy(counts, counts)
    gathered = np.cumsum(mass[size:] - mass[tree[:, :2].astype(int)].sum(1))[::-1]
    within = np.cumsum(tree[:, 2] ** 2)[::-1]
    penalty = np.arange(1, size) * (num_columns + 1) / 2 * np.log(size)
    return gathered - size * num_columns / 2 * np.log(within) - penalty
