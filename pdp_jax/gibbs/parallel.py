"""The parallel sweep: all labels proposed at once, given the clusters' parameters."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from pdp_jax.gibbs.lookahead import lookahead, stretch_of
from pdp_jax.gibbs.state import Assignment
from pdp_jax.numerics import variates
from pdp_jax.numerics.branching import when
from pdp_jax.numerics.pytrees import in_blocks, select
from pdp_jax.priors.laws import Law

_BLOCK_CELLS = 2**16
_LOG_WEIGHT_RANGE = 30


def _prior_weights(law: Law, assignment: Assignment) -> tuple[Array, Array]:
    """(T, B) proposal weights, before the likelihood, of joining a slot and of staying in it."""
    costs, sizes = lookahead(law, assignment), assignment.sizes[:, None]

    def log_weight(others: Array) -> Array:
        others = jnp.maximum(others, 1)
        return law.log_join(others) - jnp.log1p(1 / others)  # with the held members' 1 / size

    join, stay = log_weight(sizes) - costs.join, log_weight(sizes - 1) - costs.stay
    top = jnp.where(sizes > 0, join, -jnp.inf).max(0)
    logs = jnp.stack([join, stay]) - top
    weights = jnp.exp(jnp.clip(logs, -_LOG_WEIGHT_RANGE, _LOG_WEIGHT_RANGE))
    return weights[0], weights[1]


def sweep(
    key: Array,
    law: Law,
    log_likelihood: Callable[[Array], Array],
    x: Array,
    assignment: Assignment,
    fraction: Array,
) -> tuple[Assignment, Array]:
    """Propose new labels for a random `fraction` of the points, and accept or reject them all.

    Leaves p(labels | x, cluster parameters, occupied slots) under `law` invariant. One random
    member of each cluster is held still, so the number of clusters never changes.

    Args:
        key: Random key.
        law: The prior on partitions.
        log_likelihood: Maps a block of C rows of `x` to their (T, C) log likelihood in each slot.
        x: (N, ...) rows.
        assignment: The current labels.
        fraction: The probability that a point takes part.

    Returns:
        The new assignment and the acceptance probability.
    """
    labels, ranks, sizes = assignment
    num_points, num_slots = len(labels), assignment.num_slots
    u_label, u_held, u_accept = variates.uniforms(key, (num_points,), (num_slots,), ())
    free = (u_label < fraction) & (ranks >= 0) & (ranks != variates.integer(u_held, sizes)[labels])
    slots = jnp.arange(num_slots)[:, None]

    def blocks(*arrays: Array) -> tuple[Array, ...]:
        return tuple(in_blocks(array, max(_BLOCK_CELLS // num_slots, 1)) for array in arrays)

    def flat(array: Array) -> Array:
        return array.ravel()[:num_points]

    def weights(tables: tuple[Array, Array], own: Array, stretch: Array) -> Array:
        return jnp.where(slots == own, tables[1][own, stretch], tables[0][:, stretch])

    def weight_of(tables: tuple[Array, Array], own: Array, label: Array) -> Array:
        return jnp.where(label == own, tables[1][own, stretch], tables[0][label, stretch])

    def propose(block: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        rows, own, stretch, u = block
        scores = jnp.where(sizes[:, None] > 0, log_likelihood(rows), -jnp.inf)
        fit = jnp.exp(scores - scores.max(0))
        joint = fit * weights(forward, own, stretch)
        return variates.categorical(u, joint), variates.total(joint), fit

    stretch = jnp.asarray(stretch_of(law, num_points))
    forward = _prior_weights(law, assignment)
    drawn, totals, fits = lax.map(propose, blocks(x, labels, stretch, u_label / fraction))
    new = jnp.where(free, flat(drawn), labels)

    def consider(_: tuple[Assignment, Array]) -> tuple[Assignment, Array]:
        proposal = Assignment.of(new, num_slots)
        reverse = _prior_weights(law, proposal)
        inputs = fits, *blocks(new, stretch)
        reverse_totals = lax.map(lambda a: variates.total(a[0] * weights(reverse, *a[1:])), inputs)
        # The likelihood cancels between the posterior and the proposals, except in their totals.
        odds = weight_of(reverse, new, labels) / flat(reverse_totals)
        odds /= weight_of(forward, labels, new) / flat(totals)
        terms = law.log_terms(proposal.ranks) - law.log_terms(ranks)
        held = jnp.log(jnp.maximum(sizes, 1) / jnp.maximum(proposal.sizes, 1))
        log_ratio = (terms + jnp.where(free, jnp.log(odds), 0)).sum() + held.sum()
        probability = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
        return select(u_accept < probability, proposal, assignment), probability

    return when((new != labels).any(), consider, (assignment, jnp.ones((), totals.dtype)))
