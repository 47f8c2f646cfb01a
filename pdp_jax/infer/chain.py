"""One chain on a user's model, as `init` and `step` functions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.infer import HMC
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import initialize_model

from pdp_jax.gibbs.kernel import SWEEPS, WARMUP_ADAPT, tune
from pdp_jax.gibbs.schedule import MOVES, Move
from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer import continuous, fallback, laplace, split_merge, sweeps
from pdp_jax.infer.density import Density
from pdp_jax.infer.laplace import Snapshot
from pdp_jax.infer.sites import Position
from pdp_jax.infer.warmup import Course, Trials
from pdp_jax.numerics.branching import when
from pdp_jax.numerics.pytrees import select
from pdp_jax.partitions import counting

type _Moved = tuple[Position, Assignment, sweeps.ByMove]


class PDPGibbsState(NamedTuple):
    """The state of `PDPGibbs`. Any field can be named in `extra_fields`.

    Attributes:
        z: The labels, and the continuous sites in unconstrained coordinates.
        i: Steps taken.
        num_clusters: Occupied slots.
        slots_full: No slot is empty, so the limit shapes this draw.
        potential_energy: Minus the log joint of `z`, without the prior of the empty slots.
        diverging: From the inner kernel, like `num_steps` and `accept_prob`.
        acceptance: The latest acceptance rate of each move on the labels.
        hmc_state: The inner kernel's state, in its own coordinates.
        tuning: Log fractions of the points that each sweep updates.
        reference: See `laplace`.
        coupled: Whether `fallback.point_by_point` runs; None if it is known not to.
        unequal: Likewise for `fallback.swap_slots`.
        trials: See `warmup`.
        times_full: Draws after warm-up with `slots_full`.
    """

    z: dict[str, Array]
    i: Array
    num_clusters: Array
    slots_full: Array
    potential_energy: Array
    diverging: Array
    num_steps: Array
    accept_prob: Array
    acceptance: dict[str, Array]
    hmc_state: HMCState
    tuning: dict[str, Array]
    reference: Snapshot
    coupled: Array | None
    unequal: Array | None
    trials: Trials
    times_full: Array
    rng_key: Array


class Chain(NamedTuple):
    """A model and the settings of its sampler."""

    density: Density
    kernel: HMC
    init_strategy: Callable[..., object]
    moves: tuple[Move, ...] | None
    num_warmup: int

    def init(self, key: Array, given: dict[str, Array]) -> tuple[PDPGibbsState, dict[str, Array]]:
        """A start from any `given` sites, and whether each site's density is finite there.

        Labels that are not given form one cluster, or follow per-slot sites that are.
        """
        density, layout = self.density, self.density.layout
        position_key, kernel_key, key = jax.random.split(key, 3)
        labels = given.get(layout.partition, jnp.zeros(layout.num_points)).astype(jnp.int32)
        labels = jax.lax.optimization_barrier(labels)  # XLA takes seconds to fold long constants.
        position = {name: given[name].astype(float) for name in layout.shapes if name in given}
        if len(position) < len(layout.shapes):
            model = handlers.condition(density.model, {layout.partition: labels})
            found = initialize_model(
                position_key, model, init_strategy=self.init_strategy, validate_grad=False
            )
            position = {name: found.param_info.z[name] for name in layout.shapes} | position
        if layout.partition not in given and given.keys() & layout.slot_axes.keys():
            labels = density.table(position).argmax(1).astype(jnp.int32)
        if layout.max_clusters is None:
            labels = counting.by_first_appearance(labels, density.num_slots)

        assignment, zero = Assignment.of(labels, density.num_slots), jnp.zeros((), jnp.int32)
        searching = bool(density.width and not given.keys() & {layout.partition, *layout.slot_axes})
        hmc_state = continuous.init(kernel_key, self.kernel, density, self.num_warmup)
        state = PDPGibbsState(
            i=zero,
            acceptance=dict.fromkeys(MOVES, jnp.zeros(())),
            tuning=dict.fromkeys(SWEEPS, jnp.zeros(())),
            reference=Snapshot(position, labels),
            coupled=None,
            unequal=None,
            trials=Trials(jnp.array(searching), Snapshot(position, labels), *jnp.zeros(2)),
            times_full=zero,
            rng_key=key,
            **self._describe(position, assignment, hmc_state),
        )
        terms = density.terms(position, assignment)
        return state, {name: jnp.isfinite(value).all() for name, value in terms.items()}

    def step(self, state: PDPGibbsState) -> PDPGibbsState:
        """Update the continuous sites and then the labels.

        After warm-up this leaves the model's joint posterior invariant.
        """
        density, layout = self.density, self.density.layout
        key, floor_key, kernel_key, label_key, course_key = jax.random.split(state.rng_key, 5)
        position = {name: state.z[name] for name in layout.shapes}
        assignment = Assignment.of(state.z[layout.partition], density.num_slots)
        labels, hmc_state = assignment.labels, state.hmc_state
        course, trials = Course(density, self.num_warmup), state.trials
        held = course.holds(state.i, trials)
        following = state.i < 3 * self.num_warmup // 4
        reference = select(following, Snapshot(position, labels), state.reference)
        state = state._replace(reference=reference)

        factorises = True if state.coupled is None else ~state.coupled
        hidden = (assignment.sizes == 0) & factorises
        fit, floor = None, jnp.zeros(0)
        if density.width:
            floor = laplace.prior_precision(floor_key, density, reference)
            start = reference.start(density, labels)
            fit, slopes = laplace.fit(density, reference.position, labels, start, floor, ~hidden)
            settling = held & (assignment.sizes > 0) & factorises
            rows = select(settling, fit.center, density.rows(position))
            position = density.with_rows(position, rows)
        if layout.shapes:
            position, hmc_state = continuous.update(
                kernel_key, self.kernel, hmc_state, density, position, assignment, fit, hidden
            )

        relabel = partial(self._relabel, label_key, state, floor)

        current = position, assignment, state.acceptance
        movable = density.num_slots > 1
        position, assignment, acceptance = when(~held if movable else None, relabel, current)
        if density.width:
            reached = Snapshot(position, assignment.labels)
            trials, (position, labels) = course.advance(
                course_key, state.i, trials, reached, state.potential_energy, slopes
            )
            assignment = Assignment.of(labels, density.num_slots)
        warming = state.i < self.num_warmup
        described = self._describe(position, assignment, hmc_state)
        return state._replace(
            i=state.i + 1,
            acceptance=acceptance,
            tuning=tune(state.tuning, acceptance, WARMUP_ADAPT * (warming & ~held)),
            trials=trials,
            times_full=state.times_full + (described["slots_full"] & ~warming),
            rng_key=key,
            **described,
        )

    def _relabel(self, key: Array, state: PDPGibbsState, floor: Array, current: _Moved) -> _Moved:
        density, reference, keys = self.density, state.reference, jax.random.split(key, 4)
        position, assignment, acceptance = current
        given = keys[0], density, position, assignment, state.tuning
        if density.layout.collapsed:
            assignment, rates = sweeps.integrated(*given, self.moves)
            return position, assignment, acceptance | rates

        assignment, rates = sweeps.given_parameters(*given)
        singly = partial(fallback.point_by_point, keys[1], density, position)
        assignment = when(state.coupled, singly, assignment)
        swap = partial(fallback.swap_slots, keys[2], density, reference, floor)
        position, assignment = when(state.unequal, swap, (position, assignment))
        # Newton's method costs more the more parameters a slot has, so it then runs less often.
        period = 1 + laplace.num_probes(density.width) // 4
        due = (state.i < self.num_warmup // 2) | (state.i % period == 0)
        position, assignment, rates["split_merge"] = when(
            due if density.width and density.layout.num_points > 1 else None,
            lambda old: split_merge.move(keys[3], density, *old[:2], reference, floor),
            (position, assignment, acceptance["split_merge"]),
        )
        return position, assignment, rates

    def _describe(
        self, position: Position, assignment: Assignment, hmc_state: HMCState
    ) -> dict[str, Any]:
        layout, terms = self.density.layout, self.density.terms(position, assignment)
        terms = self.density.without(terms, assignment.sizes == 0)
        full = assignment.num_clusters == assignment.num_slots
        return {
            "z": position | {layout.partition: assignment.labels},
            "num_clusters": assignment.num_clusters,
            "slots_full": full & (assignment.num_slots < layout.num_points),
            "potential_energy": -sum(value.sum() for value in terms.values()),
            "diverging": hmc_state.diverging,
            "num_steps": hmc_state.num_steps,
            "accept_prob": hmc_state.accept_prob,
            "hmc_state": hmc_state,
        }
