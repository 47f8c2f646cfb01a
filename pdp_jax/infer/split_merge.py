"""Birth, split and merge moves for clusters whose parameters cannot be integrated out."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from pdp_jax.gibbs.anchors import choose_anchors, drawn_by_cluster, log_anchor_ratio, unopposed
from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer import proposals
from pdp_jax.infer.density import Density, Terms, change
from pdp_jax.infer.laplace import Snapshot
from pdp_jax.infer.proposals import Groups
from pdp_jax.infer.sites import Position
from pdp_jax.numerics import variates
from pdp_jax.numerics.branching import when
from pdp_jax.numerics.pytrees import select

_Carry = tuple[Array, Assignment, Terms, Array]


def _choose(key: Array, features: Array, assignment: Assignment, count: int) -> Groups:
    """The groups of random anchors. One that is whole reserves a random empty slot as its guest."""
    anchor_key, slot_key = jax.random.split(key)
    anchors = choose_anchors(anchor_key, features, assignment, count)
    slots, empty = assignment.labels[anchors], assignment.sizes == 0
    active, whole = unopposed(slots), slots[:, 0] == slots[:, 1]
    # A move changes both sides of this comparison alike, so its reverse has the same groups.
    roomy = (active & whole).sum() <= empty.sum()
    active &= roomy | ((jnp.arange(count) == 0) & (empty.any() | ~whole))
    (u,) = variates.uniforms(slot_key, empty.shape)
    spare = jnp.argsort(u - empty).astype(jnp.int32)[jnp.cumsum(active & whole) - 1]
    involved = active[:, None] & (slots[:, :, None] == jnp.arange(len(empty))).any(1)
    group = jnp.where(involved.any(0), involved.argmax(0), count)[assignment.labels]
    return Groups(anchors, active, whole, slots[:, 1], jnp.where(whole, spare, slots[:, 0]), group)


def move(
    key: Array,
    density: Density,
    position: Position,
    assignment: Assignment,
    reference: Snapshot,
    floor: Array,
) -> tuple[Position, Assignment, Array]:
    """Propose to split or to merge several groups, and accept or reject each in turn.

    Leaves the joint posterior of labels and per-slot sites invariant, for any model: each ratio
    uses the whole log joint. No cluster that a move leaves alone changes its slot.

    Returns:
        The new position and assignment, and the share of proposals accepted.
    """
    num_slots, count = density.num_slots, max(2, density.num_slots // 3)
    keys = jax.random.split(key, 3 + count)
    features = (density.rows(reference.position) * jnp.sqrt(floor))[reference.labels]
    groups = _choose(keys[0], features, assignment, count)
    merged, split = proposals.versions(
        keys[1], density, position, assignment.labels, groups, reference, floor
    )
    (u_accept,) = variates.uniforms(keys[2], (count,))
    chosen = drawn_by_cluster(groups.anchors)

    def attempt(g: Array, carry: _Carry) -> _Carry:
        rows, old, terms, accepted = carry
        splits, host, guest = groups.whole[g], groups.host[g], groups.guest[g]
        inside = jnp.where(splits & split.leaves, guest, host)
        new = Assignment.of(jnp.where(groups.group == g, inside, old.labels), num_slots)
        rows = rows.at[host].set(jnp.where(splits, split.host[g], merged[g]))
        moved = density.with_rows(position, rows.at[guest].set(split.guest[g]))
        is_guest = jnp.arange(num_slots) == guest
        moved = density.redraw(keys[3 + g], moved, new.labels, is_guest & ~splits)
        new_terms = density.terms(moved, new)
        # The empty slot's prior cancels against drawing it from that prior.
        after = density.without(new_terms, is_guest & ~splits)
        log_ratio = change(after, density.without(terms, is_guest & splits))
        num_empty = num_slots - jnp.minimum(old.num_clusters, new.num_clusters)
        log_ratio += jnp.where(splits, 1, -1) * (jnp.log(num_empty) - split.log_prob[g])
        sizes, new_sizes = old.sizes[old.labels[chosen]], new.sizes[new.labels[chosen]]
        log_ratio += log_anchor_ratio(sizes, old.num_clusters, new_sizes, new.num_clusters)
        accept = jnp.log(u_accept[g]) < log_ratio
        return select(accept, (density.rows(moved), new, new_terms, accepted + 1), carry)

    start = (density.rows(position), assignment, density.terms(position, assignment), jnp.zeros(()))
    rows, assignment, _, accepted = lax.fori_loop(
        0, count, lambda g, carry: when(groups.active[g], partial(attempt, g), carry), start
    )
    share = accepted / jnp.maximum(groups.active.sum(), 1)
    return density.with_rows(position, rows), assignment, share
