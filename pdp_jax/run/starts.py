"""A partition to start chains from.

Growing from one cluster stalls where every coarse split looks pointless, as on a lattice of many
small clusters. Starting in many pieces stalls the other way: the learned cluster scale shrinks to
fit them. So each chain tries both, and this module supplies the pieces.
"""

import numpy as np
from scipy.cluster import hierarchy, vq
from scipy.special import xlogy
lazy from sklearn.impute import KNNImputer

_SAMPLES = (4000, 10_000)
_ROWS_PER_PIECE = 16  # With fewer, a sample misses some clusters and joins others.
_MAX_DONORS = 1000
_MAX_PIECES = 1000
_MAX_COLUMNS = 20


def pieces(x: np.ndarray, max_clusters: int | None, rng: np.random.Generator) -> np.ndarray:
    """Labels from Ward's tree on a sample of the rows.

    The tree is cut where round clusters of one size score best. That cuts long or wide clusters
    into many pieces, so pieces that one Gaussian fits are then joined again.
    """
    chosen = rng.permutation(len(x))
    x = _filled(x.astype(np.float64), chosen[:_MAX_DONORS])
    if x.shape[1] > _MAX_COLUMNS:
        some = x[chosen[:1000]]
        x = x @ np.linalg.svd(some - some.mean(0), full_matrices=False)[2][:_MAX_COLUMNS].T
    for size in _SAMPLES:
        sample = np.unique(x[chosen[:size]], axis=0)
        most = min(len(sample) // 3, _MAX_PIECES, max_clusters or _MAX_PIECES)
        if most < 2:
            return np.zeros(len(x), np.int32)
        tree = hierarchy.ward(sample)
        count = 2 + int(np.argmax(_scores(tree, sample.shape[1])[1:most]))
        if size >= min(len(x), _ROWS_PER_PIECE * count):
            break
    groups = hierarchy.fcluster(tree, count, "maxclust")
    members = [sample[groups == group] for group in np.unique(groups)]
    means = np.stack([rows.mean(0) for rows in members])
    scatters = np.stack([(a - mean).T @ (a - mean) for a, mean in zip(members, means, strict=True)])
    joined = _join(np.array([len(rows) for rows in members], float), means.copy(), scatters)
    return joined[vq.vq(x, means)[0]]


def _filled(x: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Each gap gets the nearest donor's value. A mean would make clusters of the rows with gaps."""
    if np.isnan(x).any() and np.isnan(x := x[:, ~np.isnan(x).all(0)]).any():
        return KNNImputer(n_neighbors=1, keep_empty_features=True).fit(x[donors]).transform(x)
    return x


def _join(counts: np.ndarray, means: np.ndarray, scatters: np.ndarray) -> np.ndarray:
    """The cluster of each piece: merge the best pair down to two, and keep the best stage.

    The arguments describe the pieces, and are overwritten.
    """
    size, width = counts.sum(), means.shape[1]
    pooled = np.trace(scatters.sum(0)) / (size * width)

    def score(counts: np.ndarray, scatters: np.ndarray) -> np.ndarray:
        """As in `_scores`, for the best of the common round shape, its own, and an ellipsoid."""
        spread = np.trace(scatters, axis1=-2, axis2=-1) / (counts * width)
        covariance = (scatters + pooled * np.eye(width)) / counts[..., None, None]
        shapes = [
            (np.log(pooled) + spread / pooled - 1, 0, 0),
            (np.log(spread + pooled / counts), 1, 2),
            (np.linalg.slogdet(covariance)[1] / width, width * (width + 1) / 2, 2 * width),
        ]
        costs = [
            np.where(counts > least, counts * width * fit + extra * np.log(counts), np.inf)
            for fit, extra, least in shapes
        ]
        return xlogy(counts, counts) - (np.min(costs, 0) + (width + 1) * np.log(size)) / 2

    def union(i: int, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total, delta = counts[i] + counts[others], means[others] - means[i]
        between = np.einsum("k,ki,kj->kij", counts[i] * counts[others] / total, delta, delta)
        return total, scatters[i] + scatters[others] + between

    def rate(i: int, others: np.ndarray) -> None:
        gains[i, others] = gains[others, i] = score(*union(i, others)) - own[i] - own[others]

    own, gains = score(counts, scatters), np.full((len(counts), len(counts)), -np.inf)
    for i in range(1, len(counts)):
        rate(i, np.arange(i))
    stages, totals = [np.arange(len(counts))], [0.0]
    for _ in range(len(counts) - 2):
        i, j = divmod(int(gains.argmax()), len(gains))
        stages.append(np.where(stages[-1] == j, i, stages[-1]))
        totals.append(totals[-1] + gains[i, j])
        own[i] += own[j] + gains[i, j]
        (counts[i],), (scatters[i],) = union(i, np.array([j]))
        means[i] += (means[j] - means[i]) * counts[j] / counts[i]
        gains[j] = gains[:, j] = -np.inf
        rate(i, np.setdiff1d(stages[-1], i))
    return np.unique(stages[np.argmax(totals)], return_inverse=True)[1].astype(np.int32)


def _scores(tree: np.ndarray, num_columns: int) -> np.ndarray:
    """The classification log likelihood, less a BIC penalty, of cuts into 1, 2, ... clusters."""
    size = len(tree) + 1
    counts = np.append(np.ones(size), tree[:, 3])
    mass = xlogy(counts, counts)
    gathered = np.cumsum(mass[size:] - mass[tree[:, :2].astype(int)].sum(1))[::-1]
    within = np.cumsum(tree[:, 2] ** 2)[::-1]
    penalty = np.arange(1, size) * (num_columns + 1) / 2 * np.log(size)
    return gathered - size * num_columns / 2 * np.log(within) - penalty
