"""The evidence that a column depends on other columns, or on the clusters, whatever its law.

Values are put in bins. Either the bins have the same chances in every group of rows, or each group
has its own, which are Dirichlet(concentration * the column's shares).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy

_BINS = 8
_CONCENTRATIONS = (1.0, 4.0, 16.0, 64.0)


def log_bayes_factor(counts: np.ndarray) -> np.ndarray:
    """For dependence, in tables (..., groups, bins) of the number of rows."""
    sizes, totals = counts.sum(-1), counts.sum(-2, keepdims=True)
    shares = np.maximum(totals, 1e-9) / np.maximum(totals.sum(-1, keepdims=True), 1)

    def apart(concentration: float) -> np.ndarray:
        prior = concentration * shares
        cells = (gammaln(prior + counts) - gammaln(prior)).sum(-1)
        return (cells - gammaln(concentration + sizes) + gammaln(concentration)).sum(-1)

    return _log_mean([apart(c) for c in _CONCENTRATIONS]) - xlogy(totals, shares).sum((-2, -1))


def _log_mean(logs: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return logsumexp(logs, 0) - np.log(len(logs))


def _binned(values: np.ndarray, is_category: bool) -> np.ndarray:
    """(3, N, bins) indicators, coarse, fine, and of equal widths for the tails. A gap has none."""
    present = values[~np.isnan(values)]
    levels, counts = np.unique(present, return_counts=True)
    if is_category or len(levels) < 2:
        common = levels[np.argsort(-counts)[: _BINS - 1]]
        codes = [(values[:, None] == common) @ np.arange(1, len(common) + 1)] * 3
    else:
        coarse, fine = (np.quantile(present, np.arange(1, n) / n) for n in (3, _BINS))
        even = np.linspace(levels[0], levels[-1], _BINS + 1)[1:-1]
        codes = [np.searchsorted(edges, values) for edges in (coarse, fine, even)]
    return np.eye(_BINS, dtype=np.float32)[codes] * ~np.isnan(values)[:, None]


def _given(groups: np.ndarray, bins: np.ndarray) -> float:
    return float(_log_mean(log_bayes_factor((groups.mT @ bins).astype(float))))


def _trend(correlation: np.ndarray, count: int) -> np.ndarray:
    """The log Bayes factor of a linear regression, under a prior that is worth one row."""
    unexplained = 1 + count * np.maximum(1 - correlation**2, 0)
    return ((count - 2) * np.log1p(count) - (count - 1) * np.log(unexplained)) / 2


def on_labels(rows: np.ndarray, categories: Sequence[bool], labels: np.ndarray) -> np.ndarray:
    """(D,) the log Bayes factor that each column depends on the (N,) labels."""
    groups = (labels[:, None] == np.unique(labels)).astype(np.float32)
    pairs = zip(rows.T, categories, strict=True)
    return np.array([_given(groups, _binned(*pair)) for pair in pairs])


def on_each_other(rows: np.ndarray, categories: Sequence[bool]) -> np.ndarray:
    """(D,) the log Bayes factor that each of two or more columns depends on the rest.

    It may depend on any one of them, or on their first principal axis, where weak signs add up;
    in any way, or by a trend, which takes fewer rows to show.
    """
    width = rows.shape[1]
    bins = np.stack([_binned(*pair) for pair in zip(rows.T, categories, strict=True)], 2)
    flat = bins.reshape(len(bins), len(rows), -1)
    tables = (flat.mT @ flat).reshape(-1, width, _BINS, width, _BINS).swapaxes(2, 3)
    pairs = _log_mean(log_bayes_factor(tables.astype(float)))

    scores = bins[1] @ np.arange(1, _BINS + 1, dtype=float)
    scores = np.where(scores > 0, scores - scores.sum(0) / np.maximum((scores > 0).sum(0), 1), 0)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-9)
    correlations = scores.T @ scores

    def evidence(column: int) -> np.ndarray:
        others = np.arange(width) != column
        axis = np.linalg.eigh(correlations[others][:, others])[1][:, -1]
        along = scores @ np.insert(axis, column, 0)
        along /= max(float(np.linalg.norm(along)), 1e-9)
        singly = pairs[others, column], _trend(correlations[others, column], len(rows))
        in_bins = _given(_binned(along, False), bins[:, :, column])
        jointly = in_bins, _trend(along @ scores[:, column], len(rows))
        return _log_mean(np.array([*map(_log_mean, singly), *jointly]))

    return np.array([evidence(column) for column in range(width)])
