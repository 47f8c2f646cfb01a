"""Signs of groups within one column, given as the sorted points of `shapes.smoothed`."""

import numpy as np
from scipy.special import xlogy
lazy from scipy import stats

from pdp_jax.data.shapes import spaced

_VALLEY_RATIO, _VALLEY_ERRORS = 0.9, 3.6
_EDGES = 24
_MAX_POINTS = 1000
_SHARES, _GAPS = np.linspace(0.15, 0.85, 15), np.linspace(2, 6, 13)
_MARGINS = np.geomspace(0.01, 4, 8)
_GAIN_OVER_ONE, _LOSS_TO_BETA = 4, 2  # nats


def has_valley(points: np.ndarray) -> bool:
    """Whether some interval is clearly sparser than an interval on each side of it.

    No law with one mode has such an interval.
    """
    even = np.linspace(0, 1, _EDGES)
    # Equal widths over the whole range find a rare group, unless one wild value stretches them.
    ranges = points[[0, -1]], np.quantile(points, [0.005, 0.995])
    spread = [np.linspace(low, high, _EDGES)[1:-1] for low, high in ranges]
    edges = np.union1d(np.quantile(points, even), spread)
    below = np.searchsorted(points, edges)
    # Along the three axes, the edges that begin, divide and end two adjacent intervals.
    (a, b, c), (i, j, k) = np.ix_(edges, edges, edges), np.ix_(below, below, below)
    ordered = (a < b) & (b < c)
    left, right = ((np.where(ordered, j - i, 0), b - a), (np.where(ordered, k - j, 0), c - b))
    with np.errstate(divide="ignore", invalid="ignore"):
        falls, rises = _is_sparser(*right, *left), _is_sparser(*left, *right)
    return bool(((falls & ordered).any(0) & (rises & ordered).any(2)).any())


def _is_sparser(
    count: np.ndarray, width: np.ndarray, other_count: np.ndarray, other_width: np.ndarray
) -> np.ndarray:
    """By the likelihood ratio of a binomial."""
    total, weight = count + other_count, _VALLEY_RATIO * width
    expected = total * weight / (weight + other_width)
    gain = xlogy(count, count / expected) + xlogy(other_count, other_count / (total - expected))
    return (count < expected) & (2 * gain > _VALLEY_ERRORS**2)


def may_be_two(points: np.ndarray) -> bool:
    """Whether two Gaussians that overlap fit better than one, and about as well as any beta law.

    Such groups leave a broad top but no clear valley. Beta laws with one mode stand for the other
    causes of a broad top, the uniform among them. Every law here has the points' mean and variance.
    """
    z = stats.zscore(spaced(points, min(1, _MAX_POINTS / len(points))))
    if (z**4).mean() - (z**3).mean() ** 2 > 3:  # The tails are heavier than a Gaussian's.
        return False
    share, gap = _SHARES[:, None, None], _GAPS[:, None]
    scale = np.sqrt(1 + share * (1 - share) * gap**2)
    place = z * scale + share * gap
    density = scale * ((1 - share) * stats.norm.pdf(place) + share * stats.norm.pdf(place - gap))
    two = np.log(density + 1e-300).sum(-1).max()

    low, high = z[0] - _MARGINS[:, None, None], z[-1] + _MARGINS[:, None]
    total = (-low * high - 1) / (high - low)
    a, b = np.maximum(-low * total, 1), np.maximum(high * total, 1)
    beta = stats.beta.logpdf(z, a, b, low, high - low).sum(-1).max()
    return bool(two > max(stats.norm.logpdf(z).sum() + _GAIN_OVER_ONE, beta - _LOSS_TO_BETA))
