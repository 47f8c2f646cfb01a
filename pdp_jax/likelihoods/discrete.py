"""Independent columns of categories, and of counts. A missing cell adds nothing to a cluster.

Each column has a concentration: how near its clusters are to the column as a whole. A learned one
takes values on a grid, so it is drawn exactly, and a column that says nothing gets a high one.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import digamma, gammaln

from pdp_jax.likelihoods.base import Cells, Likelihood
from pdp_jax.numerics import variates
from pdp_jax.numerics.special import dot, log_rising

LOG_GRID = np.linspace(-3, 8, 23)
CONCENTRATION_PRIOR = (1.0, 2.0)  # mean and sd of a normal on its logarithm, kept to LOG_GRID

Pair = tuple[Array, Array]
Sums = tuple[Array, Array, Array]


def _log_prior(concentration: Array) -> Array:
    mean, sd = CONCENTRATION_PRIOR
    return -(((jnp.log(concentration) - mean) / sd) ** 2) / 2


class _Concentrated[S, P](Likelihood[S, P], Cells[P]):
    concentration: Array
    learned: bool = jax.tree.static()

    @abstractmethod
    def _marginals(self, stats: S) -> Array:
        """Each column's part of `log_marginal`, as far as it depends on the concentration."""

    def _choose(self, stats: S, pick: Callable[[Array], Array]) -> Self:
        if not self.learned:
            return self
        grid = jnp.asarray(np.exp(LOG_GRID), self.concentration.dtype)

        def log_posterior(value: Array) -> Array:
            trial = self.replace(concentration=jnp.full_like(self.concentration, value))
            return jax.vmap(trial._marginals)(stats).sum(0) + _log_prior(value)

        return self.replace(concentration=grid[pick(jax.vmap(log_posterior)(grid))])

    def _drawing(self, key: Array) -> Callable[[Array], Array]:
        """A function that draws a place on a grid for each column, given their log weights."""
        (u,) = variates.uniforms(key, self.concentration.shape)
        return lambda logs: variates.categorical(u, jnp.exp(logs - logs.max(0)))

    def resample(self, key: Array, stats: S, parameters: P) -> Self:
        return self._choose(stats, self._drawing(key))

    def maximize(self, stats: S) -> Self:
        return self._choose(stats, lambda logs: logs.argmax(0))

    def log_hyperprior(self) -> Array:
        return self.learned * _log_prior(self.concentration).sum()

    def with_hyperpriors(self, sample: Callable[..., Array]) -> Self:
        if self.learned:
            raise ValueError("give Categorical or Poisson its concentration inside Collapsed")
        return self


class DirichletCategorical(_Concentrated[Array, Array]):
    """A cluster's chances in a column are Dirichlet(concentration * base).

    A row has an indicator for every level of every column; all are 0 for a missing cell.

    Attributes:
        base: (L,) each level's share of its column.
        sizes: The number of levels in each column.
    """

    base: Array
    sizes: tuple[int, ...] = jax.tree.static()

    @property
    def _column(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def _totals(self, values: Array) -> Array:
        return dot(values, np.eye(len(self.sizes), dtype=values.dtype)[self._column])

    def _posterior(self, counts: Array, less: int = 0) -> Pair:
        """The Dirichlet's (L,) parameters and their sums, with so many rows of each level less."""
        prior, totals = self.concentration[self._column], self._totals(counts)[self._column]
        counts, totals = (jnp.maximum(a - less, 0) for a in (counts, totals))
        return prior * self.base + counts, prior + totals

    def statistics(self, row: Array) -> Array:
        return row

    def _marginals(self, stats: Array) -> Array:
        levels = log_rising(self.concentration[self._column] * self.base, stats)
        return self._totals(levels) - log_rising(self.concentration, self._totals(stats))

    def log_marginal(self, stats: Array) -> Array:
        return self._marginals(stats).sum()

    def predictor(self, stats: Array, *, normalized: bool = False) -> Array:
        return jnp.log(jnp.divide(*self._posterior(stats)))

    def member_predictor(self, stats: Array) -> Array:
        return jnp.log(jnp.divide(*self._posterior(stats, 1)))

    def expectation(self, stats: Array) -> Array:
        return jnp.subtract(*map(digamma, self._posterior(stats)))

    def sample_parameters(self, key: Array, stats: Array) -> Array:
        (u,) = variates.uniforms(key, (variates.GAMMA_UNIFORMS, len(stats)))
        draws = jnp.maximum(variates.gamma(u, self._posterior(stats)[0]), 1e-30)
        return jnp.log(draws / self._totals(draws)[self._column])

    def log_likelihood(self, parameters: Array, row: Array) -> Array:
        """Every predictor is a table of log chances too."""
        return dot(parameters, row)

    log_predictive = log_member_predictive = expected_log_likelihood = log_likelihood  # type: ignore[assignment]

    def impute(self, key: Array, parameters: Array, x: Array, labels: Array) -> Array:
        noisy = parameters[labels] + jax.random.gumbel(key, x.shape, x.dtype)
        best = jax.ops.segment_max(noisy.T, self._column, len(self.sizes))[self._column].T
        return jnp.where(self._totals(x)[:, self._column] > 0, x, noisy == best)

    def describe(self, stats: Array) -> dict[str, Array]:
        return {"chances": jnp.divide(*self._posterior(stats))}


def stirling_rest(x: Array) -> Array:
    """lgamma(x) - x log x + x, which stays small."""
    small, large = jnp.minimum(x, 10), jnp.maximum(x, 10)
    series = jnp.log(2 * jnp.pi / large) / 2 + (1 / 12 - 1 / (360 * large**2)) / large
    return jnp.where(x < 10, gammaln(small) - small * jnp.log(small) + small, series)


class GammaPoisson(_Concentrated[Sums, Pair]):
    """A cluster's rate in a column is Gamma(concentration, rate concentration / mean).

    A row holds its counts over `unit`, so that they weigh like other columns in a distance, and
    then a 1 for each that is present. A missing count has 0 in both places.
    """

    mean: Array
    unit: Array

    def _cells(self, row: Array) -> Pair:
        scaled, present = jnp.split(row, 2, -1)
        return jnp.round(scaled * self.unit), present

    def _posterior(self, stats: Sequence[Array]) -> Pair:
        return self.concentration + stats[0], self.concentration / self.mean + stats[1]

    def statistics(self, row: Array) -> Sums:
        """The last is the log likelihood at `mean`. The marginal adds to it, and little cancels."""
        return *self._cells(row), self.log_likelihood((self.mean, jnp.log(self.mean)), row)

    def _marginals(self, stats: Sums) -> Array:
        (shape, rate), excess = self._posterior(stats), stats[0] - stats[1] * self.mean
        gain = shape * jnp.log(shape / (rate * self.mean)) - excess
        return gain + (stirling_rest(shape) - stirling_rest(self.concentration))

    def log_marginal(self, stats: Sums) -> Array:
        return self._marginals(stats).sum() + stats[2]

    def predictor(self, stats: Sums, *, normalized: bool = False) -> Pair:
        return self._posterior(stats)

    def log_predictive(self, predictor: Pair, row: Array) -> Array:
        (shape, rate), (counts, present) = predictor, self._cells(row)
        ways = log_rising(shape, counts) - gammaln(counts + 1)
        return (ways - counts * jnp.log1p(rate) - present * shape * jnp.log1p(1 / rate)).sum()

    def member_predictor(self, stats: Sums) -> Pair:
        return stats[:2]

    def log_member_predictive(self, predictor: Pair, row: Array) -> Array:
        rest = [jnp.maximum(a - b, 0) for a, b in zip(predictor, self._cells(row), strict=True)]
        return self.log_predictive(self._posterior(rest), row)

    def sample_parameters(self, key: Array, stats: Sums) -> Pair:
        shape, rate = self._posterior(stats)
        (u,) = variates.uniforms(key, (variates.GAMMA_UNIFORMS, len(shape)))
        draws = jnp.maximum(variates.gamma(u, shape) / rate, 1e-30)
        return draws, jnp.log(draws)

    def expectation(self, stats: Sums) -> Pair:
        shape, rate = self._posterior(stats)
        return shape / rate, digamma(shape) - jnp.log(rate)

    def log_likelihood(self, parameters: Pair, row: Array) -> Array:
        (rates, log_rates), (counts, present) = parameters, self._cells(row)
        return dot(log_rates, counts) - dot(rates, present) - gammaln(counts + 1).sum()

    def expected_log_likelihood(self, expectation: Pair, row: Array) -> Array:
        return self.log_likelihood(expectation, row)

    def _draw(self, key: Array, parameters: Pair, labels: Array) -> Array:
        return jax.random.poisson(key, parameters[0][labels])

    def impute(self, key: Array, parameters: Pair, x: Array, labels: Array) -> Array:
        counts, present = self._cells(x)
        counts = jnp.where(present > 0, counts, self._draw(key, parameters, labels))
        return jnp.hstack([counts / self.unit, jnp.ones_like(present)])

    def describe(self, stats: Sums) -> dict[str, Array]:
        return {"rate": jnp.divide(*self._posterior(stats))}
