"""The proposal behind split-merge: two sides grow from two anchors, in ever larger batches.

Allocating one point at a time gives a good proposal and a fair reverse probability, but takes N
steps. Batches that grow geometrically keep both properties in a few dozen vectorised steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax import partitions, variates
from pdp_jax.likelihoods.base import Likelihood, Stats, block_size, densities, score, stats_size
from pdp_jax.pytrees import take

_GROWTH = 1.5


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


def _batches(num_points: int, max_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions 0..N-1 cut into growing batches, padded to one width, and the mask of real ones."""
    width = min(max_size, -(-num_points // 12))
    edges = [0]
    while edges[-1] < num_points:
        size = min(width, max(1, int(edges[-1] * (_GROWTH - 1))))
        edges.append(min(num_points, edges[-1] + size))
    positions = np.array(edges[:-1])[:, None] + np.arange(width)
    return positions, positions < np.array(edges[1:])[:, None]


def _side_scores(likelihood: Likelihood, stats: Stats, rows: Array, sides: Array) -> Array:
    """(2, C) log predictive density of each row on its own two sides."""
    predictors = densities(likelihood, stats)
    if stats_size(likelihood, rows) < len(jax.tree.leaves(stats)[0]):
        own = jax.vmap(jax.vmap(likelihood.log_predictive), (0, None))
        return own(take(predictors, sides), rows)
    # Scoring every side is cheaper than copying a large predictor for each row.
    return jnp.take_along_axis(score(likelihood.log_predictive, predictors, rows), sides, 0)


def allocate(
    key: Array,
    likelihood: Likelihood,
    x: Array,
    anchors: Array,
    pair: Array,
    given_side: Array,
) -> Allocation:
    """Divide each pair's points between its two anchors, for all pairs at once.

    Args:
        key: Random key.
        likelihood: Scores a point against the points that a side has so far.
        x: (N, D) rows.
        anchors: (P, 2) row numbers.
        pair: (N,) the pair that each point is to be allocated in; P for anchors and for the rest.
        given_side: (N,) -1 to draw the side, or else the side whose probability is wanted.
    """
    num_points, num_pairs = len(x), len(anchors)
    positions, real = _batches(num_points, block_size(likelihood, x))
    u_order, u_side = variates.uniforms(key, (2,), positions.shape)
    points = variates.scattered_order(u_order, num_points, positions)

    def add_batch(
        carry: tuple[Stats, Array], batch: tuple[Array, ...]
    ) -> tuple[tuple[Stats, Array], tuple[Array, Array]]:
        (stats, sizes), (rows, pair, given, u) = carry, batch
        sides = 2 * jnp.minimum(pair, num_pairs - 1) + jnp.arange(2)[:, None]
        scores = _side_scores(likelihood, stats, rows, sides) + jnp.log(sizes[sides])
        odds = scores[1] - scores[0]
        side = jnp.where(given < 0, jnp.log(u / (1 - u)) < odds, given).astype(jnp.int32)
        group = jnp.minimum(2 * pair + side, 2 * num_pairs)
        stats = jax.vmap(likelihood.combine)(stats, likelihood.accumulate(rows, group, len(sizes)))
        return (stats, sizes + partitions.sizes(group, len(sizes))), (side, odds)

    pairs = jnp.where(real, pair[points], num_pairs)
    start = jax.vmap(likelihood.statistics)(x[anchors.ravel()]), jnp.ones(2 * num_pairs, jnp.int32)
    batches = (x[points], pairs, given_side[points], u_side)
    (stats, sizes), (sides, odds) = lax.scan(add_batch, start, batches)
    log_probs = jax.nn.log_sigmoid(jnp.where(sides == 1, odds, -odds))
    return Allocation(
        jnp.zeros(num_points, jnp.int32).at[jnp.where(real, points, num_points)].set(sides),
        stats,
        sizes,
        jax.ops.segment_sum(log_probs.ravel(), pairs.ravel(), num_pairs),
    )
