"""One partition to stand for many draws: the one with least expected variation of information.

With phi(n) = n log n, N times the variation of information between partitions c and z is

    sum_k phi(size of c_k) + sum_j phi(size of z_j) - 2 sum_kj phi(size of their overlap).

Everything works from tables of overlaps, so no N x N matrix is built. The loss is that of Wade and
Ghahramani (2018), here without their lower bound.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_NUM_STARTS = 3
_NUM_CANDIDATES = 16
_MAX_PASSES = 50
_MAX_PAIRED_DRAWS = 1000
_BLOCK = 2**15


class Summary(NamedTuple):
    """Labels 0..K-1 with the largest cluster first, and the share of draws that back each."""

    labels: np.ndarray
    certainty: np.ndarray


def _phi(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.maximum(counts, 1))


def overlaps(a: np.ndarray, b: np.ndarray, width: int = 0) -> np.ndarray:
    """The number of points with each pair of labels, with at least `width` columns for `b`."""
    rows, width = int(a.max()) + 1, max(width, int(b.max()) + 1)
    return np.bincount(a.astype(np.int64) * width + b, minlength=rows * width).reshape(rows, width)


def variation_of_information(a: np.ndarray, b: np.ndarray) -> float:
    """The distance between two partitions, in nats."""
    table = overlaps(a, b)
    total = _phi(table.sum(0)).sum() + _phi(table.sum(1)).sum() - 2 * _phi(table).sum()
    return max(float(total) / len(a), 0.0)


class _Search:
    """Local search over groups: sets of points that every draw keeps together."""

    def __init__(self, draws: np.ndarray, weights: np.ndarray, max_clusters: int | None) -> None:
        self.num_draws, self.weights, self.max_clusters = len(draws), weights, max_clusters
        offsets = np.cumsum(np.pad(draws.max(1) + 1, (1, 0)))
        cells = (draws.T + offsets[:-1].astype(np.int32)).ravel()
        starts = np.arange(0, cells.size + 1, len(draws))
        # One row for each group, one column for each cluster of each draw.
        self.member = sparse.csr_array(
            (np.ones(cells.size), cells, starts), (len(weights), offsets[-1])
        )
        self.cells = cells.reshape(-1, len(draws))

    def table(self, labels: np.ndarray) -> sparse.csr_array:
        """Overlaps with every drawn cluster; the last row is an empty cluster."""
        shape = (labels.max() + 2, len(labels))
        owner = sparse.csr_array((self.weights, (labels, np.arange(len(labels)))), shape)
        return owner @ self.member

    def loss(self, labels: np.ndarray) -> float:
        """Without the part that depends on the draws alone."""
        shared = _phi(self.table(labels).data).sum() / self.num_draws
        return float(_phi(np.bincount(labels, self.weights)).sum() - 2 * shared)

    def improve(self, labels: np.ndarray) -> np.ndarray:
        for _ in range(_MAX_PASSES):
            labels = np.unique(labels, return_inverse=True)[1]
            table = self.table(labels).astype(np.int32).toarray()
            better = self._merge(labels, table)
            better = self._move(labels, table) if better is None else better
            if better is None:
                break
            labels = better
        return labels

    def _merge(self, labels: np.ndarray, table: np.ndarray) -> np.ndarray | None:
        """Merge the disjoint pairs of clusters that lower the loss most."""
        sizes, found = table.sum(1) / self.num_draws, []
        for first, row in enumerate(table[:-1]):
            # Only the drawn clusters that the first one meets can gain from a merge.
            own, others = row[row > 0], table[first + 1 :, row > 0]
            together = (_phi(others + own) - _phi(others)).sum(1) - _phi(own).sum()
            size, other_sizes = sizes[first], sizes[first + 1 :]
            apart = _phi(other_sizes + size) - _phi(other_sizes) - _phi(size)
            found.append(apart - 2 * together / self.num_draws)
        pairs, changes = np.transpose(np.triu_indices(len(table), 1)), np.concatenate(found)
        target, touched = np.arange(len(table)), np.zeros(len(table), bool)
        for pair in pairs[np.argsort(changes)[: np.sum(changes < -1e-9)]]:
            if not touched[pair].any():
                target[pair[1]], touched[pair] = pair[0], True
        return target[labels] if touched.any() else None

    def _move(self, labels: np.ndarray, table: np.ndarray) -> np.ndarray | None:
        """Move groups to their best clusters at once, halving their number until the loss falls."""
        sizes = table.sum(1) / self.num_draws
        steps = np.diff(_phi(np.arange(table.max() + 2))) * (2 / self.num_draws)
        entering = steps[np.ascontiguousarray(table.T)]
        gains, targets = np.empty(len(labels)), np.empty_like(labels)
        for start in range(0, len(labels), _BLOCK):
            block = np.s_[start : start + _BLOCK]
            own = labels[block]
            gain = self.member[block] @ entering - (_phi(sizes + 1) - _phi(sizes))
            gain[np.arange(len(own)), own] = -np.inf
            if len(table) - 1 == self.max_clusters:
                gain[:, -1] = -np.inf
            stay = steps[table[own[:, None], self.cells[block]] - 1].sum(1)
            stay -= _phi(sizes[own]) - _phi(sizes[own] - 1)
            gains[block], targets[block] = gain.max(1) - stay, gain.argmax(1)
        movers = np.argsort(-gains)[: np.sum(gains > 1e-9)]
        loss = self.loss(labels)
        while len(movers):
            moved = labels.copy()
            moved[movers] = targets[movers]
            if self.loss(moved) < loss - 1e-9:
                return moved
            movers = movers[: len(movers) // 2]
        return None


def num_summarized(num_points: int) -> int:
    """How many draws are worth giving to `summarize_draws`."""
    return int(np.clip(2**22 // num_points, 32, 200 if num_points > 100 else 4000))


def summarize_draws(
    draws: np.ndarray, rows: np.ndarray | None = None, max_clusters: int | None = None
) -> Summary:
    """Search for the best summary of (S, N) draws, from the best of the draws and from one cluster.

    The search ends at a local minimum with at most `max_clusters`. Identical `rows`, which only
    Monte Carlo error could tell apart, then all take their commonest label.
    """
    first, group = _equal_columns(draws)
    grouped = draws[:, first]
    search = _Search(grouped, np.bincount(group).astype(np.float64), max_clusters)
    candidates = sorted(grouped[:: -(-len(draws) // _NUM_CANDIDATES)], key=search.loss)
    starts = [*candidates[:_NUM_STARTS], np.zeros_like(first)]
    labels = min(map(search.improve, starts), key=search.loss)[group]
    labels = largest_first(labels if rows is None else agree_on_copies(labels, rows))
    backing = sum(owners(labels, draw)[draw] == labels for draw in draws)
    return Summary(labels, np.asarray(backing) / len(draws))


def coclustering(draws: np.ndarray) -> np.ndarray:
    """(M, M) the share of up to 1,000 of (..., M) draws that put each pair of points together."""
    draws = draws.reshape(-1, draws.shape[-1])
    draws = draws[:: -(-len(draws) // _MAX_PAIRED_DRAWS)]
    clusters = draws + np.cumsum(np.pad(draws.max(1) + 1, (1, 0)))[:-1, None]
    points = np.tile(np.arange(draws.shape[1]), len(draws))
    member = sparse.csr_array((np.ones(draws.size, np.float32), (points, clusters.ravel())))
    return (member @ member.T).toarray() / len(draws)


def agree_on_copies(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The labels, with identical `rows` all given their commonest."""
    copy_of = _equal_columns((rows + 0.0).view(f"u{rows.itemsize}").T)[1]
    votes = sparse.csr_array((np.ones(len(labels)), (copy_of, labels)))
    return votes.argmax(1)[copy_of] if votes.nnz > votes.shape[0] else labels


def owners(labels: np.ndarray, draw: np.ndarray, num_slots: int = 0) -> np.ndarray:
    """For each cluster of `draw`, the cluster of `labels` that it shares most points with."""
    return overlaps(labels, draw, num_slots).argmax(0)


def _equal_columns(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal integer columns, and each column's set, by a 64-bit hash."""
    signature = np.zeros(table.shape[1], np.uint64)
    for row in table:
        signature = (signature ^ (signature >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        signature += row.astype(np.uint64) + np.uint64(1)
    return np.unique(signature, return_index=True, return_inverse=True)[1:]


def _first_rows(labels: np.ndarray) -> np.ndarray:
    """(S, K) where each label first appears in each row of (S, N) `labels`, or N if nowhere."""
    count, num_rows = labels.shape
    first = np.full((count, int(labels.max(initial=0)) + 1), num_rows)
    for start in range(0, num_rows, _BLOCK):
        block = labels[:, start : start + _BLOCK]
        np.minimum.at(first, (np.arange(count)[:, None], block), start + np.arange(block.shape[1]))
    return first


def largest_first(labels: np.ndarray) -> np.ndarray:
    """The same partition, numbered 0..K-1 by size and then by first appearance."""
    return np.argsort(np.lexsort((_first_rows(labels[None])[0], -np.bincount(labels))))[labels]


def renumber(draws: np.ndarray, rows: np.ndarray | slice = np.s_[:]) -> None:
    """In place, reorder the `rows` of (chains, S, N) draws, and number by first appearance."""
    for chain in draws:
        for block in np.array_split(chain, min(len(chain), -(-chain.size // 2**20))):
            labels = block[:, rows]
            block[:] = np.take_along_axis(_first_rows(labels).argsort(1).argsort(1), labels, 1)
