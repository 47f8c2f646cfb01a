"""Advance a batch of runs of any kernel, in short compiled calls, with slots that grow."""

import time
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.model import WordModel
from pdp_jax.kernels.base import Cost, Kernel, Report, padded_size
from pdp_jax.likelihoods.base import Likelihood
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.padding import pad_labels
from pdp_jax.priors.laws import Law
from pdp_jax.support import memory
from pdp_jax.support.devices import Spread, in_batches
from pdp_jax.support.programs import Program

_CALL_SECONDS = 0.4  # Ctrl-C and the progress bar wait for a compiled call to return.


type _Carry[State, Kept] = tuple[Array, State, Report[Kept], Array]


class _Leg[State](NamedTuple):
    """Each run's key data and state, and the steps that it is to take."""

    seeds: np.ndarray
    states: State
    first: np.ndarray
    length: np.ndarray
    adapt: np.ndarray
    growing: np.ndarray


@partial(jax.jit, static_argnums=0)
def _step[State, Kept, X](
    kernel: Kernel[State, Kept, X], key: Array, state: State, x: X, index: Array, adapt: Array
) -> tuple[State, Report[Kept]]:
    return kernel.step(jax.random.fold_in(key, index), state, x, adapt)


@Program
def _steps[State, Kept, X](
    leg: _Leg[State], x: X, *, kernel: Kernel[State, Kept, X], batch_size: int, capacity: int
) -> tuple[Array, State, Report[Kept]]:
    """Up to `capacity` steps of a group of runs, until one runs out of slots or all converge."""
    keys = jax.random.wrap_key_data(jnp.asarray(leg.seeds), impl="threefry2x32")
    first, length, adapt, growing = take(leg[2:], 0)

    def body(carry: _Carry[State, Kept]) -> _Carry[State, Kept]:
        done, states, reports, _ = carry
        states, report = in_batches(
            lambda run: _step(kernel, *run, x, first + done, adapt), (keys, states), batch_size
        )
        report = report._replace(overflow=report.overflow & growing)
        reports = jax.tree.map(lambda kept, new: kept.at[:, done].set(new), reports, report)
        return done + 1, states, reports, report.overflow.any() | report.converged.all()

    shapes = _step.eval_shape(kernel, keys[0], take(leg.states, 0), x, first, adapt)[1]
    reports = jax.tree.map(lambda s: jnp.zeros((len(keys), capacity, *s.shape), s.dtype), shapes)
    start = (jnp.zeros_like(length), leg.states, reports, jnp.array(False))
    done, states, reports, _ = lax.while_loop(lambda now: (now[0] < length) & ~now[3], body, start)
    return jnp.full(len(keys), done), states, reports


@Program
def _init[State, Kept, X, Model](
    runs: tuple[Law, Model, Array],
    x: X,
    *,
    kernel: Kernel[State, Kept, X, Model],
    num_slots: int,
    learn: tuple[str, ...],
) -> State:
    laws, (model, labels) = runs[0], take(runs[1:], 0)
    init = partial(kernel.init, num_slots=num_slots, labels=labels, learn=learn)
    return jax.vmap(lambda law: init(x, law, model))(laws)


@Program
def _grow[State, X](states: State, x: X, *, kernel: Kernel[State, Any, X], num_slots: int) -> State:
    return kernel.grow(states, num_slots)


class Runs[State, Kept]:
    """Runs of one kernel on the same rows, each with its own key and parameters for the prior.

    States and reports are on the host, with a leading axis for the runs.

    Args:
        kernel: What they run.
        x: The encoded rows.
        model: The likelihood for them.
        laws: The prior, with parameters of shape (R,).
        learned: Those of its parameters that are not fixed.
        seeds: (R, 2) the data of a random key for each run, if the kernel draws.
        size: The number of rows with their padding, if it must suit states made earlier.

    Attributes:
        num_slots: Those of every state that is made or grown from now on.
        iteration: The steps so far, which with the seeds fix the next random numbers.
    """

    def __init__(
        self,
        kernel: Kernel[State, Kept],
        x: np.ndarray | Corpus,
        model: Likelihood | WordModel,
        laws: Law,
        learned: tuple[str, ...],
        seeds: np.ndarray | None = None,
        size: int | None = None,
    ) -> None:
        self.kernel, self.model, self.laws, self.learned = kernel, model, laws, learned
        self.x = kernel.placed(x, size or padded_size(len(x), laws, learned))
        self.count = len(laws.alpha)
        self.seeds = np.zeros((self.count, 2), np.uint32) if seeds is None else seeds
        self.num_slots, self.iteration = 0, 0
        self._cost = cache(partial(kernel.cost, self.x, model, self.count))
        self._per_call, self._spread = 1, Spread(self.count, self.x)
        # Any small number of runs get the same capacity, and so the same program.
        self._capacity = int(np.clip(2**24 // (max(self.count, 32) * len(self.x)), 1, 128))

    @property
    def cost(self) -> Cost:
        """That of these runs, with `num_slots` slots."""
        return self._cost(self.num_slots)

    def reserve(self, num_clusters: int) -> None:
        """Make `num_slots` leave room for so many clusters, if the memory allows it."""
        wanted = self.kernel.room(self.x, self.model, num_clusters)
        self.num_slots = min(wanted, self.laws.max_clusters or wanted)
        memory.require(
            self.cost.held * self.x.dtype.itemsize,
            f"Running {self.count:,} {self.kernel.noun} with room for {self.num_slots:,} clusters",
            self.kernel.remedy,
        )

    def start(self, labels: np.ndarray) -> State:
        """Every run's state at these (N,) labels."""
        shared = self.model, pad_labels(labels, len(self.x))
        each = jax.tree.map(lambda a: np.broadcast_to(a, (self.count, *np.shape(a))), shared)
        settings = {"kernel": self.kernel, "num_slots": self.num_slots, "learn": self.learned}
        return self._spread(_init, (self.laws, *each), **settings)

    def grown(self, states: State) -> State:
        """With `num_slots` slots."""
        return self._spread(_grow, states, kernel=self.kernel, num_slots=self.num_slots)

    def advance(
        self, states: State, count: int, adapt: float = 0.0, growing: bool = True
    ) -> Iterator[tuple[State, Report[Kept]]]:
        """Take `count` steps, or fewer if every run converges.

        Yields the states after each call, and its reports, with leading axes (steps, runs). Those
        of a run that has converged may be blank. How the steps are cut changes no result.
        Unless they are `growing`, the runs make do with their slots.
        """
        stop = self.iteration + count
        while self.iteration < stop:
            began, length = time.perf_counter(), min(self._per_call, stop - self.iteration)
            done, reached, reports = self._call(states, length, adapt, growing)
            pace = done.max() * _CALL_SECONDS / (time.perf_counter() - began)
            self._per_call = self._spread.agree(int(np.clip(pace, 1, self._capacity)))

            # Slots grow for all runs at the same step, however the runs are grouped.
            cramped, taken = reports.overflow.any(1), int(done.max())
            if cramped.any():
                taken = int(done[cramped].min()) - self.kernel.undoes_overflow
            if taken < done.max():
                _, reached, reports = self._call(states, taken, adapt, growing)
            states, self.iteration = reached, self.iteration + taken
            if cramped.any():
                self.reserve(self.num_slots)
                states = self.grown(states)
            reports = take(reports, np.s_[:, :taken])
            yield states, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), reports)
            if reports.converged.any(1).all():
                return

    def _call(
        self, states: State, length: int, adapt: float, growing: bool
    ) -> tuple[np.ndarray, State, Report[Kept]]:
        settings = np.int32(self.iteration), np.int32(length), np.asarray(adapt, self.x.dtype)
        leg = _Leg(
            self.seeds, states, *(np.full(self.count, value) for value in (*settings, growing))
        )
        working = self.cost.working
        batch_size = 1 if working is None else self._spread.batch_size(working)
        return self._spread(
            _steps, leg, kernel=self.kernel, batch_size=batch_size, capacity=self._capacity
        )
