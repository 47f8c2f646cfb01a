"""Run many fits as one vmapped program, from several starts, with slots that grow."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax import memory
from pdp_jax.likelihoods.base import Likelihood, stats_size
from pdp_jax.priors.laws import Law
from pdp_jax.pytrees import select, take
from pdp_jax.variational import kernel
from pdp_jax.variational.ascent import Approximation
from pdp_jax.variational.moves import MIN_SLOTS
from pdp_jax.variational.state import VariationalInfo, VariationalState, grow

_CALL_SECONDS = 1.0  # Ctrl-C and the progress bar wait for a compiled call to return.
_CAPACITY = 32
_TABLES = 24  # About so many (N, T) arrays are alive in a step.


class Run(NamedTuple):
    """Where one fit ended, on the host, with its ELBO after each step."""

    now: Approximation
    elbo_trace: np.ndarray
    converged: bool


@partial(jax.jit, static_argnames=("moves", "batch_size"), donate_argnames="states")
def _advance(
    states: VariationalState, x: Array, count: Array, moves: tuple[str, ...], batch_size: int
) -> tuple[Array, VariationalState, VariationalInfo]:
    """Up to `count` steps of every fit. One that runs out of slots is undone, and ends them."""

    def body(carry: tuple[Array, VariationalState, VariationalInfo]) -> tuple:
        done, states, infos = carry
        stepped, info = lax.map(
            lambda state: kernel.step(state, x, moves=moves),
            states,
            batch_size=batch_size if batch_size > 1 else None,
        )
        infos = jax.tree.map(lambda kept, new: kept.at[done].set(new), infos, info)
        return done + 1, select(info.overflow.any(), states, stepped), infos

    def going(carry: tuple[Array, VariationalState, VariationalInfo]) -> Array:
        done, last = carry[0], take(carry[2], carry[0] - 1)
        return (done < count) & ~last.overflow.any() & ~last.converged.all()

    kinds = (x.dtype, jnp.int32, jnp.int32, bool, bool)
    infos = VariationalInfo(*(jnp.zeros((_CAPACITY, len(states.turn)), kind) for kind in kinds))
    return lax.while_loop(going, body, (jnp.zeros_like(count), states, infos))


@partial(jax.jit, static_argnames=("num_slots", "learned"))
def _init(
    x: Array, laws: Law, likelihood: Likelihood, z: Array, num_slots: int, learned: tuple[str, ...]
) -> VariationalState:
    return jax.vmap(
        lambda law: kernel.init(x, law, likelihood, num_slots=num_slots, labels=z, learn=learned)
    )(laws)


_grow = jax.jit(grow, static_argnums=1)


def climb(
    x: Array,
    laws: Law,
    learned: tuple[str, ...],
    likelihood: Likelihood,
    starts: Sequence[np.ndarray],
    moves: tuple[str, ...],
    max_steps: int,
    report: Callable[[int], object],
) -> list[Run]:
    """For each of a batch of `laws`, the run with the highest ELBO among those from `starts`."""
    count, size = len(laws.alpha), stats_size(likelihood, x)

    def room_for(num_clusters: float) -> int:
        slots = max(MIN_SLOTS, 2 ** int(np.ceil(np.log2(num_clusters))))
        return min(slots, laws.max_clusters or slots)

    num_slots, runs = room_for(1.25 * max(labels.max() + 1 for labels in starts)), []
    for labels in starts:
        states = _init(x, laws, likelihood, labels.astype(np.int32), num_slots, learned)
        elbos, converged, per_call = np.zeros((0, count)), np.zeros((0, count), bool), 1
        while len(elbos) < max_steps and not converged[-1:].all(1).any():
            began, steps = time.perf_counter(), np.int32(min(per_call, max_steps - len(elbos)))
            batch_size = memory.batch_size(count, _TABLES * num_slots * (len(x) + 2 * size), x)
            done, states, infos = _advance(states, x, steps, moves, batch_size)
            done, infos = int(done), jax.device_get(infos)
            seconds = time.perf_counter() - began
            per_call = int(np.clip(done * _CALL_SECONDS / seconds, 1, _CAPACITY))
            if infos.overflow.any():
                done, num_slots = done - 1, room_for(2 * num_slots)
                states = _grow(states, num_slots)
            if not np.isfinite(infos.elbo[:done]).all():
                raise FloatingPointError(
                    "the ELBO is not finite; "
                    "check the likelihood's hyperparameters against the data"
                )
            elbos = np.vstack([elbos, infos.elbo[:done]])
            converged = np.vstack([converged, infos.converged[:done]])
            report(done)
        now, lengths = jax.device_get(states.now), (~converged).sum(0) + 1
        runs.append(
            [Run(take(now, i), elbos[: lengths[i], i], converged[-1, i]) for i in range(count)]
        )

    def best(rivals: Sequence[Run]) -> Run:
        """The first of those that only rounding and the stopping rule tell apart."""
        top = max(run.elbo_trace[-1] for run in rivals) - 10 * kernel.tolerance(x)
        return next(run for run in rivals if run.elbo_trace[-1] >= top)

    return [best(rivals) for rivals in zip(*runs, strict=True)]
