"""What the values of one column show by themselves: spikes, limits and skew. They have no gaps."""

from math import isqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, xlogy

from pdp_jax.data.resolution import grid

FEW_LEVELS = 12

_SPIKE_RATIO, _SPIKE_SHARE, _SPIKE_ERRORS = 2, 0.02, 4
_MAX_POINTS, _EM_STEPS = 400, 25
# Logarithms must win with fewer Gaussians: many tight clusters have no skew to remove.
_FOR_LOGS, _FOR_VALUES = 3, 6


def _tallied(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct values, and their counts with and without the spikes."""
    levels, counts = np.unique(values, return_counts=True)
    beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    large = counts > np.maximum(_SPIKE_RATIO * beside, _SPIKE_SHARE * len(values))
    clear = counts - beside > _SPIKE_ERRORS * np.sqrt(counts + beside)
    return levels, counts, np.where(large & clear & (beside > 0), beside, counts)


def spikes(values: np.ndarray) -> np.ndarray:
    """The values that are far commoner than those on either side."""
    levels, counts, level_counts = _tallied(values)
    return levels[counts > level_counts]


def _untied(values: np.ndarray) -> np.ndarray:
    """Sorted, and with each set of equal values spread evenly over one step of their grid."""
    levels, counts = np.unique(values, return_counts=True)
    ranks = np.arange(len(values)) - np.repeat(np.cumsum(counts) - counts, counts)
    offsets = (ranks + 0.5) / np.repeat(counts, counts) - 0.5
    return np.sort(np.repeat(levels, counts) + grid(values)[0] * offsets)


class Fit(NamedTuple):
    """How to make a column real, as `forms.Amount` takes it."""

    spikes: np.ndarray
    unit: float | None
    tails: np.ndarray


def best_fit(values: np.ndarray) -> Fit:
    """The form under which a few Gaussians give the values the highest penalised likelihood.

    Spikes are either a category of their own or, at the ends of the range, hide what lies beyond.
    The other values are taken as they are or as logarithms.
    """
    found = spikes(values)
    at_spike, plain = np.isin(values, found), Fit(found, None, np.zeros(2))
    rest = values[~at_spike]
    if len(np.unique(rest)) <= FEW_LEVELS or not (found.size or rest.min() >= 0):
        return plain
    weight, rest = min(1, _MAX_POINTS / len(values)), _untied(rest)
    points = spaced(rest, weight)
    sizes = np.array([len(rest), *((values == spike).sum() for spike in found)])
    as_category = weight * xlogy(sizes, sizes / len(values)).sum()
    as_category -= found.size * _penalty(len(points)) / 2
    scores = [(as_category + _mixture_score(points, _FOR_VALUES), plain)]

    if values.min() >= 0:
        unit = float(values[values > 0].min() / 2)
        score = _mixture_score(np.arcsinh(points / unit), _FOR_LOGS) - _penalty(len(points))
        score -= np.log(np.hypot(points, unit)).sum()
        scores.append((as_category + score, plain._replace(unit=unit)))

    ends = np.array([values.min(), values.max()])
    if found.size and np.isin(found, ends).all():
        hidden = (values[:, None] == ends).sum(0) * np.isin(ends, found)
        near = np.clip(hidden // 2, isqrt(len(rest)), max(len(rest) // 4, isqrt(len(rest))))
        # Each tail is half a Gaussian, as dense at the limit as the values just inside it.
        tails = hidden * np.abs(rest[[near[0], -1 - near[1]]] - ends) / near * np.sqrt(2 / np.pi)
        low, high = (
            tail * ndtri(0.5 + (np.arange(count) + 0.5) / count / 2)
            for tail, count in zip(tails, hidden, strict=True)
        )
        whole = spaced(np.sort(np.hstack([ends[0] - low, rest, ends[1] + high])), weight)
        entropy = weight * xlogy(hidden, tails * np.sqrt(np.pi * np.e / 2)).sum()
        scores.append((_mixture_score(whole, _FOR_VALUES) + entropy, Fit(found[:0], None, tails)))
    return max(scores, key=lambda scored: scored[0])[1]


def smoothed(values: np.ndarray) -> np.ndarray:
    """Sorted points with the shape of the values' law, but no spikes and no ties."""
    levels, _, counts = _tallied(values)
    return _untied(np.repeat(levels, counts))


def spaced(points: np.ndarray, share: float) -> np.ndarray:
    """A share of some sorted points, evenly spread over their ranks."""
    count = max(round(share * len(points)), FEW_LEVELS)
    return points[((np.arange(count) + 0.5) * len(points) / count).astype(int)]


def _penalty(count: int) -> float:
    """That of BIC, for one Gaussian."""
    return 1.5 * np.log(count)


def _mixture_score(points: np.ndarray, most: int) -> float:
    """The best penalised log likelihood of sorted points, among mixtures of so many at `most`.

    EM runs for every size at once, from slices of equal width and from slices of equal count.
    """
    span, count = np.ptp(points), len(points)
    x, sizes = (points - points[0]) / span, np.tile(np.arange(1, most + 1), 2)
    places = np.repeat([np.minimum(x, 0.999), np.arange(count) / count], most, 0)
    slices = (sizes[:, None] * places).astype(int)
    weights = slices[:, None] == np.arange(most)[:, None]
    floor = max(np.median(np.diff(x)), 1e-12) ** 2
    for _ in range(_EM_STEPS):
        mass = weights.sum(-1, keepdims=True) + 1e-100
        squares = (x - (weights @ x)[..., None] / mass) ** 2
        variance = (weights * squares).sum(-1, keepdims=True) / mass + floor
        density = mass / count / np.sqrt(2 * np.pi * variance) * np.exp(-squares / variance / 2)
        total = density.sum(1, keepdims=True) + 1e-100
        weights = density / total
    return float((np.log(total).sum((1, 2)) - sizes * _penalty(count)).max() - count * np.log(span))
