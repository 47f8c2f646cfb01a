"""Gaussian clusters whose rows have missing cells, taken to be missing at random.

The sampler draws them, and integrates them out when it relabels all rows at once. A variational
fit gives them a Gaussian for each row and slot.
"""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax import variates
from pdp_jax.branching import for_used
from pdp_jax.likelihoods.hierarchical import HierarchicalWishart
from pdp_jax.likelihoods.wishart import Parameters, Predictor, diagonal_matrix
from pdp_jax.pytrees import STATIC
from pdp_jax.special import log_det, log_rising, squared_distance, whitener

_ROUNDS = 4


class WeightedMoments(NamedTuple):
    """`Moments` of rows with weights. `offset` is the part of the marginal that they leave out."""

    count: Array  # type: ignore[assignment]
    mean: Array
    scatter: Array
    mass: Array
    offset: Array


class Seen(NamedTuple):
    """One row under a Gaussian, in G blocks of d columns with at most m gaps each.

    Attributes:
        distance: (G,) the squared distance of the cells that it has.
        values: (G, d) with each gap at its conditional mean.
        spread: (G, m, d) whose square is the conditional covariance.
        num_gaps: (G,) counts.
        log_volume: Half the log determinant of that covariance.
    """

    distance: Array
    values: Array
    spread: Array
    num_gaps: Array
    log_volume: Array


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[..., None, :]).sum(-1)


def condition(root: Array, center: Array, shift: Array, values: Array, most: int) -> Seen:
    """Integrate up to `most` gaps a block out of |root (values - center) - shift|^2."""
    if not most:
        zeros, distance = jnp.zeros_like(center), squared_distance(root, values, center, shift)
        return Seen(distance, values, zeros[:, None][:, :0], zeros[:, 0], zeros[0, 0])
    gaps = jnp.isnan(values)
    place = jnp.cumsum(gaps, -1, dtype=jnp.int32)
    pick = gaps[:, None] & (place[:, None] == np.arange(1, most + 1)[:, None])
    real, delta = pick.any(-1), jnp.where(gaps, 0, values - center)
    white = jnp.einsum("gij,gj->gi", root, delta, precision="highest") - shift
    index = jnp.minimum((place[:, None] <= np.arange(most)[:, None]).sum(-1), gaps.shape[1] - 1)
    columns = jnp.take_along_axis(root.mT, index[..., None], 1, mode="clip") * real[..., None]
    precision = _times(columns[:, None], columns) + diagonal_matrix((~real).astype(root.dtype))
    factor = whitener(precision)
    step = -_times(factor.mT, _times(factor, _times(columns, white)))
    return Seen(
        ((white + _times(columns.mT, step)) ** 2).sum(-1),
        jnp.where(gaps, center + _times(pick.mT, step), values),
        _times(pick.mT[:, None], factor),
        gaps.sum(-1, dtype=root.dtype),
        log_det(factor),
    )


class GappyWishart(HierarchicalWishart):
    """A Gaussian likelihood for rows that hold NaN.

    Attributes:
        max_gaps: No block of a row has more. Scoring a row takes time in its cube.
    """

    max_gaps: int = field(default=0, metadata=STATIC)

    @property
    def latent(self) -> bool:
        return True

    def allowing(self, x: np.ndarray) -> Self:
        blocks, width = self.mean.shape[-2:]
        most = int(np.isnan(x[:, : blocks * width]).reshape(-1, blocks, width).sum(-1).max())
        step = 2 ** max(most.bit_length() - 2, 0)  # A few sizes, which share compiled code.
        return self.replace(max_gaps=max(self.max_gaps, min(-(-most // step) * step, width)))

    def with_hyperpriors(self, sample: Callable[..., Array]) -> Self:
        raise ValueError("Collapsed takes neither missing cells nor StudentT clusters")

    def adopt(self, stats: Any) -> WeightedMoments:
        if isinstance(stats, WeightedMoments):
            return stats
        return WeightedMoments(stats.count, stats.mean, stats.scatter, stats.count, 0 * stats.count)

    def statistics(self, row: Array) -> Any:
        return self.adopt(super().statistics(row))

    def accumulate(self, x: Array, labels: Array, num_slots: int) -> Any:
        return self.adopt(super().accumulate(x, labels, num_slots))

    def combine(self, stats: Any, other: Any, sign: int = 1) -> Any:
        count, mean, scatter = super().combine(stats, other, sign)
        mass, offset = (
            jnp.maximum(stats.mass + sign * other.mass, 0),
            stats.offset + sign * other.offset,
        )
        return WeightedMoments(count, mean, scatter, mass * (count > 0), offset * (count > 0))

    def times(self, stats: Any, factor: Array) -> Any:
        return WeightedMoments(*(part * factor for part in stats))._replace(mean=stats.mean)

    def log_marginal(self, stats: Any) -> Array:
        return super().log_marginal(stats) + stats.offset

    def _values(self, row: Array) -> Array:
        return row[: self.mean.size].reshape(self.mean.shape)

    def _seen(self, parameters: Parameters, row: Array) -> Seen:
        return condition(*parameters[:3], self._values(row), self.max_gaps)

    def _profile(self, distance: Array, size: Array) -> tuple[Array, Array]:
        """For `size` cells at this squared distance: log density less the peak, and E[weight]."""
        return -distance / 2, jnp.ones_like(distance)

    def _below_peak(self, seen: Seen, slack: Array | float) -> tuple[Array, Array]:
        num_gaps = seen.num_gaps.sum()
        fall, weight = self._profile(seen.distance.sum() + slack, self.mean.size - num_gaps)
        return fall + seen.log_volume + num_gaps / 2 * math.log(2 * math.pi), weight

    def log_likelihood(self, parameters: Parameters, row: Array) -> Array:
        return self.expected_log_likelihood((parameters, 0.0), row)

    def _marginal_t(self, predictor: Predictor, row: Array) -> tuple[Array, Array, Seen]:
        """The log peak and the (G,) powers of the predictive for the cells that `row` has."""
        root, center, power, log_peak = predictor
        seen = condition(root, center, jnp.zeros_like(center), self._values(row), self.max_gaps)
        half = seen.num_gaps / 2
        if self.max_gaps:
            log_peak += (half * math.log(math.pi) - log_rising(power - half, half)).sum()
        return log_peak + seen.log_volume, power - half, seen

    def log_observed(self, predictor: Any, row: Array) -> Array:
        log_peak, powers, seen = self._marginal_t(predictor, row)
        return log_peak - (powers * jnp.log1p(seen.distance)).sum()

    def _drawn(self, u: Array, seen: Seen, weight: Array | float = 1.0) -> Array:
        return (seen.values + _times(seen.spread.mT, variates.normal(u)) / weight**0.5).ravel()

    def complete(self, key: Array, parameters: Parameters, row: Array) -> Array:
        (u,) = variates.uniforms(key, (len(self.mean), self.max_gaps))
        return self._drawn(u, self._seen(parameters, row))

    def impute(self, key: Array, parameters: Parameters, row: Array) -> Array:
        return self.complete(key, parameters, row)

    def expectation(self, stats: Any) -> Any:
        """The mean Gaussian, and what doubt about its centre adds to every squared distance."""
        parameters, slack = super().expectation(stats), self.mean.size / (self.kappa + stats.mass)
        return parameters._replace(log_peak=parameters.log_peak + slack / 2), slack

    def expected_log_likelihood(self, expectation: Any, row: Array) -> Array:
        parameters, slack = expectation
        return parameters.log_peak + self._below_peak(self._seen(parameters, row), slack)[0]

    def _expected(self, expectation: Any, x: Array, shares: Array) -> WeightedMoments:
        """One slot's mean statistics, with the latent cells at their best for `expectation`.

        The offset holds their entropy, so that `log_marginal` is a lower bound whatever they are.
        """
        parameters, slack = expectation
        seen = jax.vmap(self._seen, (None, 0))(parameters, x)
        fall, weight = jax.vmap(self._below_peak, (0, None))(seen, slack)
        offsets = fall + (weight * (seen.distance.sum(1) + slack) + seen.num_gaps.sum(1)) / 2
        masses = shares * weight
        mean = jnp.tensordot(masses, seen.values, 1, precision="highest")
        mean /= jnp.maximum(masses.sum(), 1e-30)
        delta = (seen.values - mean) * jnp.sqrt(masses)[:, None, None]
        spread = seen.spread * jnp.sqrt(shares)[:, None, None, None]
        scatter = jnp.einsum("cgi,cgj->gij", delta, delta, precision="highest")
        scatter += jnp.einsum("cgmi,cgmj->gij", spread, spread, precision="highest")
        offset = jnp.where(shares > 0, shares * offsets, 0).sum()
        return WeightedMoments(shares.sum(), mean, scatter, masses.sum(), offset)

    def weigh(self, x: Array, weights: Array) -> Any:
        values = jax.vmap(self._values)(x)
        present, values = ~jnp.isnan(values), jnp.nan_to_num(values)

        def settle(shares: Array) -> WeightedMoments:
            """A few rounds of EM, from each column's mean and variance over the cells it has."""
            each = shares[:, None, None] * present
            count = each.sum(0) + 1e-20
            center = (each * values).sum(0) / count
            squares = (each * (values - center) ** 2).sum(0)
            variance = (squares + jnp.diagonal(self.scale, 0, -2, -1)) / (count + self.nu)
            root, zero = diagonal_matrix(lax.rsqrt(jnp.minimum(variance, 1))), 0 * self.kappa
            first = Parameters(root, center, jnp.zeros_like(center), zero), zero

            def improve(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
                stats = self._expected(carry[0], x, shares)
                return self.expectation(stats), stats

            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.statistics, x[0]))
            return lax.fori_loop(0, _ROUNDS, improve, (first, blank))[1]

        return for_used(settle, weights.T, weights.any(0))

    def accumulate_after(self, stats: Any, x: Array, labels: Array, num_slots: int) -> Any:
        shares = jax.nn.one_hot(labels, num_slots, dtype=x.dtype, axis=0)

        def added(slot: tuple[Any, Array]) -> WeightedMoments:
            return self._expected(self.expectation(slot[0]), x, slot[1])

        return for_used(added, (stats, shares), shares.any(1))
