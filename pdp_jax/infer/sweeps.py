"""Updates of the labels in a user's model, by the same sweeps that `fit` uses."""

import jax
import jax.numpy as jnp
from jax import Array

from pdp_jax.gibbs import collapsed, parallel, step
from pdp_jax.gibbs.schedule import Move
from pdp_jax.gibbs.state import Assignment, GibbsState
from pdp_jax.infer.density import Density, Terms, change
from pdp_jax.infer.sites import Position
from pdp_jax.likelihoods.base import summarize
from pdp_jax.numerics import variates
from pdp_jax.numerics.pytrees import Pytree, select
from pdp_jax.partitions import counting

_SCAN_POINTS = 48

type ByMove = dict[str, Array]
type _Scored = tuple[Assignment, Terms]


class _Lookup(Pytree):
    """Lets the scan read a table: a row is a point's line, and a slot's statistic is its number."""

    def statistics(self, row: Array) -> None:
        return None

    def combine(self, stats: Array, other: None, sign: int = 1) -> Array:
        return stats

    def both_predictors(self, stats: Array) -> tuple[Array, Array]:
        return stats, stats

    def log_predictive(self, predictor: Array, row: Array) -> Array:
        return row[predictor]

    log_member_predictive = log_predictive


def given_parameters(
    key: Array, density: Density, position: Position, assignment: Assignment, tuning: ByMove
) -> tuple[Assignment, ByMove]:
    """The scan and the parallel sweep. Leaves p(labels | position) invariant, for any model.

    Each sweep is reversible for the posterior in which points are independent given the table. A
    second Metropolis test, on what the table leaves out of the log joint, makes it exact for the
    model itself (Liu's surrogate transition). That test always passes if the model factorises.

    Returns:
        The new assignment, and the acceptance probability of each sweep.
    """
    law, table = density.law(position), density.table(position)
    points, slots = jnp.arange(len(table)), jnp.arange(density.num_slots)
    scan_key, parallel_key, accept_key = jax.random.split(key, 3)
    (thresholds,) = variates.uniforms(accept_key, (2,))

    def remainder(assignment: Assignment) -> Terms:
        terms = density.terms(position, assignment)
        own = sum((terms[name] for name in density.layout.point_axes), jnp.zeros(()))
        tied = {name: terms[name] for name in density.layout.tied}
        return tied | {density.layout.partition: own - table[points, assignment.labels]}

    def correct(old: _Scored, new: Assignment, rate: Array, u: Array) -> tuple[_Scored, Array]:
        left_out = remainder(new)
        chance = jnp.nan_to_num(jnp.exp(jnp.minimum(change(left_out, old[1]), 0)))
        return select(u < chance, (new, left_out), old), rate * chance

    state = assignment, remainder(assignment)
    length, fraction = min(len(table), _SCAN_POINTS), jnp.exp(tuning["collapsed"])
    new, rate, _ = collapsed.sweep(
        scan_key, law, _Lookup(), table, assignment, slots, length, fraction
    )
    state, scan_rate = correct(state, new, rate, thresholds[0])
    fraction = jnp.exp(tuning["parallel"])
    new, rate = parallel.sweep(parallel_key, law, jnp.transpose, table, state[0], fraction)
    state, parallel_rate = correct(state, new, rate, thresholds[1])
    return state[0], {"collapsed": scan_rate, "parallel": parallel_rate}


def integrated(
    key: Array,
    density: Density,
    position: Position,
    assignment: Assignment,
    tuning: ByMove,
    moves: tuple[Move, ...] | None,
) -> tuple[Assignment, ByMove]:
    """One `gibbs.step` on the `Collapsed` site. Leaves p(labels | position) invariant."""
    step_key, slot_key = jax.random.split(key)
    law, (x, likelihood, _) = density.law(position), density.collapsed(position)
    stats = summarize(likelihood, x, assignment.labels, density.num_slots)
    state = GibbsState(assignment, stats, law, likelihood, tuning, ())
    state, info = step(step_key, state, x, moves=moves, resample_likelihood=False)
    # The step samples a partition and packs its slots; the site's value is a labelling.
    if law.max_clusters is None:
        labels = counting.by_first_appearance(state.labels, density.num_slots)
    else:
        labels = jax.random.permutation(slot_key, density.num_slots).astype(jnp.int32)[state.labels]
    sizes = counting.sizes(labels, density.num_slots)
    return Assignment(labels, state.assignment.ranks, sizes), info.acceptance
