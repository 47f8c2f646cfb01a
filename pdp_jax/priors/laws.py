"""The probability of a partition under each prior, for one set of parameters.

Every law here is a product over points in order, and each factor depends on the labels only
through the points' *ranks*: how many earlier points share their cluster. Rank 0 opens a cluster.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax.numerics.branching import anywhere
from pdp_jax.numerics.pytrees import Pytree
from pdp_jax.numerics.special import running_log_sum, running_sum
from pdp_jax.priors import exchangeable


class Law(Pytree, ABC):
    """A prior in which each point joins a cluster, or opens one, in proportion to a weight.

    Attributes:
        alpha: Concentration.
        max_clusters: No cluster opens once this many are open.
        order_matters: A point's label changes the total weight that later points divide by.
        costly_constant: `log_constant` is the whole normaliser, and takes O(N^2) time.
    """

    parameter_names: ClassVar[tuple[str, ...]]
    order_matters: ClassVar[bool] = False
    costly_constant: ClassVar[bool] = False

    alpha: Array
    max_clusters: int | None = jax.tree.static(default=None, kw_only=True)

    @abstractmethod
    def log_join(self, size: Array) -> Array:
        """Log weight of joining a cluster of `size` >= 1."""

    def _log_open(self, num_clusters: Array) -> Array:
        return jnp.log(self.alpha)

    def log_open(self, num_clusters: Array) -> Array:
        """Log weight of opening a cluster beside `num_clusters` others."""
        if self.max_clusters is None:
            return self._log_open(num_clusters)
        return jnp.where(num_clusters < self.max_clusters, self._log_open(num_clusters), -jnp.inf)

    def log_slot_weights(self, sizes: Array) -> Array:
        """Log weight of each slot for one more point. Empty slots share the weight of opening."""
        num_clusters = (sizes > 0).sum()
        empty = self.log_open(num_clusters) - jnp.log(jnp.maximum(len(sizes) - num_clusters, 1))
        return jnp.where(sizes > 0, self.log_join(jnp.maximum(sizes, 1)), empty)

    def log_shares(self, sizes: Array) -> Array:
        """The log probability that one more point takes each slot."""
        return jax.nn.log_softmax(self.log_slot_weights(sizes))

    @abstractmethod
    def _log_totals(self, ranks: Array, num_open: Array) -> Array:
        """For each point, the log of the sum of the weights that it chose from."""

    def log_terms(self, ranks: Array) -> Array:
        """One term for each point. Their sum, less `log_constant`, is the log probability.

        Padding, at the end and of rank -1, gets 0.
        """
        opens = ranks == 0
        num_open = jnp.cumsum(opens) - opens
        chosen = jnp.where(opens, self.log_open(num_open), self.log_join(jnp.maximum(ranks, 1)))
        totals = self._log_totals(jnp.maximum(ranks, 0), num_open)
        return jnp.where(ranks < 0, 0, chosen - totals)

    def log_constant(self, num_points: int) -> Array:
        """The part of the normaliser that does not depend on the partition."""
        return jnp.zeros_like(self.alpha)

    def log_labelling(self, num_clusters: Array) -> Array:
        """Log probability of the slots that the clusters took: each chose among the empty ones."""
        if self.max_clusters is None:
            return jnp.zeros_like(self.alpha)
        taken = jnp.arange(self.max_clusters)
        return -jnp.where(taken < num_clusters, jnp.log(self.max_clusters - taken), 0).sum()

    def log_prob(self, ranks: Array) -> Array:
        """Log probability of the partition with these ranks."""
        return self.log_terms(ranks).sum() - self.log_constant(len(ranks))


class _Powered(Law):
    parameter_names = ("r", "alpha")

    r: Array

    def log_join(self, size: Array) -> Array:
        return self.r * jnp.log(size.astype(self.r.dtype))


class SequentialLaw(_Powered):
    """The Powered Dirichlet Process: Eq. 9 of Poux-Medard, Velcin and Loudcher (2023).

    Attributes:
        moderate: A promise that `is_moderate` holds, which spares compiling the sums in logs.
    """

    order_matters = True

    moderate: bool = jax.tree.static(default=False, kw_only=True)

    def _log_totals(self, ranks: Array, num_open: Array) -> Array:
        totals = _moderate_totals if self.moderate else _any_totals
        return totals(self.r, ranks, self.log_open(num_open))


def is_moderate(r: Array | float, num_points: int) -> Array | bool:
    """Whether running sums of size^r neither overflow nor cancel in float32."""
    return (r >= -1) & (r * math.log(num_points) < 70)


def _growth(r: Array, ranks: Array) -> tuple[Array, Array]:
    """log (c + 1)^r, and the share of it that is new, 1 - (c / (c + 1))^r, at each rank c."""
    safe = jnp.maximum(ranks, 1).astype(r.dtype)
    share = jnp.where(ranks == 0, 1, -jnp.expm1(-r * jnp.log1p(1 / safe)))
    return r * jnp.log(ranks.astype(r.dtype) + 1), share


def _before(after: Array, first: float) -> Array:
    return jnp.where(jnp.arange(len(after)) > 0, jnp.roll(after, 1), first)


def _moderate_totals(r: Array, ranks: Array, log_open: Array) -> Array:
    """Log of the weight of opening plus the sum over clusters of size^r, just before each point."""
    log_power, share = _growth(r, ranks)
    sums = running_sum(jnp.exp(log_power) * share)
    return jnp.log(_before(jnp.maximum(sums, 1 / len(ranks)), 0) + jnp.exp(log_open))


def _steep_totals(r: Array, ranks: Array, log_open: Array) -> Array:
    """The same for large r, where the powers overflow."""
    log_power, share = _growth(r, ranks)
    log_sums = running_log_sum(log_power + jnp.log(share))
    return jnp.logaddexp(_before(log_sums, -jnp.inf), log_open)


def _falling_totals(r: Array, ranks: Array, log_open: Array) -> Array:
    """The same for r < -1, where running forwards cancels: work back from the final sizes."""
    log_power, share = _growth(r, ranks)
    opens = ranks == 0
    reached = jnp.zeros(len(ranks) + 1, jnp.int32).at[ranks].add(1)
    of_size = reached[:-1] - reached[1:]
    log_sizes = jnp.log(jnp.arange(1, len(ranks) + 1, dtype=r.dtype))
    negligible = r * log_sizes[-1] - 100
    final = jnp.where(of_size > 0, r * log_sizes + jnp.log(jnp.maximum(of_size, 1)), negligible)
    drops = jnp.where(opens, negligible, log_power + jnp.log(jnp.abs(share)))
    terms = jnp.append(drops[1:], logsumexp(final))
    log_with_unopened = running_log_sum(terms[::-1])[::-1]
    unopened = opens.sum() - jnp.cumsum(opens)
    # While clusters are still to open, alpha is in the total and hides what cancels here.
    rest = jnp.log(jnp.maximum(jnp.exp(log_with_unopened) - unopened, 1e-12))
    log_sums = jnp.where(unopened > 0, rest, log_with_unopened)
    return jnp.logaddexp(_before(log_sums, -jnp.inf), log_open)


@jax.jit
def _any_totals(r: Array, ranks: Array, log_open: Array) -> Array:
    """The same for any r. Each formula sees only an r that it can handle, for finite gradients."""
    moderate = is_moderate(lax.stop_gradient(r), len(ranks))
    totals = _moderate_totals(jnp.where(moderate, r, 1), ranks, log_open)

    def extreme() -> Array:
        steep = _steep_totals(jnp.where(r > 1, r, 1), ranks, log_open)
        falling = _falling_totals(jnp.where(r < -1, r, -1), ranks, log_open)
        return jnp.where(moderate, totals, jnp.where(r > 0, steep, falling))

    return lax.cond(anywhere(jnp.logical_not(moderate)), extreme, lambda: totals)


class ExchangeableLaw(_Powered):
    """The law proportional to alpha^K times the product of Gamma(size)^r."""

    costly_constant = True

    def _log_totals(self, ranks: Array, num_open: Array) -> Array:
        return jnp.zeros_like(self.alpha)

    def log_constant(self, num_points: int) -> Array:
        return exchangeable.log_normalizer(self.alpha, self.r, num_points)


class PitmanYorLaw(Law):
    """The Pitman-Yor process: join with weight size - discount, open with alpha + K discount."""

    parameter_names = ("discount", "alpha")

    discount: Array

    def log_join(self, size: Array) -> Array:
        return jnp.log(size - self.discount)

    def _log_open(self, num_clusters: Array) -> Array:
        return jnp.log(self.alpha + num_clusters * self.discount)

    def _log_totals(self, ranks: Array, num_open: Array) -> Array:
        extra = self.alpha
        if self.max_clusters is not None:
            full = num_open >= self.max_clusters
            extra = jnp.where(full, -self.max_clusters * self.discount, extra)
        return jnp.log(jnp.arange(len(ranks)) + extra)
