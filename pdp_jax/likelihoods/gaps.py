"""Gaussian clusters whose rows have missing cells, taken to be missing at random.

The sampler draws them, and integrates them out when it relabels all rows at once. A variational
fit gives them a Gaussian for each row and slot.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.likelihoods.base import Cells, Likelihood
from pdp_jax.likelihoods.conditioning import Chunks, Seen, condition
from pdp_jax.likelihoods.hierarchical import HierarchicalWishart
from pdp_jax.likelihoods.product import Product
from pdp_jax.likelihoods.wishart import Moments, Parameters, Predictor, diagonal_matrix
from pdp_jax.numerics import variates
from pdp_jax.numerics.branching import for_used
from pdp_jax.numerics.special import diagonal, dot, log_rising

_ROUNDS = 4

_Expectation = tuple[Parameters, Array | float]


class WeightedMoments(NamedTuple):
    """`Moments` of rows with weights. `offset` is the part of the marginal that they leave out."""

    count: Array  # type: ignore[assignment]
    mean: Array
    scatter: Array
    mass: Array
    offset: Array


_Round = tuple[_Expectation, WeightedMoments]


class GappyWishart(HierarchicalWishart, Cells[Parameters]):
    """A Gaussian likelihood for rows that hold NaN.

    Attributes:
        max_gaps: No block of a row has more.
    """

    max_gaps: int = jax.tree.static(default=0)

    @property
    def latent(self) -> bool:
        return True

    def with_hyperpriors(self, sample: Callable[..., Array]) -> Self:
        raise ValueError("Collapsed takes neither missing cells nor StudentT clusters")

    def adopt(self, stats: Moments | WeightedMoments) -> WeightedMoments:
        if isinstance(stats, WeightedMoments):
            return stats
        return WeightedMoments(stats.count, stats.mean, stats.scatter, stats.count, 0 * stats.count)

    def statistics(self, row: Array) -> Any:
        return self.adopt(super().statistics(row))

    def accumulate(self, x: Array, labels: Array, num_slots: int) -> Any:
        return self.adopt(super().accumulate(x, labels, num_slots))

    def combine(self, stats: Any, other: Any, sign: int = 1) -> Any:
        count, mean, scatter = super().combine(stats, other, sign)
        mass = jnp.maximum(stats.mass + sign * other.mass, 0)
        offset = stats.offset + sign * other.offset
        return WeightedMoments(count, mean, scatter, mass * (count > 0), offset * (count > 0))

    def times(self, stats: Any, factor: Array) -> Any:
        return WeightedMoments(*(part * factor for part in stats))._replace(mean=stats.mean)

    def log_marginal(self, stats: Any) -> Array:
        return super().log_marginal(stats) + stats.offset

    def _chunks(self, x: Array) -> Chunks:
        return Chunks.of(x[:, : self.mean.size].reshape(-1, *self.mean.shape), self.max_gaps)

    def _profile(self, distance: Array, size: Array) -> tuple[Array, Array]:
        """For `size` cells at this squared distance: log density less the peak, and E[weight]."""
        return -distance / 2, jnp.ones_like(distance)

    def _below_peak(self, seen: Seen, slack: Array | float) -> tuple[Array, Array]:
        num_gaps = seen.num_gaps.sum(0)
        fall, weight = self._profile(seen.distance.sum(0) + slack, self.mean.size - num_gaps)
        return fall + seen.log_volume + num_gaps / 2 * math.log(2 * math.pi), weight

    def expectation(self, stats: Any) -> Any:
        """The mean Gaussian, and what doubt about its centre adds to every squared distance."""
        parameters, slack = super().expectation(stats), self.mean.size / (self.kappa + stats.mass)
        return parameters._replace(log_peak=parameters.log_peak + slack / 2), slack

    def _fit(self, expectation: _Expectation, values: Array) -> Array:
        parameters, slack = expectation
        seen = condition(parameters[:3], values, self.max_gaps)
        return parameters.log_peak + self._below_peak(seen, slack)[0]

    def _marginal_t(self, predictor: Predictor, values: Array) -> tuple[Array, Array, Seen]:
        """The log peaks and the (G, C) powers of the predictive for the cells that rows have."""
        root, center, power, log_peak = predictor
        seen = condition((root, center, jnp.zeros_like(center)), values, self.max_gaps)
        halves = np.arange(self.max_gaps + 1, dtype=values.dtype) / 2
        gains = halves * math.log(math.pi) - log_rising(power - halves, halves)
        log_peak += gains[seen.num_gaps.astype(int)].sum(0) + seen.log_volume
        return log_peak, power - seen.num_gaps / 2, seen

    def _predictive(self, predictor: Any, values: Array) -> Array:
        log_peak, powers, seen = self._marginal_t(predictor, values)
        return log_peak - (powers * jnp.log1p(seen.distance)).sum(0)

    def likelihood_scores(
        self, parameters: Parameters, x: Array, used: Array | None = None
    ) -> Array:
        return self._scores(lambda own, values: self._fit((own, 0), values), parameters, x, used)

    def predictive_scores(self, predictors: object, x: Array, used: Array | None = None) -> Array:
        return self._scores(self._predictive, predictors, x, used)

    def expected_scores(
        self, expectations: _Expectation, x: Array, used: Array | None = None
    ) -> Array:
        return self._scores(self._fit, expectations, x, used)

    def _scores[Tree](
        self, each: Callable[[Tree, Array], Array], clusters: Tree, x: Array, used: Array | None
    ) -> Array:
        chunks = self._chunks(x)
        table = for_used(lambda own: lax.map(partial(each, own), chunks.values), clusters, used)
        return table.reshape(len(table), -1)[:, chunks.places]

    def _finished(self, key: Array, seen: Seen) -> Array:
        """(C, E) encoded rows, from gaps at their means and their noise."""
        return (seen.values + seen.folded).reshape(self.mean.size, -1).T

    @staticmethod
    def _of_rows(parameters: Parameters, labels: Array) -> tuple[Array, Array, Array]:
        """Each row's Gaussian, as `condition` takes it."""
        root, center, shift = (jnp.moveaxis(a[labels], 0, -1) for a in parameters[:3])
        return root, center, shift

    def complete(self, key: Array, parameters: Parameters, x: Array, labels: Array) -> Array:
        def drawn(chunk: tuple[Array, Array, Array]) -> Array:
            key, values, rows = chunk
            own = self._of_rows(parameters, labels[rows])

            def add(noise: Array, step: Array, direction: Array) -> Array:
                (u,) = variates.uniforms(jax.random.fold_in(key, step + 1), values[:, :1].shape)
                return noise + direction * variates.normal(u)

            zeros = jnp.zeros_like(values)
            seen = condition(own, values, self.max_gaps, add, zeros)
            return self._finished(jax.random.fold_in(key, 0), seen)

        values, rows, places = self._chunks(x)
        completed = lax.map(drawn, (jax.random.split(key, len(rows)), values, rows))
        return completed.reshape(-1, x.shape[1])[places]

    def _expected(
        self, expectation: _Expectation, chunks: Chunks, shares: Array
    ) -> WeightedMoments:
        """One slot's mean statistics, with the latent cells at their best for `expectation`.

        The offset holds their entropy, so that `log_marginal` is a lower bound whatever they are.
        """
        (parameters, slack), blank = expectation, self._blank()

        def add(total: WeightedMoments, chunk: tuple[Array, Array]) -> tuple[WeightedMoments, None]:
            values, shares = chunk

            def spread(scatter: Array, _: Array, direction: Array) -> Array:
                return scatter + dot(direction * shares, direction.mT)

            seen = condition(parameters[:3], values, self.max_gaps, spread, blank.scatter)
            fall, weight = self._below_peak(seen, slack)
            offsets = fall + (weight * (seen.distance.sum(0) + slack) + seen.num_gaps.sum(0)) / 2
            masses = shares * weight
            mean = dot(seen.values, masses) / jnp.maximum(masses.sum(), 1e-30)
            delta = seen.values - mean[..., None]
            scatter = seen.folded + dot(delta * masses, delta.mT)
            offset = jnp.where(shares > 0, shares * offsets, 0).sum()
            part = WeightedMoments(shares.sum(), mean, scatter, masses.sum(), offset)
            return self.combine(total, part), None

        return lax.scan(add, blank, (chunks.values, shares))[0]

    def _blank(self) -> WeightedMoments:
        zero, mean, scatter = map(jnp.zeros_like, (self.kappa, self.mean, self.scale))
        return WeightedMoments(zero, mean, scatter, zero, zero)

    def weigh(self, x: Array, weights: Array) -> Any:
        chunks = self._chunks(x)
        present, values = ~jnp.isnan(chunks.values), jnp.nan_to_num(chunks.values)

        def settle(shares: Array) -> WeightedMoments:
            """A few rounds of EM, from each column's mean and variance over the cells it has."""
            shares = shares.at[chunks.rows].get(mode="fill", fill_value=0)

            def total(cells: Array) -> Array:
                return jnp.einsum("bgdc,bc->gd", present * cells, shares, precision="highest")

            count = total(jnp.ones_like(values)) + 1e-20
            center = total(values) / count
            squares = total((values - center[..., None]) ** 2)
            variance = (squares + diagonal(self.scale)) / (count + self.nu)
            root, zero = diagonal_matrix(lax.rsqrt(jnp.minimum(variance, 1))), 0 * self.kappa
            first = Parameters(root, center, jnp.zeros_like(center), zero), zero

            def improve(_: Array, carry: _Round) -> _Round:
                stats = self._expected(carry[0], chunks, shares)
                return self.expectation(stats), stats

            return lax.fori_loop(0, _ROUNDS, improve, (first, self._blank()))[1]

        return for_used(settle, weights.T, weights.any(0))

    def accumulate_after(self, stats: Any, x: Array, labels: Array, num_slots: int) -> Any:
        chunks = self._chunks(x)
        labels = labels.at[chunks.rows].get(mode="fill", fill_value=num_slots)
        shares = jax.nn.one_hot(labels, num_slots, dtype=x.dtype, axis=0)

        def added(slot: tuple[WeightedMoments, Array]) -> WeightedMoments:
            return self._expected(self.expectation(slot[0]), chunks, slot[1])

        return for_used(added, (stats, shares), shares.any((1, 2)))


def allowing(likelihood: Likelihood, x: np.ndarray) -> Likelihood:
    """The same model, ready for the missing cells of encoded rows `x`."""
    if isinstance(likelihood, Product):
        parts = map(allowing, likelihood.parts, likelihood.cut(x), strict=True)
        return likelihood.replace(parts=tuple(parts))
    if not isinstance(likelihood, HierarchicalWishart) or not np.isnan(x).any():
        return likelihood
    gappy = likelihood if isinstance(likelihood, GappyWishart) else GappyWishart(**vars(likelihood))
    blocks, width = gappy.mean.shape[-2:]
    most = int(np.isnan(x[:, : blocks * width]).reshape(-1, blocks, width).sum(-1).max())
    step = 2 ** max(most.bit_length() - 2, 0)  # A few sizes, which share compiled code.
    return gappy.replace(max_gaps=max(gappy.max_gaps, min(-(-most // step) * step, width)))
