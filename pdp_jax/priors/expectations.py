"""What a prior expects before any data: the number of clusters, their sizes, and alpha for them."""

import math
from functools import cache
from typing import NamedTuple

import jax
import numpy as np
from scipy import optimize
from scipy.special import gammaln

from pdp_jax.priors import exchangeable
from pdp_jax.priors.arguments import LawName
from pdp_jax.priors.distributions import (
    ExchangeablePoweredProcess,
    PartitionDistribution,
    PitmanYorProcess,
    PoweredDirichletProcess,
)
from pdp_jax.support import checks

MAX_EXCHANGEABLE_POINTS = 50_000
_BATCH_LABELS = 2**22
_LOG_ALPHA_LIMIT = 60
_SLOPE_STEP = 0.25


class Estimate[Value: (float, np.ndarray)](NamedTuple):
    """A value and its Monte Carlo standard error, which is 0 if it is exact."""

    value: Value
    error: Value


def _exact_sizes(prior: PartitionDistribution) -> np.ndarray | None:
    """The expected number of clusters of each size from 1, where a formula gives it."""
    alpha, n = float(prior.alpha), prior.num_points
    m = np.arange(1, n + 1)
    if prior.max_clusters is not None and prior.max_clusters < n:
        return None
    if isinstance(prior, PitmanYorProcess) or prior.r == 1:
        discount = float(getattr(prior, "discount", 0))

        def log_rising(a: float) -> np.ndarray:
            return np.append(0, np.cumsum(np.log(a + np.arange(n - 1))))

        ways = gammaln(n + 1) - gammaln(m + 1) - gammaln(n - m + 1)
        together, rest = log_rising(1 - discount), log_rising(alpha + discount)[::-1]
        return np.exp(ways + together + rest - log_rising(alpha + 1)[-1])
    if not isinstance(prior, ExchangeablePoweredProcess):
        return None
    if n > MAX_EXCHANGEABLE_POINTS:
        raise ValueError(
            f"the exchangeable law takes O(N^2) time, so num_points is limited to "
            f"{MAX_EXCHANGEABLE_POINTS:,}; got {n:,}"
        )
    with jax.enable_x64():
        log_chances = exchangeable.log_first_size(np.float64(alpha), np.float64(prior.r), n)
    return n / m * np.exp(np.asarray(log_chances))


def _uniform_count(alpha: float, num_points: int, limit: int) -> float:
    """At r = 0 the number of clusters is a Markov chain. Only its likely values are followed."""
    opening = np.append(alpha / (alpha + np.arange(limit)), 0)
    chances, low, high = np.zeros(limit + 2), 0, 1
    chances[0] = 1
    for _ in range(num_points):
        moved = chances[low:high] * opening[low:high]
        chances[low:high] -= moved
        chances[low + 1 : high + 1] += moved
        low, high = low + int(chances[low] < 1e-18), high + int(chances[high] > 1e-18)
    return float(chances @ np.arange(limit + 2))


def _simulated_sizes(prior: PartitionDistribution, num_samples: int, seed: int) -> list[np.ndarray]:
    """The cluster sizes of each draw."""
    batches = -(-num_samples * prior.num_points // _BATCH_LABELS)
    keys = jax.random.split(jax.random.key(seed), min(batches, num_samples))
    draws = (np.asarray(prior.sample(key, (-(-num_samples // len(keys)),))) for key in keys)
    return [np.unique(z, return_counts=True)[1] for batch in draws for z in batch]


def _check(prior: PartitionDistribution, num_samples: int, seed: int) -> None:
    if not isinstance(prior, PartitionDistribution) or prior.batch_shape:
        raise ValueError(
            "prior must be one prior with scalar parameters, like "
            f"PoweredDirichletProcess(1.0, 0.5, 100); got {prior!r}"
        )
    checks.count("num_samples", num_samples, 2)
    checks.count("seed", seed, 0)


def expected_num_clusters(
    prior: PartitionDistribution, num_samples: int = 400, seed: int = 0
) -> Estimate[float]:
    """The prior's mean number of clusters: exact where it can be, else from `num_samples` draws.

    Returns:
        The pair `(value, error)`: the mean, and its standard error, which is 0 if it is exact.

    Example:
        >>> from pdp_jax import PoweredDirichletProcess, expected_num_clusters
        >>> round(expected_num_clusters(PoweredDirichletProcess(1.0, 1.0, 100)).value, 2)
        5.19
    """
    _check(prior, num_samples, seed)
    if (sizes := _exact_sizes(prior)) is not None:
        return Estimate(float(sizes.sum()), 0.0)
    if isinstance(prior, PoweredDirichletProcess) and prior.r == 0:
        limit = min(prior.max_clusters or prior.num_points, prior.num_points)
        return Estimate(_uniform_count(float(prior.alpha), prior.num_points, limit), 0.0)
    counts = [len(sizes) for sizes in _simulated_sizes(prior, num_samples, seed)]
    return Estimate(float(np.mean(counts)), float(np.std(counts, ddof=1) / math.sqrt(len(counts))))


def expected_cluster_sizes(
    prior: PartitionDistribution, num_samples: int = 400, seed: int = 0
) -> Estimate[np.ndarray]:
    """The prior's mean number of clusters of each size, found as by `expected_num_clusters`.

    Returns:
        The pair `(value, error)` of (N + 1,) arrays, whose entry m is for clusters of size m.

    Example:
        >>> from pdp_jax import PoweredDirichletProcess, expected_cluster_sizes
        >>> expected_cluster_sizes(PoweredDirichletProcess(1.0, 1.0, 3)).value.round(2).tolist()
        [0.0, 1.0, 0.5, 0.33]
    """
    _check(prior, num_samples, seed)
    sums, squares = np.zeros((2, prior.num_points + 1))
    if (exact := _exact_sizes(prior)) is not None:
        return Estimate(np.append(0, exact), squares)
    draws = _simulated_sizes(prior, num_samples, seed)
    for draw in draws:
        sizes, counts = np.unique(draw, return_counts=True)
        sums[sizes] += counts
        squares[sizes] += counts**2
    means = sums / len(draws)
    variances = np.maximum(squares / len(draws) - means**2, 0)
    return Estimate(means, np.sqrt(variances / (len(draws) - 1)))


def alpha_for(
    num_clusters: float,
    r: float | None,
    num_points: int,
    *,
    law: LawName = "sequential",
    discount: float | None = None,
    num_samples: int = 400,
    seed: int = 0,
) -> Estimate[float]:
    """The alpha at which a prior expects `num_clusters` among `num_points`.

    `r`, `law` and `discount` are as for `fit`, but none is learned. `num_samples` and `seed` are
    as for `expected_num_clusters`.

    Returns:
        The pair `(value, error)`: alpha, and its standard error, which is 0 if it is exact.

    Example:
        >>> from pdp_jax import alpha_for
        >>> round(alpha_for(10, r=1.0, num_points=100).value, 2)
        2.57
    """
    priors = {
        "sequential": PoweredDirichletProcess,
        "exchangeable": ExchangeablePoweredProcess,
        "pitman-yor": PitmanYorProcess,
    }
    checks.choice("law", law, priors)
    name, value, other = ("discount", discount, r) if law == "pitman-yor" else ("r", r, discount)
    if value is None or other is not None:
        raise ValueError(f"law={law!r} takes {name}, and only that, out of r and discount")
    value, wanted = checks.scalar(name, value), checks.scalar("num_clusters", num_clusters)
    if not 1 < wanted < checks.count("num_points", num_points):
        raise ValueError(f"num_clusters must lie between 1 and {num_points:,}; got {wanted:g}")

    @cache
    def expected(log_alpha: float) -> Estimate[float]:
        prior = priors[law](math.exp(log_alpha), value, num_points)
        return expected_num_clusters(prior, num_samples, seed)

    def excess(log_alpha: float) -> float:
        return math.log(expected(log_alpha).value / wanted)

    near, far = 0.0, math.copysign(2, -excess(0.0))
    while excess(near) * excess(far) > 0:
        if abs(far) > _LOG_ALPHA_LIMIT:
            raise ValueError(
                f"no alpha gives {wanted:g} clusters at {name}={value:g}; "
                f"the nearest is {expected(far).value:.4g}"
            )
        near, far = far, 2 * far
    exact = expected(near).error == expected(far).error == 0
    root = optimize.brentq(excess, near, far, xtol=1e-7 if exact else 2e-3)
    alpha = math.exp(root)
    if exact:
        return Estimate(alpha, 0.0)
    rise = expected(root + _SLOPE_STEP).value - expected(root - _SLOPE_STEP).value
    slope = rise / (2 * _SLOPE_STEP)
    return Estimate(alpha, alpha * expected(root).error / slope if slope > 0 else math.inf)
