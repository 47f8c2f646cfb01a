"""The pairs of points whose clusters a split-merge move splits or merges."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pdp_jax.gibbs.state import Assignment
from pdp_jax.numerics import variates

_DISCOUNT = 0.75


def drawn_by_cluster(anchors: Array) -> Array:
    """The anchors that are drawn with chance 1 / (number of clusters x their cluster's size)."""
    return anchors[: _num_by_cluster(len(anchors)), 0]


def log_anchor_ratio(sizes: Array, count: Array, new_sizes: Array, new_count: Array) -> Array:
    """The change in the log probability of the anchors, which every acceptance ratio must include.

    `sizes` are of the clusters of those `drawn_by_cluster`, and `count` is the number of clusters.
    """
    return jnp.log(sizes / new_sizes * (count / new_count)).sum()


def discounts(num_pairs: int) -> np.ndarray:
    """(P, 2) how much less than a whole row each anchor should weigh when its side grows.

    An anchor that is drawn by cluster is often in a small one. For the merge of a small cluster
    to be accepted, the split that undoes it must often leave that anchor with few rows.
    """
    discounts = np.zeros((num_pairs, 2), np.float32)
    discounts[: _num_by_cluster(num_pairs), 0] = _DISCOUNT
    return discounts


def _num_by_cluster(num_pairs: int) -> int:
    return -(-num_pairs // 2)


def choose_anchors(key: Array, x: Array, assignment: Assignment, num_pairs: int) -> Array:
    """(P, 2) distinct row numbers.

    The first anchor of the leading pairs is drawn cluster by cluster, so that small clusters get
    their turn. Nothing else looks at the labels. The second anchor is the nearest of a random
    number of random rows, so that neighbours are paired whatever the number of clusters.
    """
    labels, ranks, sizes = assignment
    num_points, by_cluster = sizes.sum(), _num_by_cluster(num_pairs)
    pool = min(2 * assignment.num_slots, len(x) - 1)
    shapes = (num_pairs,), (by_cluster,), (num_pairs, pool), (num_pairs, 1)
    u_first, u_slot, u_pool, u_rank = variates.uniforms(key, *shapes)
    slot = jax.vmap(variates.categorical, (0, None))(u_slot, (sizes > 0).astype(x.dtype))
    rank = variates.integer(u_first[:by_cluster], sizes[slot])
    member = ((labels == slot[:, None]) & (ranks == rank[:, None])) * jnp.arange(len(x))
    first = jnp.append(member.max(1), variates.integer(u_first[by_cluster:], num_points))
    others = (first[:, None] + 1 + variates.integer(u_pool, num_points - 1)) % num_points
    distance = ((x[others] - x[first, None]) ** 2).sum(-1)
    nearest = jnp.where(jnp.arange(pool) < (pool + 1) ** u_rank - 1, distance, jnp.inf).argmin(1)
    return jnp.stack([first, others[jnp.arange(num_pairs), nearest]], 1).astype(jnp.int32)


def unopposed(slots: Array) -> Array:
    """The pairs that share no cluster with an earlier pair.

    A pair's move keeps the union of its clusters, so this choice is the same before and after.
    """
    shared = (slots[:, None, :, None] == slots[None, :, None, :]).any((2, 3))
    return ~(shared & np.tri(len(slots), k=-1, dtype=bool)).any(1)
