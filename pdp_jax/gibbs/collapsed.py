"""The collapsed sweep: a `lax.scan` over points, with cluster parameters integrated out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax import variates
from pdp_jax.gibbs.lookahead import lookahead, stretch_of
from pdp_jax.gibbs.state import Assignment
from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.priors.laws import Law
from pdp_jax.pytrees import select, take

_Carry = tuple[Array, Stats, object]


def sweep(
    key: Array,
    law: Law,
    likelihood: Likelihood,
    x: Array,
    assignment: Assignment,
    stats: Stats,
    length: int,
    fraction: Array,
) -> tuple[Assignment, Array, Array]:
    """Relabel `fraction` of `length` points, one after another, then accept or reject them all.

    Leaves p(partition | x) under `law` invariant. Each point is drawn with the textbook weights,
    tilted by `lookahead`. Scanning the same points backwards passes through the same states, so
    the predictive densities of the forward scan give the probability of the reverse one. Under an
    exchangeable law the ratio is 1 and this is the textbook Gibbs sweep.

    Returns:
        The new assignment, the acceptance probability, and whether the slots ran out.
    """
    num_points, num_slots = len(x), assignment.num_slots
    u_order, u_label, u_accept = variates.uniforms(key, (2,), (length,), ())
    points = variates.scattered_order(u_order, num_points, np.arange(length))
    active = (jnp.arange(length) < fraction * length) & (assignment.ranks[points] >= 0)
    old = assignment.labels[points]
    stretch = jnp.asarray(stretch_of(law, num_points))[points]
    slots = jnp.arange(num_slots)

    def costs(assignment: Assignment) -> tuple[Array, Array]:
        table, own = lookahead(law, assignment), assignment.labels[points]
        # A scatter, because under x64 LLVM aborts on the same choice made by `where` on 8 slots.
        join = table.join.T[stretch].at[np.arange(length), own].set(table.stay[own, stretch])
        return join, table.open[stretch, None]

    def visit(carry: _Carry, inputs: tuple[Array, ...]) -> tuple[_Carry, tuple[Array, ...]]:
        sizes, stats, predictors = carry
        row, old, u, active, join_cost, open_cost = inputs
        single, own = likelihood.statistics(row), slots == old
        rest = likelihood.combine(take(stats, old), single, -1)
        rest_predictor = likelihood.predictor(rest)
        sizes -= own
        log_predictive = jnp.where(
            own,
            likelihood.log_predictive(rest_predictor, row),
            jax.vmap(likelihood.log_predictive, (0, None))(predictors, row),
        )
        logits = log_predictive + law.log_slot_weights(sizes)
        tilted = logits - jnp.where(sizes > 0, join_cost, open_cost)
        new = jnp.where(active, variates.categorical(u, jnp.exp(tilted - tilted.max())), old)
        joined = likelihood.combine(take(stats, new), single)
        leaves, enters = own & (new != old), (slots == new) & (new != old)
        stats, predictors = select(
            enters,
            (joined, likelihood.predictor(joined)),
            select(leaves, (rest, rest_predictor), (stats, predictors)),
        )
        return (sizes + (slots == new), stats, predictors), (new, logits, sizes)

    forward_costs = costs(assignment)
    start = (assignment.sizes, stats, jax.vmap(likelihood.predictor)(stats))
    inputs = (x[points], old, u_label, active, *forward_costs)
    (sizes, _, _), (new, logits, others) = lax.scan(visit, start, inputs)
    proposal = Assignment.of(assignment.labels.at[points].set(new), num_slots)._replace(sizes=sizes)

    def log_proposal_over_weight(label: Array, costs: tuple[Array, Array]) -> Array:
        """The predictive density is left out: it cancels against the posterior's own."""
        cost = jnp.where(others > 0, *costs)
        size = jnp.take_along_axis(others, label[:, None], 1)[:, 0]
        num_clusters = (others > 0).sum(1)
        weight = jnp.where(size > 0, law.log_join(jnp.maximum(size, 1)), law.log_open(num_clusters))
        chosen = jnp.take_along_axis(cost, label[:, None], 1)[:, 0]
        return weight - chosen - logsumexp(logits - cost, 1)

    reverse = log_proposal_over_weight(old, costs(proposal))
    forward = log_proposal_over_weight(new, forward_costs)
    log_ratio = (law.log_terms(proposal.ranks) - law.log_terms(assignment.ranks)).sum()
    log_ratio += jnp.where(active, reverse - forward, 0).sum()
    overflow = ((others > 0).all(1) & active).any() & (num_slots != law.max_clusters)
    probability = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
    return select(u_accept < probability, proposal, assignment), probability, overflow
