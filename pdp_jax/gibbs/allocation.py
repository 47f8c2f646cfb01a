"""The proposal behind split-merge: two sides grow from two anchors, in ever larger batches.

Allocating one point at a time gives a good proposal and a fair reverse probability, but takes N
steps. Batches that grow geometrically keep both properties in a few dozen vectorised steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.likelihoods.base import Likelihood, Stats, block_size, densities, score, stats_size
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import take
from pdp_jax.numerics.special import running_sum

_GROWTH = 2


class Allocation(NamedTuple):
    """The outcome for P pairs of anchors.

    Attributes:
        side: (N,) 0 or 1 for each point that belongs to a pair.
        stats: Statistics of the 2P sides; pair p has entries 2p and 2p + 1.
        sizes: (2P,) their sizes.
        log_prob: (P,) log probability of proposing each pair's sides.
    """

    side: Array
    stats: Stats
    sizes: Array
    log_prob: Array


def _edges(num_points: int, max_size: int) -> np.ndarray:
    """Where growing batches of 0..N-1 start, and where the last one stops."""
    width = min(max_size, -(-num_points // 12))
    edges = [0]
    while edges[-1] < num_points:
        edges.append(edges[-1] + min(width, max(1, int(edges[-1] * (_GROWTH - 1)))))
    return np.array(edges, np.int32)


def _side_scores(likelihood: Likelihood, stats: Stats, rows: Array, sides: Array) -> Array:
    """(2, C) log predictive density of each row on its own two sides."""
    predictors = densities(likelihood, stats)
    if 4 * stats_size(likelihood, rows) < len(jax.tree.leaves(stats)[0]):
        own = jax.vmap(jax.vmap(likelihood.log_predictive), (0, None))
        return own(take(predictors, sides), rows)
    # Scoring every side is cheaper than copying a large predictor for each row.
    return jnp.take_along_axis(score(likelihood.log_predictive, predictors, rows), sides, 0)


def allocate(
    key: Array,
    likelihood: Likelihood,
    log_weights: Callable[[Array], Array],
    x: Array,
    anchors: Array,
    pair: Array,
    given_side: Array,
) -> Allocation:
    """Divide each pair's points between its two anchors, for all pairs at once.

    Args:
        key: Random key.
        likelihood: Scores a point against the points that a side has so far.
        log_weights: Maps the (2P,) sizes of the sides so far to their weights.
        x: (N, D) rows.
        anchors: (P, 2) row numbers.
        pair: (N,) the pair that each point is to be allocated in; P for anchors and for the rest.
        given_side: (N,) -1 to draw the side, or else the side whose probability is wanted.
    """
    num_points, num_pairs = len(x), len(anchors)
    edges = _edges(num_points, block_size(likelihood, x))
    width = int(np.diff(edges).max())
    u_order, u_side = variates.uniforms(key, (2,), (num_points + width,))
    tour = variates.scattered_order(u_order, num_points, np.arange(num_points))
    # Only the pairs' points queue. They are the same before a move and after it, and so is this.
    queued = pair[tour] < num_pairs
    place = jnp.where(queued, running_sum(queued.astype(jnp.int32)) - 1, len(u_side))
    queue = jnp.full(len(u_side), num_points, jnp.int32).at[place].set(tour)

    def add_batch(i: Array, now: Allocation) -> Allocation:
        start, stop = jnp.asarray(edges)[jnp.stack([i, i + 1])]
        points, u = (lax.dynamic_slice_in_dim(a, start, width) for a in (queue, u_side))
        points = jnp.where(jnp.arange(width) < stop - start, points, num_points)
        rows, given = x[points], given_side[points]
        own = pair.at[points].get(mode="fill", fill_value=num_pairs)
        sides = 2 * jnp.minimum(own, num_pairs - 1) + jnp.arange(2)[:, None]
        scores = _side_scores(likelihood, now.stats, rows, sides) + log_weights(now.sizes)[sides]
        odds = scores[1] - scores[0]
        side = jnp.where(given < 0, jnp.log(u / (1 - u)) < odds, given).astype(jnp.int32)
        group = jnp.minimum(2 * own + side, 2 * num_pairs)
        added = likelihood.accumulate(rows, group, 2 * num_pairs)
        return Allocation(
            now.side.at[points].set(side),
            jax.vmap(likelihood.combine)(now.stats, added),
            now.sizes.at[group].add(1),
            now.log_prob.at[own].add(jax.nn.log_sigmoid(jnp.where(side == 1, odds, -odds))),
        )

    first = Allocation(
        jnp.zeros(num_points, jnp.int32),
        jax.vmap(likelihood.statistics)(x[anchors.ravel()]),
        jnp.ones(2 * num_pairs, jnp.int32),
        jnp.zeros(num_pairs, x.dtype),
    )
    return lax.fori_loop(0, (edges[:-1] < queued.sum()).sum(), add_batch, first)
