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
    """Labels from Ward's tree on a sample of the rows.

    The tree is cut where round clusters of one size score best. That cuts long or wide clusters
    into many, each of which would need a slot, so branches that one Gaussian fits are rejoined.
    """
    rows = x if len(x) <= _MAX_SAMPLE else x[rng.choice(len(x), _MAX_SAMPLE, replace=False)]
    sample = np.unique(rows.astype(np.float64), axis=0)
    most = min(len(sample) // 3, _MAX_PIECES, max_clusters or _MAX_PIECES)
    if most < 2:
        return np.zeros(len(x), np.int32)
    tree = hierarchy.ward(sample)
    count = 2 + int(np.argmax(_scores(tree, sample.shape[1])[1:most]))
    groups = np.unique(hierarchy.fcluster(tree, count, "maxclust"), return_inverse=True)[1]
    centers = np.stack([sample[groups == group].mean(0) for group in range(groups.max() + 1)])
    joined = _rejoin(tree, sample, groups, float(np.mean((sample - centers[groups]) ** 2)))
    return joined[vq.vq(x.astype(np.float64), centers)[0]]


def _rejoin(tree: np.ndarray, sample: np.ndarray, groups: np.ndarray, pooled: float) -> np.ndarray:
    """The cluster of each group, in the best-scoring way to prune the tree above the groups."""
    size, width = sample.shape

    def score(rows: np.ndarray) -> float:
        """The same score as `_scores`, for the best of one to three shapes of cluster."""
        count, centred = len(rows), rows - rows.mean(0)
        spread = np.mean(centred**2)
        shapes = [(np.log(pooled) + spread / pooled - 1, 0)]
        if count > 2:
            shapes.append((np.log(spread + pooled / count), 1))
        if count > 2 * width:
            covariance = (centred.T @ centred + pooled * np.eye(width)) / count
            shapes.append((np.linalg.slogdet(covariance)[1] / width, width * (width + 1) // 2))
        cost = min(count * width * fit + extra * np.log(count) for fit, extra in shapes)
        return count * np.log(count) - (cost + (width + 1) * np.log(size)) / 2

    joined = np.arange(groups.max() + 1)
    nodes, node_groups = hierarchy.leaders(tree, groups.astype(np.int32) + 1)
    best = {
        node: ([group], score(sample[groups == group]))
        for node, group in zip(nodes, node_groups - 1, strict=True)
    }
    for node in range(size - len(joined), size - 1):
        (left, left_score), (right, right_score) = (best[int(child)] for child in tree[node, :2])
        together = score(sample[np.isin(groups, left + right)])
        if together > left_score + right_score and node < size - 2:
            joined[left + right] = left[0]
        best[size + node] = left + right, max(together, left_score + right_score)
    return np.unique(joined, return_inverse=True)[1].astype(np.int32)


def _scores(tree: np.ndarray, num_columns: int) -> np.ndarray:
    """The classification log likelihood, less a BIC penalty, of cuts into 1, 2, ... clusters."""
    size = len(tree) + 1
    counts = np.append(np.ones(size), tree[:, 3])
    mass = xlogy(counts, counts)
    gathered = np.cumsum(mass[size:] - mass[tree[:, :2].astype(int)].sum(1))[::-1]
    within = np.cumsum(tree[:, 2] ** 2)[::-1]
    penalty = np.arange(1, size) * (num_columns + 1) / 2 * np.log(size)
    return gathered - size * num_columns / 2 * np.log(within) - penalty
