"""Independent answers, in plain float64 Python: enumeration, and the priors point by point."""

import itertools
import math
from collections import Counter
from functools import cache, reduce

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

POINTS = np.array([[0.0, 0.1], [0.7, -0.4], [1.5, 1.2], [-0.9, 0.5], [2.1, 0.6]])
NIW = {"mean": [0.5, 0.2], "kappa": 0.4, "nu": 3.5, "scale": [[1.0, 0.2], [0.2, 0.7]]}


@cache
def partitions(n):
    """Every partition of n points, with clusters numbered by first appearance."""
    if n == 1:
        return [(0,)]
    return [(*z, k) for z in partitions(n - 1) for k in range(max(z) + 2)]


def canonical(labels):
    seen = {}
    return tuple(seen.setdefault(label, len(seen)) for label in labels)


def seating_log_prob(z, log_join, log_open, max_clusters=None):
    sizes, total = Counter(), 0.0
    for label in z:
        weights = {k: log_join(n) for k, n in sizes.items()}
        weights["new"] = -np.inf if len(sizes) == max_clusters else log_open(len(sizes))
        total += weights.get(label, weights["new"]) - np.logaddexp.reduce(list(weights.values()))
        sizes[label] += 1
    return total


def sequential(z, alpha, r, max_clusters=None):
    return seating_log_prob(z, lambda n: r * math.log(n), lambda _: math.log(alpha), max_clusters)


def pitman_yor(z, alpha, discount, max_clusters=None):
    return seating_log_prob(
        z, lambda n: math.log(n - discount), lambda k: math.log(alpha + k * discount), max_clusters
    )


def _cohesion(z, alpha, r):
    return sum(math.log(alpha) + r * math.lgamma(n) for n in Counter(z).values())


@cache
def _normalizer(n, alpha, r):
    return logsumexp([_cohesion(z, alpha, r) for z in partitions(n)])


def exchangeable(z, alpha, r):
    return _cohesion(z, alpha, r) - _normalizer(len(z), alpha, r)


PRIORS = {"sequential": sequential, "exchangeable": exchangeable, "pitman-yor": pitman_yor}


def gaussian_marginal(rows, mean, kappa, nu, scale):
    """The chain rule over Student-t predictives."""
    mean, scale, total = np.array(mean, float), np.array(scale, float), 0.0
    for row in rows:
        df = nu - len(mean) + 1
        total += stats.multivariate_t(mean, scale * (kappa + 1) / (kappa * df), df).logpdf(row)
        scale = scale + kappa / (kappa + 1) * np.outer(row - mean, row - mean)
        mean, kappa, nu = (kappa * mean + row) / (kappa + 1), kappa + 1, nu + 1
    return total


def log_likelihoods(rows, marginal=lambda rows: gaussian_marginal(rows, **NIW)):
    """log p(rows | z) for every partition."""
    of = cache(lambda members: marginal(rows[list(members)]))
    return np.array(
        [
            sum(of(tuple(np.flatnonzero(np.equal(z, k)))) for k in set(z))
            for z in partitions(len(rows))
        ]
    )


def posterior(log_prior, log_likelihoods, n=None):
    return softmax(log_likelihoods + [log_prior(z) for z in partitions(n or len(POINTS))])


def gibbs_repeat_rates(exact, n):
    """How often the textbook Gibbs sweep ends where it began, for each order of the n points."""

    def redraw(point):
        rest = [canonical(z[:point] + z[point + 1 :]) for z in partitions(n)]
        weights = np.array([[a == b for b in rest] for a in rest]) * exact
        return weights / weights.sum(1, keepdims=True)

    orders = itertools.permutations(map(redraw, range(n)))
    return np.array([exact @ np.diag(reduce(np.matmul, order)) for order in orders])


def frequencies(draws):
    """The share of (..., N) draws that equal each partition."""
    n = draws.shape[-1]
    distinct, counts = np.unique(np.reshape(draws, (-1, n)), axis=0, return_counts=True)
    found = Counter()
    for z, count in zip(distinct, counts, strict=True):
        found[canonical(z)] += count
    return np.array([found[z] for z in partitions(n)]) / counts.sum()


def assert_matches(draws, exact):
    """(chains, samples, N) draws are within Monte Carlo error of `exact`, and within 0.03.

    The error of each frequency comes from the spread between independent chains.
    """
    each = np.array([frequencies(chain) for chain in draws])
    distance = np.abs(each.mean(0) - exact).sum() / 2
    errors = each.std(0, ddof=1) / math.sqrt(len(each))
    expected = math.sqrt(2 / math.pi) * errors.sum() / 2
    # Twice the expected distance, and a margin for when a few partitions make up most of it.
    assert distance < min(0.03, 2 * expected + 2 * errors.max()), (distance, expected)
