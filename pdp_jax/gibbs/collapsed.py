"""The collapsed sweep: points relabelled one after another, with cluster parameters integrated out.

A point that stays changes nothing for the next. So the `lax.scan` takes a block of points at a
time, draws all their labels at once, and after each point that moves draws the later ones again
with the same uniforms. The result is that of visiting them one by one.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.gibbs.state import Assignment
from pdp_jax.gibbs.visits import Turns, Visits, choose, relabel
from pdp_jax.likelihoods.base import Stats, Summed, score, stats_size
from pdp_jax.numerics.branching import when
from pdp_jax.numerics.pytrees import select, take
from pdp_jax.priors.laws import Law

_BLOCK_CELLS = 2048
_MIN_BLOCK = 16
_MAX_BLOCK = 128
_COPY_COST = 16


class Scanned(Summed, Protocol):
    """The methods of a `Likelihood` that the scan uses."""

    def combine(self, stats: Stats, other: Stats, sign: int = 1) -> Stats: ...
    def both_predictors(self, stats: Stats, /) -> tuple[object, object]: ...
    def log_predictive(self, predictor: Any, row: Array, /) -> Array: ...
    def log_member_predictive(self, predictor: Any, row: Array, /) -> Array: ...


class _Clusters(NamedTuple):
    """Each slot, with what scores a row that is outside it and a row that is inside."""

    sizes: Array
    stats: Stats
    outside: object
    inside: object


_Scored = tuple[_Clusters, Array]


def _clusters(likelihood: Scanned, sizes: Array, stats: Stats) -> _Clusters:
    return _Clusters(sizes, stats, *jax.vmap(likelihood.both_predictors)(stats))


def _scores(likelihood: Scanned, clusters: _Clusters, rows: Array, homes: Array) -> Array:
    """(T, C) log predictive densities of rows in the slots `homes`, each given the other rows."""
    outside = score(likelihood.log_predictive, clusters.outside, rows)
    if stats_size(likelihood, rows) > _COPY_COST * len(outside):
        # Scoring every slot is cheaper than copying a large predictor for each row.
        inside = score(likelihood.log_member_predictive, clusters.inside, rows)
        return jnp.where(np.arange(len(outside))[:, None] == homes, inside, outside)
    inside = jax.vmap(likelihood.log_member_predictive)(take(clusters.inside, homes), rows)
    return outside.at[homes, np.arange(len(rows))].set(inside)


def _visit_block(
    law: Law, likelihood: Scanned, x: Array, clusters: _Clusters, turns: Turns
) -> tuple[_Clusters, Visits]:
    rows, old = x[turns.points], turns.old
    index = jnp.arange(len(old))

    def move(point: Array, label: Array, now: _Scored) -> _Scored:
        clusters, pair = now[0], jnp.stack([old[point], label])
        single, both = likelihood.statistics(rows[point]), take(clusters.stats, pair)
        less = jax.vmap(lambda stats: likelihood.combine(stats, single, -1))(both)
        more = jax.vmap(lambda stats: likelihood.combine(stats, single))(both)
        stats = select(jnp.array([True, False]), less, more)
        changed = _clusters(likelihood, clusters.sizes[pair] + np.array([-1, 1], np.int32), stats)
        homes = jnp.where(old == pair[0], 0, jnp.where(old == label, 1, 2))
        new = changed, _scores(likelihood, changed, rows, homes)
        return jax.tree.map(lambda kept, part: kept.at[pair].set(part), now, new)

    def up_to_next_move(carry: tuple[Array, _Scored, Visits]) -> tuple[Array, _Scored, Visits]:
        start, (clusters, scores), visits = carry
        seen = choose(law, clusters.sizes, scores, turns)
        point = jnp.where((seen.labels != old) & (index >= start), index, len(old)).min()
        visits = jax.tree.map(partial(jnp.where, index >= start), seen, visits)
        now = when(point < len(old), partial(move, point, seen.labels[point]), (clusters, scores))
        return point + 1, now, visits

    scores = _scores(likelihood, clusters, rows, old)
    blank = Visits(old, jnp.zeros(scores.shape, jnp.int32), jnp.zeros_like(scores))
    start = (jnp.zeros((), index.dtype), (clusters, scores), blank)
    _, (clusters, _), visits = lax.while_loop(lambda c: c[0] < len(old), up_to_next_move, start)
    return clusters, visits


def sweep(
    key: Array,
    law: Law,
    likelihood: Scanned,
    x: Array,
    assignment: Assignment,
    stats: Stats,
    length: int,
    fraction: Array,
) -> tuple[Assignment, Array, Array]:
    """`visits.relabel` for rows `x`. Leaves p(partition | x) under `law` invariant."""
    visit = partial(_visit_block, law, likelihood, x)
    scan = partial(lax.scan, visit, _clusters(likelihood, assignment.sizes, stats))
    block_size = min(max(_MIN_BLOCK, _BLOCK_CELLS // assignment.num_slots), _MAX_BLOCK)
    return relabel(key, law, assignment, scan, length, block_size, fraction)
