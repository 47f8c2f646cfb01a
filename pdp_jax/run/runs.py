"""Run many fits as one vmapped program, from several starts, with slots that grow."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.likelihoods.base import Likelihood, stats_size
from pdp_jax.numerics.pytrees import select, take
from pdp_jax.partitions.padding import pad_labels, pad_rows, padded_size
from pdp_jax.priors.laws import Law
from pdp_jax.support import memory
from pdp_jax.support.devices import Spread, in_batches
from pdp_jax.variational import kernel
from pdp_jax.variational.ascent import Approximation
from pdp_jax.variational.moves import MIN_SLOTS
from pdp_jax.variational.state import VariationalInfo, VariationalState, grow

_CALL_SECONDS = 1.0  # Ctrl-C and the progress bar wait for a compiled call to return.
_CAPACITY = 32
_TABLES = 24  # About so many (N, T) arrays are alive in a step.
_STATE_COPIES = 4  # Before and after a call, on the host and on the device.


class Run(NamedTuple):
    """Where one fit ended, on the host, with its ELBO after each step."""

    now: Approximation
    elbo_trace: np.ndarray
    converged: bool


def _advance(
    leg: tuple[VariationalState, Array], x: Array, moves: tuple[str, ...], batch_size: int
) -> tuple[Array, VariationalState, VariationalInfo]:
    """Some steps of a group of fits. One that runs out of slots is undone, and ends them."""
    states, count = leg[0], leg[1][0]

    def body(carry: tuple[Array, VariationalState, VariationalInfo]) -> tuple:
        done, states, infos = carry
        stepped, info = in_batches(partial(kernel.step, x=x, moves=moves), states, batch_size)
        infos = jax.tree.map(lambda kept, new: kept.at[:, done].set(new), infos, info)
        return done + 1, select(info.overflow.any(), states, stepped), infos

    def going(carry: tuple[Array, VariationalState, VariationalInfo]) -> Array:
        done, last = carry[0], take(carry[2], np.s_[:, carry[0] - 1])
        return (done < count) & ~last.overflow.any() & ~last.converged.all()

    kinds = (x.dtype, jnp.int32, jnp.int32, bool, bool)
    infos = VariationalInfo(*(jnp.zeros((len(states.turn), _CAPACITY), kind) for kind in kinds))
    done, states, infos = lax.while_loop(going, body, (jnp.zeros_like(count), states, infos))
    return jnp.full(len(states.turn), done - infos.overflow.any()), states, infos


@partial(jax.jit, static_argnames=("num_slots", "learned"))
def _init(
    x: Array, laws: Law, likelihood: Likelihood, z: Array, num_slots: int, learned: tuple[str, ...]
) -> VariationalState:
    return jax.vmap(
        lambda law: kernel.init(x, law, likelihood, num_slots=num_slots, labels=z, learn=learned)
    )(laws)


_grow = jax.jit(grow, static_argnums=1)


def climb(
    rows: np.ndarray,
    laws: Law,
    learned: tuple[str, ...],
    likelihood: Likelihood,
    starts: Sequence[np.ndarray],
    moves: tuple[str, ...],
    max_steps: int,
    report: Callable[[int], object],
) -> list[Run]:
    """For each of a batch of `laws`, the run with the highest ELBO among those from `starts`."""
    x = jax.device_put(pad_rows(rows, padded_size(len(rows), laws, learned)))
    count, size = len(laws.alpha), stats_size(likelihood, x)

    def room_for(num_clusters: float) -> int:
        slots = max(MIN_SLOTS, 2 ** int(np.ceil(np.log2(num_clusters))))
        slots = min(slots, laws.max_clusters or slots)
        memory.require(
            _STATE_COPIES * count * slots * (2 * len(x) + size) * x.dtype.itemsize,
            f"Running {count:,} variational fits with room for {slots:,} clusters",
            "use fewer values of r or columns, give a smaller batch_size, or set max_clusters",
        )
        return slots

    num_slots, runs = room_for(1.25 * max(labels.max() + 1 for labels in starts)), []
    spread = Spread(count, x)
    for labels in starts:
        states = _init(x, laws, likelihood, pad_labels(labels, len(x)), num_slots, learned)
        elbos: list[list[float]] = [[] for _ in range(count)]
        converged, left, per_call = np.zeros(count, bool), np.full(count, max_steps), 1
        while (left[~converged] > 0).any():
            began, steps = time.perf_counter(), np.minimum(per_call, left).astype(np.int32)
            batch_size = spread.batch_size(_TABLES * num_slots * (len(x) + 2 * size))
            leg = jax.device_get(states), steps
            done, states, infos = spread(_advance, leg, moves=moves, batch_size=batch_size)
            pace = done.max() * _CALL_SECONDS / (time.perf_counter() - began)
            per_call, left = spread.agree(int(np.clip(pace, 1, _CAPACITY))), left - done
            if infos.overflow.any():
                num_slots = room_for(2 * num_slots)
                states = _grow(states, num_slots)
            if not np.isfinite(infos.elbo).all():
                raise FloatingPointError(
                    "the ELBO is not finite; "
                    "check the likelihood's hyperparameters against the data"
                )
            for i in np.flatnonzero(~converged):
                rests = infos.converged[i, : done[i]]
                elbos[i].extend(infos.elbo[i, : min(done[i], (~rests).sum() + 1)])
                converged[i] = rests.any()
            report(int(done.max()))
        now = jax.device_get(states.now)
        now = now._replace(weights=now.weights[:, : len(rows)], logits=now.logits[:, : len(rows)])
        runs.append(
            [Run(take(now, i), np.array(elbos[i]), bool(converged[i])) for i in range(count)]
        )

    def best(rivals: Sequence[Run]) -> Run:
        """The first of those that only rounding and the stopping rule tell apart."""
        top = max(run.elbo_trace[-1] for run in rivals) - 10 * kernel.tolerance(x)
        return next(run for run in rivals if run.elbo_trace[-1] >= top)

    return [best(rivals) for rivals in zip(*runs, strict=True)]
