"""The collapsed sweep: points relabelled one after another, with cluster parameters integrated out.

A point that stays changes nothing for the next. So the `lax.scan` takes a block of points at a
time, draws all their labels at once, and after each point that moves draws the later ones again
with the same uniforms. The result is that of visiting them one by one.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax import variates
from pdp_jax.branching import when
from pdp_jax.gibbs.lookahead import lookahead, stretch_of
from pdp_jax.gibbs.state import Assignment
from pdp_jax.likelihoods.base import Likelihood, Stats, score
from pdp_jax.priors.laws import Law, SequentialLaw
from pdp_jax.pytrees import in_blocks, select, take

_BLOCK_CELLS = 2048
_MIN_BLOCK = 16


class _Clusters(NamedTuple):
    """Each slot, with what scores a row that is outside it and a row that is inside."""

    sizes: Array
    stats: Stats
    outside: Any
    inside: Any


class _Visits(NamedTuple):
    """What each of C points saw and chose. `others` and `logits` are (T, C), and leave it out."""

    labels: Array
    others: Array
    logits: Array


def _clusters(likelihood: Likelihood, sizes: Array, stats: Stats) -> _Clusters:
    predictors = (likelihood.predictor, likelihood.member_predictor)
    return _Clusters(sizes, stats, *(jax.vmap(predictor)(stats) for predictor in predictors))


def _scores(likelihood: Likelihood, clusters: _Clusters, rows: Array, homes: Array) -> Array:
    """(T, C) log predictive densities of rows in the slots `homes`, each given the other rows."""
    inside = jax.vmap(likelihood.log_member_predictive)(take(clusters.inside, homes), rows)
    outside = score(likelihood.log_predictive, clusters.outside, rows)
    return outside.at[homes, np.arange(len(rows))].set(inside)


def _tilted(visits: _Visits, costs: tuple[Array, Array]) -> Array:
    return visits.logits - jnp.where(visits.others > 0, *costs)


def _allowed(others: Array, own: Array, small: int) -> Array:
    """The other slots that a point may take. A move is allowed if and only if its reverse is."""
    left = jnp.where(own, others, 0).sum(-2, keepdims=True)
    return ~own & (jnp.minimum(others, left) < small) & (others + left > 0)


def _visit_block(
    law: Law, likelihood: Likelihood, small: int, clusters: _Clusters, block: tuple[Any, ...]
) -> tuple[_Clusters, _Visits]:
    rows, old, u, active, costs = block
    index, slots = jnp.arange(len(old)), jnp.arange(len(clusters.sizes))[:, None]
    own = slots == old

    def move(point: Array, label: Array, now: tuple[_Clusters, Array]) -> tuple[_Clusters, Array]:
        clusters, pair = now[0], jnp.stack([old[point], label])
        single = likelihood.statistics(rows[point])
        stats = select(
            jnp.array([True, False]),
            *(
                jax.vmap(partial(likelihood.combine, other=single, sign=sign))(
                    take(clusters.stats, pair)
                )
                for sign in (-1, 1)
            ),
        )
        changed = _clusters(likelihood, clusters.sizes[pair] + np.array([-1, 1], np.int32), stats)
        homes = jnp.where(old == pair[0], 0, jnp.where(old == label, 1, 2))
        new = changed, _scores(likelihood, changed, rows, homes)
        return jax.tree.map(lambda kept, part: kept.at[pair].set(part), now, new)

    def up_to_next_move(carry: tuple[Array, Any, _Visits]) -> tuple[Array, Any, _Visits]:
        start, (clusters, scores), visits = carry
        others = clusters.sizes[:, None] - own
        seen = _Visits(old, others, scores + jax.vmap(law.log_slot_weights, 1, 1)(others))
        tilted = _tilted(seen, costs)
        drawn = variates.categorical(u, jnp.exp(tilted - tilted.max(0)))
        moves = (_allowed(others, own, small) & (slots == drawn)).any(0) & active
        point = jnp.where(moves & (index >= start), index, len(old)).min()
        seen = seen._replace(labels=jnp.where(index == point, drawn, old))
        visits = jax.tree.map(partial(jnp.where, index >= start), seen, visits)
        now = when(point < len(old), partial(move, point, drawn[point]), (clusters, scores))
        return point + 1, now, visits

    scores = _scores(likelihood, clusters, rows, old)
    blank = _Visits(old, jnp.zeros(own.shape, jnp.int32), jnp.zeros_like(scores))
    start = (jnp.zeros((), index.dtype), (clusters, scores), blank)
    _, (clusters, _), visits = lax.while_loop(lambda c: c[0] < len(old), up_to_next_move, start)
    return clusters, visits


def sweep(
    key: Array,
    law: Law,
    likelihood: Likelihood,
    x: Array,
    assignment: Assignment,
    stats: Stats,
    length: int,
    fraction: Array,
    small: int | None = None,
) -> tuple[Assignment, Array, Array]:
    """Relabel `fraction` of `length` points, one after another, then accept or reject them all.

    Leaves p(partition | x) under `law` invariant. Each point is drawn with the textbook weights,
    tilted by `lookahead`. Scanning the same points backwards passes through the same states, so
    the predictive densities of the forward scan give the probability of the reverse one. Under an
    exchangeable law the ratio is 1 and this is the textbook Gibbs sweep.

    With `small`, a point stays unless the cluster that it leaves or joins has fewer other members.

    Returns:
        The new assignment, the acceptance probability, and whether the slots ran out.
    """
    num_points, num_slots, small = len(x), assignment.num_slots, small or len(x)
    positions = in_blocks(jnp.arange(length), max(_MIN_BLOCK, _BLOCK_CELLS // num_slots), length)
    u_order, u_label, u_accept = variates.uniforms(key, (2,), positions.shape, ())
    tour = np.arange(positions.size).reshape(positions.shape)
    points = variates.scattered_order(u_order, num_points, tour)
    active = (positions < fraction * length) & (assignment.ranks[points] >= 0)
    old = assignment.labels[points]
    stretch = jnp.asarray(stretch_of(law, num_points))[points]
    slots = jnp.arange(num_slots)[:, None]

    def costs(assignment: Assignment) -> tuple[Array, Array]:
        if not isinstance(law, SequentialLaw):
            return (jnp.zeros((len(points), 1, 1), x.dtype),) * 2
        table, own = lookahead(law, assignment), assignment.labels[points]
        join = jax.vmap(lambda stretch: table.join[:, stretch])(stretch)
        stay = table.stay[own, stretch][:, None]
        return jnp.where(slots == own[:, None], stay, join), table.open[stretch][:, None]

    forward_costs = costs(assignment)
    _, visits = lax.scan(
        partial(_visit_block, law, likelihood, small),
        _clusters(likelihood, assignment.sizes, stats),
        (x[points], old, u_label, active, forward_costs),
    )
    new, others, _ = visits
    moved = new != old
    overflow = ((others > 0).all(1) & active).any() & (num_slots != law.max_clusters)

    def log_proposal_over_weight(label: Array, costs: tuple[Array, Array]) -> Array:
        """The predictive density is left out: it cancels against the posterior's own."""
        tilted, own = _tilted(visits, costs), slots == label[:, None]
        size, cost = (
            jnp.take_along_axis(table, label[:, None], 1)[:, 0]
            for table in (others, jnp.where(others > 0, *costs))
        )
        num_clusters = (others > 0).sum(1)
        weight = jnp.where(size > 0, law.log_join(jnp.maximum(size, 1)), law.log_open(num_clusters))
        stay = logsumexp(jnp.where(_allowed(others, own, small), -jnp.inf, tilted), 1)
        return jnp.where(moved, weight - cost, stay) - logsumexp(tilted, 1)

    def consider(_: tuple[Assignment, Array]) -> tuple[Assignment, Array]:
        labels = assignment.labels.at[jnp.where(moved, points, num_points)].set(new)
        proposal = Assignment.of(labels, num_slots)
        if not isinstance(law, SequentialLaw) and law.max_clusters is None:
            return proposal, jnp.ones((), x.dtype)
        reverse = log_proposal_over_weight(old, costs(proposal))
        forward = log_proposal_over_weight(new, forward_costs)
        log_ratio = (law.log_terms(proposal.ranks) - law.log_terms(assignment.ranks)).sum()
        log_ratio += jnp.where(active, reverse - forward, 0).sum()
        probability = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
        return select(u_accept < probability, proposal, assignment), probability

    return *when(moved.any(), consider, (assignment, jnp.ones((), x.dtype))), overflow
