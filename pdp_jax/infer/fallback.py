"""Slower moves, which keep the chain mixing where a model lacks the usual structure."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer import laplace
from pdp_jax.infer.density import Density, Terms, change
from pdp_jax.infer.laplace import Snapshot
from pdp_jax.infer.sites import Position
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import select, take

MAX_POINTS = 128
_SWAPS = 4

type _Joint = tuple[Position, Assignment]


def point_by_point(
    key: Array, density: Density, position: Position, assignment: Assignment
) -> Assignment:
    """Gibbs updates of single labels from the whole log joint; leaves p(labels | position) fixed.

    Each of up to `MAX_POINTS` points costs one run of the model for each slot.
    """
    num_points, num_slots = len(assignment.labels), density.num_slots
    count = min(num_points, MAX_POINTS)
    u_order, u_label = variates.uniforms(key, (2,), (count,))

    def visit(labels: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        point, u = inputs

        def terms_in(slot: Array) -> Terms:
            return density.terms(position, Assignment.of(labels.at[point].set(slot), num_slots))

        terms = lax.map(terms_in, jnp.arange(num_slots, dtype=jnp.int32))
        logits = jax.vmap(change, (0, None))(terms, take(terms, labels[point]))
        logits = jnp.where(jnp.isnan(logits), -jnp.inf, logits)
        return labels.at[point].set(variates.categorical(u, jnp.exp(logits - logits.max()))), None

    points = variates.scattered_order(u_order, num_points, np.arange(count))
    return Assignment.of(lax.scan(visit, assignment.labels, (points, u_label))[0], num_slots)


def swap_slots(
    key: Array, density: Density, reference: Snapshot, floor: Array, state: _Joint
) -> _Joint:
    """Metropolis exchanges of a cluster's slot with another; leaves the joint posterior invariant.

    Parameters travel with their cluster, and shift by as much as the fit of its slot does.
    """
    position, num_slots = state[0], density.num_slots
    slots = jnp.arange(num_slots, dtype=jnp.int32)

    def centers(labels: Array, wanted: Array) -> Array:
        start = reference.start(density, labels)
        if not density.width:
            return start
        return laplace.fit(density, position, labels, start, floor, wanted)[0].center

    def swap(carry: _Joint, u: Array) -> tuple[_Joint, None]:
        current, old = carry
        one = variates.categorical(u[0], (old.sizes > 0).astype(u.dtype))
        other = (one + 1 + variates.integer(u[1], num_slots - 1)) % num_slots
        order = slots.at[one].set(other).at[other].set(one)
        new = Assignment(order[old.labels], old.ranks, old.sizes[order])
        swapped, rows = order != slots, density.rows(current)
        before, after = jax.vmap(centers, (0, None))(jnp.stack([old.labels, new.labels]), swapped)
        moved = density.with_rows(current, select(swapped, (rows - before)[order] + after, rows))
        log_ratio = change(density.terms(moved, new), density.terms(current, old))
        return select(jnp.log(u[2]) < log_ratio, (moved, new), carry), None

    return lax.scan(swap, state, variates.uniforms(key, (_SWAPS, 3))[0])[0]
