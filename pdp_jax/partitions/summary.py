"""One partition to stand for many draws: their majority vote.

Each drawn cluster stands for the summary cluster that it shares most rows with, and each row takes
the label that most draws give it. The expected variation of information (Wade and Ghahramani, 2018)
joins clusters that the draws divide in different ways, and chooses among several starts. Moving
single rows by that loss would wear down clusters whose border is uncertain, and leave rows alone.

With phi(n) = n log n, N times the variation of information between partitions c and z is

    sum_k phi(size of c_k) + sum_j phi(size of z_j) - 2 sum_kj phi(size of their overlap).

Everything works from tables of overlaps, so no N x N matrix is built.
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


class _Ballot:
    """The draws of groups: sets of points that every draw keeps together, of so many `weights`."""

    def __init__(self, draws: np.ndarray, weights: np.ndarray) -> None:
        self.num_draws, self.weights = len(draws), weights
        offsets = np.cumsum(np.pad(draws.max(1) + 1, (1, 0)))
        cells = (draws.T + offsets[:-1].astype(np.int32)).ravel()
        starts = np.arange(0, cells.size + 1, len(draws))
        # One row for each group, one column for each cluster of each draw.
        self.member = sparse.csr_array(
            (np.ones(cells.size), cells, starts), (len(weights), offsets[-1])
        )

    def table(self, labels: np.ndarray) -> sparse.csr_array:
        """Overlaps with every drawn cluster."""
        return sparse.csr_array((self.weights, (labels, np.arange(len(labels))))) @ self.member

    def loss(self, labels: np.ndarray) -> float:
        """Without the part that depends on the draws alone."""
        shared = _phi(self.table(labels).data).sum() / self.num_draws
        return float(_phi(np.bincount(labels, self.weights)).sum() - 2 * shared)

    def settle(self, labels: np.ndarray) -> np.ndarray:
        """Vote, and join clusters where that lowers the loss, until neither changes anything."""
        for _ in range(_MAX_PASSES):
            labels = np.unique(self._vote(labels), return_inverse=True)[1]
            if (joined := self._join(labels)) is None:
                break
            labels = joined
        return labels

    def _join(self, labels: np.ndarray) -> np.ndarray | None:
        """Join the disjoint pairs of clusters that lower the loss most."""
        table = self.table(labels).toarray()
        sizes, found = table.sum(1) / self.num_draws, []
        for first, row in enumerate(table):
            # Only the drawn clusters that the first one meets can gain from a join.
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

    def _vote(self, labels: np.ndarray) -> np.ndarray:
        """Vote until no label changes. No round lowers the backing, and a tie keeps the label."""
        for _ in range(_MAX_PASSES):
            used, labels = np.unique(labels, return_inverse=True)
            owner = self.table(labels).toarray().argmax(0)
            shape = len(owner), len(used)
            stands_for = sparse.csr_array(
                (np.ones(len(owner)), (np.arange(len(owner)), owner)), shape
            )
            votes = (self.member @ stands_for).astype(np.float32).toarray()
            votes[np.arange(len(labels)), labels] += 0.5
            if ((winners := votes.argmax(1)) == labels).all():
                break
            labels = winners
        return labels


def num_summarized(num_points: int) -> int:
    """How many draws are worth giving to `summarize_draws`."""
    return int(np.clip(2**22 // num_points, 32, 200 if num_points > 100 else 4000))


def summarize_draws(
    draws: np.ndarray, rows: np.ndarray | None = None, doubtful: bool = False
) -> Summary:
    """The best of one cluster and the votes of (S, N) draws that start from the most central.

    Identical `rows`, which only Monte Carlo error could tell apart, then all take their commonest
    label. If the draws are `doubtful`, one that divides a cluster backs only its largest part.
    """
    first, group = _equal_columns(draws)
    grouped = draws[:, first]
    ballot = _Ballot(grouped, np.bincount(group).astype(np.float64))
    candidates = sorted(grouped[:: -(-len(draws) // _NUM_CANDIDATES)], key=ballot.loss)
    votes = [*map(ballot.settle, candidates[:_NUM_STARTS]), np.zeros_like(first)]
    labels = min(votes, key=ballot.loss)[group]
    labels = largest_first(labels if rows is None else agree_on_copies(labels, rows))

    def backed(draw: np.ndarray) -> np.ndarray:
        table = overlaps(labels, draw)
        agrees = table.argmax(0)[draw] == labels
        return agrees & (table.argmax(1)[labels] == draw) if doubtful else agrees

    return Summary(labels, np.asarray(sum(map(backed, draws))) / len(draws))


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
