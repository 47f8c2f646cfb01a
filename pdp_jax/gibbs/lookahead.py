"""An estimate of how one point's label changes the probability of all later labels.

Under the sequential law a point that joins a cluster raises the total weight that every later
point divides by. The exact effect costs O(N) for each point that moves. The sweeps propose with
this estimate instead, and a Metropolis-Hastings test removes its error.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from pdp_jax.gibbs.state import Assignment
from pdp_jax.numerics.special import running_sum
from pdp_jax.priors.laws import Law


class Lookahead(NamedTuple):
    """Log costs of a label, for points in each of B stretches of the sequence.

    Attributes:
        join: (T, B), for a point that is not now in the slot.
        stay: (T, B), for a point that is.
        open: (B,), for a point alone in a cluster.
    """

    join: Array
    stay: Array
    open: Array


def stretch_of(law: Law, num_points: int) -> np.ndarray:
    """The stretch of each point. Early points matter most, so stretches widen as sqrt(n)."""
    if not law.order_matters:
        return np.zeros(num_points, np.int32)
    index = np.arange(num_points)
    return np.sqrt(index).astype(np.int32)


def lookahead(law: Law, assignment: Assignment) -> Lookahead:
    """Estimate the costs from the cluster sizes at the end of each stretch."""
    num_slots, dtype = assignment.num_slots, law.alpha.dtype
    if not law.order_matters:
        zeros = jnp.zeros((num_slots, 1), dtype)
        return Lookahead(zeros, zeros, zeros[0])
    stretch = stretch_of(law, len(assignment.labels))
    # One extra slot, always empty, stands for a new cluster.
    counts = jnp.zeros((num_slots + 1, stretch[-1] + 1), dtype)
    counts = counts.at[assignment.labels, stretch].add(1)
    sizes, widths = jnp.cumsum(counts, 1), counts.sum(0)

    def log_weight(size: Array) -> Array:
        return jnp.where(size > 0, law.log_join(jnp.maximum(size, 1)), -jnp.inf)

    now = log_weight(sizes)
    log_total = jnp.logaddexp(logsumexp(now, 0), law.log_open((sizes > 0).sum(0)))
    changed = log_weight(jnp.stack([sizes + 1, sizes - 1]))
    change = jnp.exp(jnp.minimum(changed - log_total, 30)) - jnp.exp(now - log_total)
    log_ratio = jnp.log1p(jnp.maximum(change, -1 + 1e-6))
    # The end of a stretch speaks for half the points on either side of it; a point is on
    # average halfway through its own stretch, with only the points after it left to affect.
    following = jnp.pad(widths[1:] + (widths[1:] > 0), (0, 1)) / 2
    costs = log_ratio * (jnp.maximum(widths - 1, 0) / 2 + following)
    earlier = running_sum(costs)
    later = earlier[..., -1:] - earlier + costs
    return Lookahead(later[0, :-1], -later[1, :-1], later[0, -1])
