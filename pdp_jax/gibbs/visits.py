"""Any scan that relabels points in turn: how each one chooses, and the test that makes it exact."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from pdp_jax.gibbs.lookahead import lookahead, stretch_of
from pdp_jax.gibbs.state import Assignment
from pdp_jax.numerics import variates
from pdp_jax.numerics.branching import when
from pdp_jax.numerics.pytrees import in_blocks, select
from pdp_jax.priors.laws import Law


class Turns(NamedTuple):
    """A block of C points: their labels, a uniform each, and whether they may move.

    `costs` are the `lookahead` costs of joining each slot and of opening one.
    """

    points: Array
    old: Array
    u: Array
    active: Array
    costs: tuple[Array, Array]


class Visits(NamedTuple):
    """What each of C points saw and chose. `others` and `logits` are (T, C), and leave it out."""

    labels: Array
    others: Array
    logits: Array


def _tilted(visits: Visits, costs: tuple[Array, Array]) -> Array:
    return visits.logits - jnp.where(visits.others > 0, *costs)


def _allowed(others: Array, own: Array) -> Array:
    """The other slots that a point may take. A move is allowed if and only if its reverse is."""
    left = jnp.where(own, others, 0).sum(-2, keepdims=True)
    return ~own & (others + left > 0)


def choose(law: Law, sizes: Array, scores: Array, turns: Turns) -> Visits:
    """What each point would do if it came next, given its (T, C) log predictive `scores`."""
    slots = jnp.arange(len(sizes))[:, None]
    own = slots == turns.old
    others = sizes[:, None] - own
    seen = Visits(turns.old, others, scores + jax.vmap(law.log_slot_weights, 1, 1)(others))
    tilted = _tilted(seen, turns.costs)
    drawn = variates.categorical(turns.u, jnp.exp(tilted - tilted.max(0)))
    moves = (_allowed(others, own) & (slots == drawn)).any(0) & turns.active
    return seen._replace(labels=jnp.where(moves, drawn, turns.old))


def relabel(
    key: Array,
    law: Law,
    assignment: Assignment,
    scan: Callable[[Turns], tuple[object, Visits]],
    length: int,
    block_size: int,
    fraction: Array,
) -> tuple[Assignment, Array, Array]:
    """Relabel `fraction` of `length` points, one after another, then accept or reject them all.

    Leaves p(partition | x) under `law` invariant. Each point is drawn with the textbook weights,
    tilted by `lookahead`. Scanning the same points backwards passes through the same states, so
    the predictive densities of the forward scan give the probability of the reverse one. Under an
    exchangeable law the ratio is 1 and this is the textbook Gibbs sweep.

    `scan` is a `lax.scan` over blocks of turns, in which each point does as `choose` says.

    Returns:
        The new assignment, the acceptance probability, and whether the slots ran out.
    """
    num_points, num_slots, dtype = len(assignment.labels), assignment.num_slots, law.alpha.dtype
    positions = in_blocks(jnp.arange(length), block_size, length)
    u_order, u_label, u_accept = variates.uniforms(key, (2,), positions.shape, ())
    tour = np.arange(positions.size).reshape(positions.shape)
    points = variates.scattered_order(u_order, num_points, tour)
    active = (positions < fraction * length) & (assignment.ranks[points] >= 0)
    old = assignment.labels[points]
    stretch = jnp.asarray(stretch_of(law, num_points))[points]
    slots = jnp.arange(num_slots)[:, None]

    def costs(assignment: Assignment) -> tuple[Array, Array]:
        if not law.order_matters:
            return (jnp.zeros((len(points), 1, 1), dtype),) * 2
        table, own = lookahead(law, assignment), assignment.labels[points]
        join = jax.vmap(lambda stretch: table.join[:, stretch])(stretch)
        stay = table.stay[own, stretch][:, None]
        return jnp.where(slots == own[:, None], stay, join), table.open[stretch][:, None]

    forward_costs = costs(assignment)
    _, visits = scan(Turns(points, old, u_label, active, forward_costs))
    new, others, _ = visits
    moved = new != old
    overflow = ((others > 0).all(1) & active).any() & (num_slots != law.max_clusters)

    def log_proposal_over_weight(label: Array, costs: tuple[Array, Array]) -> Array:
        """The predictive density is left out: it cancels against the posterior's own."""
        tilted, own = _tilted(visits, costs), slots == label[:, None]
        size = jnp.take_along_axis(others, label[:, None], 1)[:, 0]
        cost = jnp.take_along_axis(jnp.where(others > 0, *costs), label[:, None], 1)[:, 0]
        num_clusters = (others > 0).sum(1)
        weight = jnp.where(size > 0, law.log_join(jnp.maximum(size, 1)), law.log_open(num_clusters))
        stay = logsumexp(jnp.where(_allowed(others, own), -jnp.inf, tilted), 1)
        return jnp.where(moved, weight - cost, stay) - logsumexp(tilted, 1)

    def consider(_: tuple[Assignment, Array]) -> tuple[Assignment, Array]:
        labels = assignment.labels.at[jnp.where(moved, points, num_points)].set(new)
        proposal = Assignment.of(labels, num_slots)
        if not law.order_matters and law.max_clusters is None:
            return proposal, jnp.ones((), dtype)
        reverse = log_proposal_over_weight(old, costs(proposal))
        forward = log_proposal_over_weight(new, forward_costs)
        log_ratio = (law.log_terms(proposal.ranks) - law.log_terms(assignment.ranks)).sum()
        log_ratio += jnp.where(active, reverse - forward, 0).sum()
        probability = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
        return select(u_accept < probability, proposal, assignment), probability

    return *when(moved.any(), consider, (assignment, jnp.ones((), dtype))), overflow
