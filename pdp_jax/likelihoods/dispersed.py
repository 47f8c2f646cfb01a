"""Counts that may vary more than a Poisson within a cluster."""

from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln

from pdp_jax.likelihoods.discrete import GammaPoisson, Pair, Sums, stirling_rest
from pdp_jax.numerics import variates
from pdp_jax.numerics.special import dot, log_rising

SHAPES = 2.0 ** np.array([-2, -1, 0, 1, 2, 3, 4, 5, 7, 9])


def _log_ways(shape: Array, counts: Array) -> Array:
    return log_rising(shape, counts) - gammaln(counts + 1)


class BetaNegativeBinomial(GammaPoisson):
    """A count x has probability in proportion to Gamma(shape + x) q^x / x!.

    A cluster's q is Beta(concentration, concentration * shape / mean + 1), so its mean count is
    `mean` on average. As `shape` grows, this becomes the parent class. Parameters are the
    logarithms of q and 1 - q.

    Attributes:
        shape: That of each column, which all clusters share. It is uniform on `SHAPES`.
    """

    shape: Array

    def _posterior(self, stats: Sequence[Array]) -> Pair:
        count, rate = super()._posterior(stats)
        return count, self.shape * rate + 1

    def statistics(self, row: Array) -> Sums:
        """The last is each column's log likelihood at `mean`, under each of `SHAPES`."""
        (counts, present), shapes = self._cells(row), jnp.asarray(SHAPES[:, None], row.dtype)
        failures = present * shapes * jnp.log1p(self.mean / shapes)
        at_mean = _log_ways(shapes, counts) - counts * jnp.log1p(shapes / self.mean) - failures
        return counts, present, at_mean

    def _marginals(self, stats: Sums) -> Array:
        def log_beta(a: Array, b: Array) -> Array:
            """Less a log q + b log(1 - q) at the q of `mean`, so that little cancels."""
            unit = (a + b) / (self.mean + self.shape)
            a_then, b_then = unit * self.mean, unit * self.shape
            gain = a * jnp.log(a / a_then) + b * jnp.log1p((a_then - a) / b_then)
            return gain + stirling_rest(a) + stirling_rest(b) - stirling_rest(a + b)

        prior = self._posterior([0 * part for part in stats[:2]])
        return log_beta(*self._posterior(stats)) - log_beta(*prior)

    def log_marginal(self, stats: Sums) -> Array:
        own = SHAPES[:, None].astype(self.shape.dtype) == self.shape
        return self._marginals(stats).sum() + (own * stats[2]).sum()

    def log_predictive(self, predictor: Pair, row: Array) -> Array:
        (a, b), (counts, present) = predictor, self._cells(row)
        at_zero = log_rising(b, self.shape) - log_rising(a + b, self.shape)
        rest = log_rising(a, counts) - log_rising(a + b + self.shape, counts)
        return (present * at_zero + rest + _log_ways(self.shape, counts)).sum()

    def sample_parameters(self, key: Array, stats: Sums) -> Pair:
        both = jnp.stack(self._posterior(stats))
        (u,) = variates.uniforms(key, (variates.GAMMA_UNIFORMS, *both.shape))
        a, b = jnp.maximum(variates.gamma(u, both), 1e-30)
        return jnp.log(a / (a + b)), -jnp.log1p(a / b)

    def expectation(self, stats: Sums) -> Pair:
        a, b = self._posterior(stats)
        # This is digamma(b) - digamma(a + b), which would cancel in float32 at a large shape.
        rest = jax.grad(lambda b: -log_rising(b, a).sum())(b)
        return digamma(a) - digamma(a + b), rest

    def log_likelihood(self, parameters: Pair, row: Array) -> Array:
        (log_q, log_rest), (counts, present) = parameters, self._cells(row)
        ways = _log_ways(self.shape, counts).sum()
        return dot(log_q, counts) + dot(self.shape * log_rest, present) + ways

    def _draw(self, key: Array, parameters: Pair, labels: Array) -> Array:
        odds, keys = jnp.exp(jnp.subtract(*parameters))[labels], jax.random.split(key)
        return jax.random.poisson(keys[0], odds * jax.random.gamma(keys[1], self.shape, odds.shape))

    def _with_shape(self, stats: Sums, pick: Callable[[Array], Array]) -> Self:
        grid = jnp.asarray(SHAPES, self.shape.dtype)

        def log_marginals(value: Array) -> Array:
            return jax.vmap(self.replace(shape=jnp.full_like(self.shape, value))._marginals)(stats)

        logs = jax.vmap(log_marginals)(grid).sum(1) + stats[2].sum(0)
        return self.replace(shape=grid[pick(logs)])

    def resample(self, key: Array, stats: Sums, parameters: Pair) -> Self:
        own_key, key = jax.random.split(key)
        return super().resample(key, stats, parameters)._with_shape(stats, self._drawing(own_key))

    def maximize(self, stats: Sums) -> Self:
        return super().maximize(stats)._with_shape(stats, lambda logs: logs.argmax(0))

    def describe(self, stats: Sums) -> dict[str, Array]:
        a, b = self._posterior(stats)
        rate = self.shape * a / jnp.maximum(b - 1, 1e-30)
        return {"rate": rate, "count_variance": rate + rate**2 / self.shape}
