"""Student-t clusters: Gaussian ones in which each row has a latent weight on its precision.

The weight is one more cell of the encoded row, which is never observed. Given the weights the
clusters are conjugate, so every move applies as it is.
"""

from dataclasses import field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, logsumexp

from pdp_jax.likelihoods.conditioning import Seen, condition
from pdp_jax.likelihoods.gaps import GappyWishart, WeightedMoments
from pdp_jax.likelihoods.wishart import Moments, Parameters, Predictor, outer
from pdp_jax.numerics import variates
from pdp_jax.numerics.branching import for_used
from pdp_jax.numerics.special import log_rising, squared_distance
from pdp_jax.partitions.padding import PADDING

FREEDOMS = np.array([2.5, 3, 4, 6, 9, 14, 22, 35, 60, 100, 200])

_UNIT = 2.0**-20  # So that a weight adds nothing to the distances by which rows are paired.
_LOG_WEIGHTS = 0.3 * np.arange(-53, 11, dtype=np.float32)  # Where a new row's weight is tried.


class _Scaled(NamedTuple):
    """A predictor for a row of weight 1, and its cluster's rows and their total weight."""

    unit: Predictor
    count: Array  # type: ignore[assignment]
    mass: Array


class HeavyWishart(GappyWishart):
    """x ~ Normal(mu, Sigma / w) with w ~ Gamma(df / 2, rate df / 2).

    If "df" is `learned`, it is uniform on `FREEDOMS`.
    """

    df: Array = field(kw_only=True)

    def _weight(self, row: Array) -> tuple[Array, Array]:
        """A completed row's weight, and its log prior."""
        weight, half = row[-1] / _UNIT, self.df / 2
        return weight, half * (jnp.log(half * weight) - weight) - gammaln(half) - jnp.log(weight)

    def statistics(self, row: Array) -> Any:
        weight, log_prior = self._weight(row)
        offset = log_prior + self.mean.size / 2 * jnp.log(weight)
        return super().statistics(row[:-1])._replace(mass=weight, offset=offset)

    def accumulate(self, x: Array, labels: Array, num_slots: int) -> Any:
        def total(values: Array) -> Array:
            return jax.ops.segment_sum(values, labels, num_slots)

        rows = jax.vmap(self.statistics)(x)
        count, mass, offset = total(jnp.stack([rows.count, rows.mass, rows.offset], 1)).T
        weights = rows.mass[:, None, None]
        mean = total(weights * rows.mean) / jnp.maximum(mass, 1e-30)[:, None, None]
        delta = (rows.mean - mean.at[labels].get(mode="clip")) * jnp.sqrt(weights)
        return WeightedMoments(count, mean, total(outer(delta)), mass, offset)

    def predictor(self, stats: Any, *, normalized: bool = False) -> Any:
        if not normalized:
            return self.both_predictors(stats)[0]
        return _Scaled(super().predictor(stats, normalized=True), stats.count, stats.mass)

    def both_predictors(self, stats: Any) -> Any:
        return tuple(_Scaled(p, stats.count, stats.mass) for p in super().both_predictors(stats))

    def _stretch(self, predictor: _Scaled, weight: Array) -> Array:
        """The factor by which a weight multiplies a joining row's squared distance."""
        kappa = self.kappa + predictor.mass
        return weight * (kappa + 1) / (kappa + weight)

    def log_predictive(self, predictor: Any, row: Array) -> Array:
        (root, center, power, log_peak), (weight, log_prior) = predictor.unit, self._weight(row)
        stretch = self._stretch(predictor, weight)
        distance = stretch * squared_distance(root, row[:-1].reshape(self.mean.shape), center)
        log_peak += log_prior + self.mean.size / 2 * jnp.log(stretch)
        return log_peak - power * jnp.log1p(distance).sum()

    def log_member_predictive(self, predictor: Any, row: Array) -> Array:
        (root, center, power, log_peak), (weight, log_prior) = predictor.unit, self._weight(row)
        rest = self.kappa + (predictor.count > 1) * jnp.maximum(predictor.mass - weight, 0)
        unit = self.kappa + jnp.maximum(predictor.count - 1, 0)
        ratio = rest / (rest + weight) * (unit + 1) / unit
        share = weight / ratio * squared_distance(root, row[:-1].reshape(self.mean.shape), center)
        log_peak += log_prior + self.mean.size / 2 * jnp.log(weight * ratio)
        most = 1 - jnp.finfo(share.dtype).eps
        return log_peak + power * jnp.log1p(-jnp.minimum(share, most)).sum()

    def _predictive(self, predictor: _Scaled, values: Array) -> Array:
        log_peak, powers, seen = self._marginal_t(predictor.unit, values)
        weights, size = jnp.exp(_LOG_WEIGHTS), self.mean.size - seen.num_gaps.sum(0)
        stretch = self._stretch(predictor, weights)[:, None]
        falls = (powers[:, None] * jnp.log1p(seen.distance[:, None] * stretch)).sum(0)
        log_priors = jax.nn.log_softmax(self.df / 2 * (_LOG_WEIGHTS - weights))[:, None]
        return log_peak + logsumexp(log_priors + size / 2 * jnp.log(stretch) - falls, 0)

    def _profile(self, distance: Array, size: Array) -> tuple[Array, Array]:
        half, halves = self.df / 2, np.arange(self.mean.size + 1, dtype=distance.dtype) / 2
        peak = (log_rising(half, halves) - halves * jnp.log(half))[size.astype(int)]
        fall = (half + size / 2) * jnp.log1p(distance / self.df)
        return peak - fall, (self.df + size) / (self.df + distance)

    def _finished(self, key: Array, seen: Seen) -> Array:
        distance, size = seen.distance.sum(0), self.mean.size - seen.num_gaps.sum(0)
        (u,) = variates.uniforms(key, (variates.GAMMA_UNIFORMS, len(distance)))
        draw = 2 * variates.gamma(u, (self.df + size) / 2) / (self.df + distance)
        weight = jnp.maximum(draw, 1e-30)
        rows = super()._finished(key, seen._replace(folded=seen.folded / jnp.sqrt(weight)))
        return jnp.column_stack([rows, weight * _UNIT])

    def _fits(self, seen: Seen, slack: Array | float, shares: Array) -> Array:
        """The weighted log likelihood of a chunk under each of `FREEDOMS`, up to a constant."""

        def under(df: Array) -> Array:
            falls = self.replace(df=df)._below_peak(seen, slack)[0]
            return jnp.where(shares > 0, shares * falls, 0).sum()

        return jax.vmap(under)(jnp.asarray(FREEDOMS, self.df.dtype))

    def resample_latent(self, key: Array, parameters: Parameters, x: Array, labels: Array) -> Self:
        if "df" not in self.learned:
            return self

        def fits(chunk: tuple[Array, Array]) -> Array:
            values, rows = chunk
            own = labels.at[rows].get(mode="fill", fill_value=PADDING)
            seen = condition(self._of_rows(parameters, own), values, self.max_gaps)
            return self._fits(seen, 0, own < PADDING)

        logs = lax.map(fits, self._chunks(x)[:2]).sum(0)
        (u,) = variates.uniforms(key, ())
        drawn = variates.categorical(u, jnp.exp(logs - logs.max()))
        return self.replace(df=jnp.asarray(FREEDOMS, self.df.dtype)[drawn])

    def maximize_latent(self, stats: WeightedMoments, x: Array, weights: Array) -> Self:
        if "df" not in self.learned:
            return self
        chunks = self._chunks(x)

        def of_slot(slot: tuple[WeightedMoments, Array]) -> Array:
            parameters, slack = self.expectation(slot[0])

            def fits(chunk: tuple[Array, Array]) -> Array:
                seen = condition(parameters[:3], chunk[0], self.max_gaps)
                return self._fits(seen, slack, chunk[1])

            shares = slot[1].at[chunks.rows].get(mode="fill", fill_value=0)
            return lax.map(fits, (chunks.values, shares)).sum(0)

        used = stats.count > 0
        best = for_used(of_slot, (stats, weights.T), used).sum(0).argmax()
        return self.replace(df=jnp.where(used.any(), jnp.asarray(FREEDOMS, x.dtype)[best], self.df))

    def trace(self) -> dict[str, Array]:
        return super().trace() | ({"df": self.df} if "df" in self.learned else {})

    def describe(self, stats: Moments) -> dict[str, Array]:
        description = super().describe(stats)
        return description | {"covariance": description["covariance"] * self.df / (self.df - 2)}
