"""Split-merge moves on several disjoint groups of clusters at once."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.gibbs.allocation import allocate
from pdp_jax.gibbs.anchors import (
    choose_anchors,
    discounts,
    drawn_by_cluster,
    log_anchor_ratio,
    unopposed,
)
from pdp_jax.gibbs.state import Assignment
from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import select, take
from pdp_jax.partitions import counting
from pdp_jax.priors.laws import Law

_Clusters = tuple[Assignment, Stats]
_Carry = tuple[Array, Array, Array, Array]


def move(
    law: Law, likelihood: Likelihood, x: Array, num_pairs: int, clusters: _Clusters, key: Array
) -> tuple[_Clusters, tuple[Array, Array]]:
    """For each pair of anchors, propose to split their cluster or to merge their two.

    Leaves p(partition | x) under `law` invariant. The proposals are built together, then
    accepted or rejected in turn, each with the exact ratio of the prior.

    Returns:
        The new assignment and statistics; and the share of proposals accepted, with whether a
        split was refused for want of a slot.
    """
    anchor_key, allocation_key, accept_key = jax.random.split(key, 3)
    assignment, stats = clusters
    labels, ranks, sizes = assignment
    num_slots, pairs = assignment.num_slots, jnp.arange(num_pairs, dtype=jnp.int32)
    anchors = choose_anchors(anchor_key, x, assignment, num_pairs)
    slots = labels[anchors]
    active, splits = unopposed(slots), slots[:, 0] == slots[:, 1]
    involved = active[:, None] & (slots[:, :, None] == jnp.arange(num_slots)).any(1)
    slot_pair = jnp.where(involved, pairs[:, None], num_pairs).min(0)
    own_pair = jnp.minimum(slot_pair, num_pairs - 1)
    slot_side = jnp.where(splits[own_pair], -1, jnp.arange(num_slots) == slots[own_pair, 1])
    pair = jnp.where(ranks >= 0, slot_pair[labels], num_pairs)

    def log_weights(sizes: Array) -> Array:
        return law.log_join(sizes) + jnp.log1p(-discounts(num_pairs).ravel() / sizes)

    held = jnp.where(active[:, None], anchors, len(x))
    unheld = pair.at[held].set(num_pairs)
    sides = allocate(allocation_key, likelihood, log_weights, x, anchors, unheld, slot_side[labels])
    left, right = take(sides.stats, np.s_[::2]), take(sides.stats, np.s_[1::2])
    whole = jax.vmap(likelihood.combine)(left, right)
    # Every cluster that can result gets a provisional slot: old ones, then sides, then unions.
    every_stats = jax.tree.map(lambda *parts: jnp.concatenate(parts), stats, sides.stats, whole)
    marginals = jax.vmap(likelihood.log_marginal)(take(every_stats, np.s_[num_slots:]))
    split_gain = marginals[:-num_pairs].reshape(-1, 2).sum(1) - marginals[-num_pairs:]
    gain = jnp.where(splits, 1, -1) * (split_gain - sides.log_prob)

    every_size = jnp.concatenate([sizes, sides.sizes, sides.sizes[::2] + sides.sizes[1::2]])
    side = sides.side.at[held[:, 1]].set(1).at[held[:, 0]].set(0)
    moved = jnp.where(slot_side[labels] < 0, 2 * pair + side, 2 * num_pairs + pair)
    moved = jnp.where(pair < num_pairs, moved, 3 * num_pairs)
    moved_ranks = counting.ranks(moved, 3 * num_pairs + 1)
    moved += num_slots

    chosen = drawn_by_cluster(anchors)

    def consider(carry: _Carry, inputs: tuple[Array, ...]) -> tuple[_Carry, tuple[Array, Array]]:
        ranks, terms, chosen_sizes, num_clusters = carry
        p, active, splits, threshold = inputs
        new_ranks = jnp.where(pair == p, moved_ranks, ranks)
        new_terms = law.log_terms(new_ranks)
        new_sizes = jnp.where(pair[chosen] == p, every_size[moved[chosen]], chosen_sizes)
        new_count = num_clusters + jnp.where(splits, 1, -1)
        anchor_ratio = log_anchor_ratio(chosen_sizes, num_clusters, new_sizes, new_count)
        wanted = active & (threshold < (new_terms - terms).sum() + anchor_ratio)
        accept = wanted & (new_count <= num_slots)
        carry = select(accept, (new_ranks, new_terms, new_sizes, new_count), carry)
        return carry, (accept, wanted & ~accept)

    (u_accept,) = variates.uniforms(accept_key, (num_pairs,))
    start = (ranks, law.log_terms(ranks), sizes[labels[chosen]], assignment.num_clusters)
    inputs = (pairs, active, splits, jnp.log(u_accept) - gain)
    (ranks, _, _, _), outcomes = lax.scan(consider, start, inputs)
    accepted, refused = outcomes

    replaced = jnp.append(accepted, False)[slot_pair]
    kept, halves = (sizes > 0) & ~replaced, jnp.repeat(accepted & splits, 2)
    used = jnp.concatenate([kept, halves, accepted & ~splits])
    destination = jnp.where(used, jnp.cumsum(used, dtype=jnp.int32) - 1, num_slots)
    gather = partial(jax.ops.segment_sum, segment_ids=destination, num_segments=num_slots)
    sizes, stats = jax.tree.map(gather, (every_size, every_stats))
    labels = jnp.where(ranks >= 0, destination[jnp.where(replaced[labels], moved, labels)], labels)
    share = accepted.sum() / active.sum()
    return (Assignment(labels, ranks, sizes), stats), (share, refused.any())
