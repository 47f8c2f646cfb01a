"""A lower bound on E[log p(labels)] when labels are independent, for 0 <= r <= 2.

Each factor of a law is convex in a count, or in a total weight, so Jensen's inequality applies.
The total holds E[C^r] for each cluster's size C so far, which Hoelder's inequality bounds by its
moments m0 = P(C > 0), m1 = E[C] and m2 = E[C^2]:

    m1 (m1 / m0)^(r - 1) for r <= 1,    m1 (m2 / m1)^(r - 1) for r >= 1.

In a bin of several rows, C is the size at a random row of the bin. docs/variational.md has more.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from pdp_jax.numerics.branching import is_traced
from pdp_jax.numerics.special import dot, log_rising
from pdp_jax.priors.laws import Law, PitmanYorLaw
from pdp_jax.variational.tally import Bins, Tally

R_RANGE = (0.0, 2.0)
_NEGLIGIBLE = 1e-6


class Moments(NamedTuple):
    """Each slot's size over time. Slots lie along the last axis.

    Attributes:
        size: Its mean final size, given that it opens.
        opened: (B + 1,) the chance that it is open before each bin, and at the end.
        mean: (B,) m1 in each bin.
        lower: (B,) log(m1 / m0).
        upper: (B,) log(m2 / m1).
    """

    size: Array
    opened: Array
    mean: Array
    lower: Array
    upper: Array


class Shares(NamedTuple):
    """The parts of the bound that add over slots, which lie along the last axis.

    Attributes:
        joining: The log weights with which the slot's later rows joined it.
        opened: As in `Moments`.
        weight: (B,) its mean weight in each bin.
    """

    joining: Array
    opened: Array
    weight: Array

    def total(self) -> Shares:
        """The sum over slots."""
        ones = jnp.ones_like(self.joining)
        return jax.tree.map(lambda leaf: dot(leaf, ones), self)


def check_r(r: ArrayLike | None) -> None:
    """Refuse a power for which there is no bound. Traced values pass, and give a NaN bound."""
    if r is not None and not is_traced(r):
        powers = np.ravel(r)
        if len(outside := powers[(powers < R_RANGE[0]) | (powers > R_RANGE[1])]):
            raise ValueError(
                f"the variational bound holds only for r from {R_RANGE[0]:g} to {R_RANGE[1]:g}; "
                f"got r={outside[0]:g}. The Gibbs sampler takes any r"
            )


def _ratio(upper: Array, lower: Array) -> Array:
    """A ratio of moments. It is at least 1, and tends to 1 as a slot empties."""
    sizable = lower > _NEGLIGIBLE
    return jnp.where(sizable, upper / jnp.where(sizable, lower, 1), 1)


def moments(tally: Tally) -> Moments:
    """The part of the bound that is the same for every law."""
    sums = tally.count, tally.variance, tally.log_none
    count, variance, log_none = (jnp.cumsum(jnp.pad(a, ((1, 0), (0, 0))), 0) for a in sums)
    # The derivative of expm1 is computed from its value, which rounds to -1.
    opened = jnp.where(log_none > -1, -jnp.expm1(log_none), 1 - jnp.exp(log_none))
    before = count[:-1]
    m0 = opened[:-1] + (1 - opened[:-1]) * jnp.minimum(tally.later, 1)
    m1 = before + tally.later
    m2 = variance[:-1] + jnp.minimum(tally.variance, tally.later)
    m2 += before**2 + tally.later * (2 * before + tally.count)
    lower, upper = jnp.log(_ratio(m1, m0)), jnp.log(_ratio(m2, m1))
    return Moments(_ratio(count[-1], opened[-1]), opened, m1, lower, upper)


def shares(law: Any, moments: Moments) -> Shares:
    """Each slot's part in the bound."""
    size, opened, mean, lower, upper = moments
    if isinstance(law, PitmanYorLaw):
        joining = log_rising(1 - law.discount, jnp.maximum(size - 1, 0))
        return Shares(opened[-1] * joining, opened, mean)
    weight = mean * jnp.exp((law.r - 1) * jnp.where(law.r < 1, lower, upper))
    return Shares(law.r * opened[-1] * gammaln(size), opened, weight)


def log_prior(law: Any, bins: Bins, total: Shares, num_slots: Array | int) -> Array:
    """The bound for labels in `num_slots` slots, but for `Law.log_constant`."""
    num_clusters, extra, when_full = total.opened[-1], law.alpha, jnp.zeros(())
    if isinstance(law, PitmanYorLaw):
        discount = jnp.maximum(law.discount, _NEGLIGIBLE)
        opening = num_clusters * jnp.log(discount) + log_rising(law.alpha / discount, num_clusters)
        when_full = -law.discount * (law.max_clusters or 0)
    else:
        valid = (law.r >= R_RANGE[0]) & (law.r <= R_RANGE[1])
        opening = jnp.where(valid, num_clusters * jnp.log(law.alpha), jnp.nan)
    labelling = gammaln(num_slots - num_clusters + 1) - gammaln(num_slots + 1.0)
    bound = opening + total.joining + labelling
    if law.costly_constant:
        return bound
    if law.max_clusters is not None:
        # Once every slot is open alpha leaves the total. This chance is at most the true one.
        full = jax.nn.relu(total.opened[:-1] - (law.max_clusters - 1))
        extra = extra * (1 - full) + when_full * full
    return bound - (bins.widths * jnp.log(total.weight + extra)).sum()


def of_tally(law: Law, bins: Bins, tally: Tally, num_slots: Array | int) -> Array:
    """`log_prior` straight from a tally."""
    return log_prior(law, bins, shares(law, moments(tally)).total(), num_slots)
