"""The protocol for a conjugate cluster likelihood, and batched operations on any such one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import Distribution

from pdp_jax.numerics import blocks
from pdp_jax.numerics.blocks import Block
from pdp_jax.numerics.pytrees import Pytree, zeros_like

Stats = Any
"""A pytree of sufficient statistics. All zeros stands for an empty cluster."""


class Columns(Pytree):
    """How rows in the user's units become rows for the sampler. This base class changes nothing."""

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Rows as the likelihood takes them."""
        return rows

    def to_fit(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`encode`, for rows that are to join the clusters. It may draw what their values hide."""
        return self.encode(rows)

    @property
    def log_jacobian(self) -> float:
        """What to add to a log density of one encoded row to put it in the user's units."""
        return 0.0

    def log_jacobians(self, x: np.ndarray) -> np.ndarray:
        """(N,) the same for the cells that each encoded row has."""
        return np.full(x.shape[0], self.log_jacobian)

    def log_remainders(self, rows: np.ndarray) -> np.ndarray:
        """(N,) what to add to that for any part of the user's rows that `encode` leaves out."""
        return np.zeros(len(rows))

    def restore(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""
        return x

    def simulate(self, x: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`restore`, with a draw of any part that `encode` left out of the incomplete `rows`."""
        return self.restore(x)

    @property
    def dropped(self) -> dict[str, str]:
        """The columns that are not used, each with the reason."""
        return {}

    @property
    def aside(self) -> list[str]:
        """The columns that follow a law of their own, whatever the cluster."""
        return []

    def decode(self, description: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The output of `Likelihood.describe`, stacked over clusters, in the user's units."""
        return description


class Prepared(NamedTuple):
    """Encoded rows, the likelihood for them, and the encoding."""

    x: Array
    likelihood: Likelihood
    columns: Columns


class Family(Protocol):
    """What `fit` accepts as `likelihood`: a `Likelihood`, or a recipe that reads the data first."""

    def prepare(self, rows: np.ndarray, names: Sequence[str] | None = None) -> Prepared:
        """Encode an (N, D) float64 array whose columns are called `names`."""


class Likelihood[S = Any, P = Any](Pytree, ABC):
    """A distribution for the rows of one cluster, with a conjugate prior on its parameters.

    A subclass is a frozen dataclass whose fields are the hyperparameters. It must define
    `statistics`, `log_marginal`, `sample_parameters` and `log_likelihood`, each for one row and one
    cluster. `S` and `P`, which may be left out, are the types of its statistics and parameters.

    Example:
        >>> from pdp_jax import Likelihood
        >>> class Flat(Likelihood): ...
        >>> sorted(Flat.__abstractmethods__)
        ['log_likelihood', 'log_marginal', 'sample_parameters', 'statistics']
    """

    @abstractmethod
    def statistics(self, row: Array) -> S:
        """Sufficient statistics of a cluster that holds only `row`, as floating-point arrays."""

    @abstractmethod
    def log_marginal(self, stats: S) -> Array:
        """Log probability of a cluster's rows with its parameters integrated out; 0 if empty."""

    @abstractmethod
    def sample_parameters(self, key: Array, stats: S) -> P:
        """A draw of one cluster's parameters from their posterior."""

    @abstractmethod
    def log_likelihood(self, parameters: P, row: Array) -> Array:
        """Log probability of `row` given its cluster's parameters."""

    def combine(self, stats: S, other: S, sign: int = 1) -> S:
        """Statistics with the rows of `other` added or, if `sign` is -1, taken away."""
        return jax.tree.map(lambda a, b: a + sign * b, stats, other)

    def accumulate(self, x: Array, labels: Array, num_slots: int) -> S:
        """Statistics of each slot, for a block of rows. Labels of `num_slots` are left out."""
        rows = jax.vmap(self.statistics)(x)
        return jax.tree.map(lambda leaf: jax.ops.segment_sum(leaf, labels, num_slots), rows)

    def predictor(self, stats: S, *, normalized: bool = False) -> Any:
        """Whatever `log_predictive` needs from a cluster, computed once for many rows.

        `normalized` asks for a density that integrates to 1 over the row. It matters only to a
        likelihood whose `log_marginal` is not itself normalised.
        """
        return stats, self.log_marginal(stats)

    def log_predictive(self, predictor: Any, row: Array) -> Array:
        """The change in a cluster's `log_marginal` if `row` joins it."""
        stats, log_marginal = predictor
        return self.log_marginal(self.combine(stats, self.statistics(row))) - log_marginal

    def member_predictor(self, stats: S) -> Any:
        """Whatever `log_member_predictive` needs from a cluster, computed once for many rows."""
        return stats, self.log_marginal(stats)

    def log_member_predictive(self, predictor: Any, row: Array) -> Array:
        """`log_predictive` of a row that is in the cluster, given the cluster's other rows."""
        stats, log_marginal = predictor
        return log_marginal - self.log_marginal(self.combine(stats, self.statistics(row), -1))

    def both_predictors(self, stats: S) -> tuple[Any, Any]:
        """`predictor` and `member_predictor`, for a likelihood whose two can share work."""
        return self.predictor(stats), self.member_predictor(stats)

    def initialize(self, stats: S) -> Self:
        """Starting hyperparameters for these clusters, stacked over slots."""
        return self

    def resample(self, key: Array, stats: S, parameters: P) -> Self:
        """Update learned hyperparameters, leaving their posterior given the labels invariant.

        `stats` and `parameters`, a posterior draw, are stacked over slots, empty ones included.
        The draw is discarded afterwards, so a step may condition on it or integrate it out.
        """
        return self

    def weigh(self, x: Array, weights: Array) -> S:
        """Statistics of each slot, for a block of C rows with (C, T) weights."""
        total = partial(jnp.tensordot, weights.T, axes=1, precision="highest")
        return jax.tree.map(total, jax.vmap(self.statistics)(x))

    def times(self, stats: S, factor: Array) -> S:
        """Statistics of a cluster whose rows all count `factor` times."""
        return jax.tree.map(lambda leaf: leaf * factor, stats)

    def expectation(self, stats: S) -> Any:
        """Whatever `expected_log_likelihood` needs from a cluster, computed once for many rows."""
        return jax.grad(self.log_marginal)(stats)

    def expected_log_likelihood(self, expectation: Any, row: Array) -> Array:
        """The mean of `log_likelihood` over the posterior of a cluster's parameters.

        That is the derivative of `log_marginal` in the weight of `row`.
        """
        inner = partial(jnp.vdot, precision="highest")
        return jax.tree.reduce(jnp.add, jax.tree.map(inner, expectation, self.statistics(row)))

    def log_hyperprior(self) -> Array:
        """Log prior of the learned hyperparameters, in the coordinates that `maximize` uses."""
        return jnp.zeros(())

    def maximize(self, stats: S) -> Self:
        """Hyperparameters that raise the slots' total `log_marginal` plus `log_hyperprior`."""
        return self

    def sample_row(self, key: Array, parameters: P) -> Array:
        """A row drawn given its cluster's parameters. Only `Collapsed.sample` needs it."""
        raise NotImplementedError(f"define {type(self).__name__}.sample_row to simulate rows")

    def with_hyperpriors(self, sample: Callable[[str, Distribution], Array]) -> Self:
        """A copy whose learned hyperparameters come from `sample(name, prior)`, for NumPyro."""
        return self

    def trace(self) -> dict[str, Array]:
        """Scalars to record in `result.posterior`."""
        return {}

    def describe(self, stats: S) -> dict[str, Array]:
        """Posterior summaries of one cluster, for `result.clusters`."""
        return {}

    def prepare(self, rows: np.ndarray, names: Sequence[str] | None = None) -> Prepared:
        """The rows as they are, this likelihood, and an encoding that changes nothing."""
        likelihood = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), self)
        return Prepared(jnp.asarray(rows, float), likelihood, Columns())


class Summed(Protocol):
    """Anything that gives a row's statistics."""

    def statistics(self, row: Array, /) -> Stats: ...


class Cells[P = Any]:
    """Operations on blocks of rows that may have missing or latent cells.

    A likelihood that takes such rows mixes this in. The defaults are for rows that have none.
    Tables of scores are (T, C), and those of clusters that are not `used` may be left at zero.
    """

    @property
    def _likelihood(self) -> Likelihood:
        return cast(Likelihood, self)

    @property
    def latent(self) -> bool:
        """Whether some cells are NaN, and have to be drawn or averaged over.

        Methods for one row then take a completed one, and `weigh` takes the rows as they are.
        """
        return False

    def adopt(self, stats: Stats) -> Stats:
        """Statistics from the likelihood that `gaps.allowing` made this one from, as this one's."""
        return stats

    def likelihood_scores(self, parameters: P, x: Array, used: Array | None = None) -> Array:
        """`log_likelihood`, with latent cells integrated out."""
        return score(self._likelihood.log_likelihood, parameters, x)

    def predictive_scores(self, predictors: Any, x: Array, used: Array | None = None) -> Array:
        """The same for `log_predictive`."""
        return score(self._likelihood.log_predictive, predictors, x)

    def expected_scores(self, expectations: Any, x: Array, used: Array | None = None) -> Array:
        """The same for `expected_log_likelihood`."""
        return score(self._likelihood.expected_log_likelihood, expectations, x)

    def resample_latent(self, key: Array, parameters: P, x: Array, labels: Array) -> Likelihood:
        """Draw the latent cells' hyperparameters, with the cells integrated out."""
        return self._likelihood

    def maximize_latent(self, stats: Stats, x: Array, weights: Array) -> Likelihood:
        """The best such hyperparameters, for slots with these `stats` and (N, T) `weights`."""
        return self._likelihood

    def complete(self, key: Array, parameters: P, x: Array, labels: Array) -> Array:
        """The rows with their latent cells drawn, given the `parameters` of every slot."""
        return x

    def impute(self, key: Array, parameters: P, x: Array, labels: Array) -> Array:
        """`complete`, for the missing cells that need not be latent too."""
        return self.complete(key, parameters, x, labels)

    def accumulate_after(self, stats: Stats, x: Array, labels: Array, num_slots: int) -> Stats:
        """`accumulate`, with latent cells averaged over what each slot's `stats` say of them."""
        return self._likelihood.accumulate(x, labels, num_slots)


class _Whole(Cells, Pytree):
    of: Likelihood

    @property
    def _likelihood(self) -> Likelihood:
        return self.of


def cells_of(likelihood: Likelihood) -> Cells:
    """Its own operations on incomplete rows, or else the defaults."""
    return likelihood if isinstance(likelihood, Cells) else _Whole(likelihood)


def stats_size(likelihood: Summed, x: Array | np.ndarray) -> int:
    """How many numbers one cluster's statistics take."""
    shapes = jax.eval_shape(lambda likelihood, x: likelihood.statistics(x[0]), likelihood, x)
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))


def block_size(likelihood: Likelihood, x: Array) -> int:
    """A number of rows whose statistics fit in a processor's cache."""
    return 16 * max(1, min(512, 2**14 // stats_size(likelihood, x)))


def _add_up(
    likelihood: Likelihood, x: Array, of_block: Callable[[Array, Array], Stats], z: Array, fill: int
) -> Stats:
    """Summing block by block bounds both memory and rounding error. `fill` in `z` adds nothing."""
    size = block_size(likelihood, x)
    if len(x) <= size:
        return of_block(x, z)

    def add(stats: Stats, block: Block) -> Stats:
        return jax.vmap(likelihood.combine)(stats, of_block(block.of(x), block.of(z, fill)))

    empty = zeros_like(jax.eval_shape(of_block, x[:1], z[:1]))
    return blocks.fold(add, empty, len(x), size)


def summarize(likelihood: Likelihood, x: Array, labels: Array, num_slots: int) -> Stats:
    """Statistics of every slot, given (N,) labels."""
    z = jnp.minimum(labels, num_slots)
    return _add_up(likelihood, x, lambda x, z: likelihood.accumulate(x, z, num_slots), z, num_slots)


def summarize_soft(likelihood: Likelihood, x: Array, weights: Array) -> Stats:
    """Statistics of every slot, given the (N, T) weight of each row in each."""
    # What a slot makes of one row's latent cells depends on all its rows.
    if cells_of(likelihood).latent:
        return likelihood.weigh(x, weights)
    return _add_up(likelihood, x, likelihood.weigh, weights, 0)


def summarize_observed(likelihood: Likelihood, x: Array, labels: Array, num_slots: int) -> Stats:
    """`summarize`, with any latent cells averaged over."""
    if cells_of(likelihood).latent:
        return likelihood.weigh(x, jax.nn.one_hot(labels, num_slots, dtype=x.dtype))
    return summarize(likelihood, x, labels, num_slots)


def expected_scores(likelihood: Likelihood, stats: Stats, x: Array) -> Array:
    """(N, T) expected log likelihood of each row in each slot."""
    expectations = jax.vmap(likelihood.expectation)(stats)
    used = None
    if cells_of(likelihood).latent:
        used = jnp.hstack([a.reshape(len(a), -1) != 0 for a in jax.tree.leaves(stats)]).any(1)

    # Rows lie along the last axis until the end, because only then does scoring vectorise.
    def add(table: Array, block: Block) -> Array:
        scores = cells_of(likelihood).expected_scores(expectations, block.of(x), used)
        return lax.dynamic_update_slice_in_dim(table, scores, block.start, 1)

    blank = jnp.zeros((len(jax.tree.leaves(stats)[0]), len(x)), x.dtype)
    return blocks.fold(add, blank, len(x), block_size(likelihood, x)).T


def score[Tree](log_density: Callable[[Tree, Array], Array], clusters: Tree, rows: Array) -> Array:
    """(T, C) values of `log_likelihood` or `log_predictive`, for T clusters and C rows."""
    return jax.vmap(jax.vmap(log_density, (None, 0)), (0, None))(clusters, rows)


def densities(likelihood: Likelihood, stats: Stats) -> Any:
    """The normalised predictor of every slot."""
    return jax.vmap(lambda stats: likelihood.predictor(stats, normalized=True))(stats)
