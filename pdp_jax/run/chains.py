"""Run many chains as vmapped programs: warm-up, growth of the slots, and collection of draws."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax import gibbs
from pdp_jax.gibbs import GibbsInfo, GibbsState
from pdp_jax.gibbs.kernel import WARMUP_ADAPT
from pdp_jax.likelihoods.base import Likelihood, block_size, stats_size
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.padding import pad_labels, pad_rows, padded_size
from pdp_jax.priors.laws import Law
from pdp_jax.support import memory
from pdp_jax.support.devices import Spread, in_batches

_CALL_SECONDS = 0.4  # Ctrl-C and the progress bar wait for a compiled call to return.
_MIN_SLOTS = 16
_MIN_TRIAL = 5
_STUCK_SDS = 5
STATE_COPIES = 6  # One for each phase of the warm-up, and those on their way to the device.


class Record(NamedTuple):
    """What is kept of an iteration. Leaves gain leading axes for chains and iterations."""

    labels: Any
    law: Law
    likelihood: Likelihood
    info: GibbsInfo


class Phase(NamedTuple):
    """One stretch of a run: where it is after `done` iterations, and what was kept of them."""

    states: GibbsState
    done: int
    kept: list[Any]

    def joined(self) -> Phase:
        """With what was kept as one tree, whose leading axis is the iterations."""
        whole = self.kept and [jax.tree.map(lambda *parts: np.concatenate(parts), *self.kept)]
        return self._replace(kept=whole)


@partial(jax.jit, static_argnames=("kernel", "moves"))
def _iterate(
    key: Array,
    state: GibbsState,
    x: Array,
    index: Array,
    adapt: Array,
    kernel: Any,
    moves: Sequence[str] | None,
) -> tuple[GibbsState, Record]:
    state, info = kernel.step(jax.random.fold_in(key, index), state, x, moves=moves, adapt=adapt)
    return state, Record(state.labels, state.law, state.likelihood, info)


class _Leg(NamedTuple):
    """Each chain's key data and state, and the iterations that it is to take."""

    seeds: Any
    states: GibbsState
    first: Any
    length: Any
    adapt: Any


def _advance(
    leg: _Leg, x: Array, kernel: Any, moves: Sequence[str] | None, batch_size: int, capacity: int
) -> tuple[Array, GibbsState, Record]:
    """Up to `capacity` iterations of a group of chains, stopping early if slots run out."""
    keys = jax.random.wrap_key_data(leg.seeds, impl="threefry2x32")
    first, length, adapt = take(leg[2:], 0)

    def body(
        carry: tuple[Array, GibbsState, Record, Array],
    ) -> tuple[Array, GibbsState, Record, Array]:
        done, states, records, _ = carry
        states, record = in_batches(
            lambda chain: _iterate(*chain, x, first + done, adapt, kernel, moves),
            (keys, states),
            batch_size,
        )
        records = jax.tree.map(lambda kept, new: kept.at[:, done].set(new), records, record)
        return done + 1, states, records, record.info.overflow.any()

    shapes = _iterate.eval_shape(keys[0], take(leg.states, 0), x, first, adapt, kernel, moves)[1]
    records = jax.tree.map(lambda s: jnp.zeros((len(keys), capacity, *s.shape), s.dtype), shapes)
    start = (jnp.zeros_like(length), leg.states, records, jnp.array(False))
    done, states, records, _ = lax.while_loop(lambda now: (now[0] < length) & ~now[3], body, start)
    return jnp.full(len(keys), done), states, records


@partial(jax.jit, static_argnames=("kernel", "num_slots", "learned"))
def _init(
    kernel: Any,
    x: Array,
    laws: Law,
    likelihood: Likelihood,
    labels: Array,
    num_slots: int,
    learned: tuple[str, ...],
) -> GibbsState:
    return jax.vmap(
        lambda law: kernel.init(
            x, law, likelihood, num_slots=num_slots, labels=labels, learn=learned
        )
    )(laws)


_grow = jax.jit(gibbs.grow, static_argnums=1)


class Chains:
    """Chains on the same rows, each with its own key and its own parameters for the prior.

    Args:
        seeds: (C, 2) the data of a random key for each.
        laws: The prior, with parameters of shape (C,).
        learned: The parameters of the prior that are sampled.
        likelihood: The likelihood for `x`.
        x: (N, D) encoded rows.
        moves: As for `gibbs.step`.
        report: Called with the number of iterations just finished.

    Attributes:
        journal: The phases so far. Those that are set before the run are not run again.
        iteration: The iterations so far, which with the seeds fix the next random numbers.
    """

    kernel: Any = gibbs
    """The module whose `init` and `step` are run."""

    def __init__(
        self,
        seeds: np.ndarray,
        laws: Law,
        learned: tuple[str, ...],
        likelihood: Any,
        x: Any,
        moves: tuple[str, ...] | None,
        report: Callable[[int], object],
    ) -> None:
        self.seeds, self.laws, self.learned = seeds, laws, learned
        self.likelihood, self.moves, self.report = likelihood, moves, report
        self.num_rows = len(x)
        self.x = self._placed(x)
        self.num_slots = 0
        self.journal: list[Phase] = []
        self.iteration, self._num_phases = 0, 0
        self._per_call, self._spread = 1, Spread(len(seeds), self.x)

    def _placed(self, x: Any) -> Any:
        return jax.device_put(pad_rows(x, padded_size(len(x), self.laws, self.learned)))

    def warm_up(self, starts: Sequence[np.ndarray], num_warmup: int, group: int) -> GibbsState:
        """Find the posterior's main mode and tune the moves.

        With several starts, each gets a share of the first half, and every chain goes on from its
        own best. After three quarters, chains left far behind the best of their `group` (so many
        consecutive chains with one target) restart from it.
        """
        self._reserve(max(int(labels.max()) + 1 for labels in starts))
        trial, last = num_warmup // (2 * len(starts)), num_warmup // 4
        if len(starts) == 1 or trial < _MIN_TRIAL:
            return self._tune(self._start(starts[0]), num_warmup)[0]
        chain = np.arange(len(self.seeds))
        ends, traces = zip(*(self._tune(self._start(z), trial) for z in starts), strict=True)
        best = np.mean(traces, 1).argmax(0), chain
        states = jax.tree.map(lambda *leaves: np.stack(leaves)[best], *map(self._grown, ends))

        states, trace = self._tune(states, num_warmup - last - trial * len(starts))
        level, noise = trace.mean(0), trace.std(0)
        leader = np.repeat(level.reshape(-1, group).argmax(1) + chain[::group], group)
        behind = level[leader] - level > _STUCK_SDS * (1 + np.maximum(noise, noise[leader]))
        return self._tune(take(states, np.where(behind, leader, chain)), last)[0]

    def sample(self, states: GibbsState, num_samples: int, thin: int) -> tuple[GibbsState, Record]:
        """The last states, and records with leading axes (chains, samples).

        Only every `thin`-th set of labels is kept.
        """

        def keep(record: Record, done: int) -> Record:
            return record._replace(labels=record.labels[-done % thin :: thin, :, : self.num_rows])

        states, _, (kept,) = self._phase(states, num_samples, 0.0, keep)
        return states, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1).copy("C"), kept)

    def _phase(
        self, states: GibbsState, count: int, adapt: float, keep: Callable[[Record, int], Any]
    ) -> Phase:
        """`count` iterations, less those that the journal already holds."""
        index, self._num_phases = self._num_phases, self._num_phases + 1
        if index == len(self.journal):
            self.journal.append(Phase(states, 0, []))
        states, done, kept = self.journal[index]
        self.num_slots, self.iteration = states.assignment.num_slots, self.iteration + done
        self._at_once = self._batch_size()
        self.report(done)
        for reached, record in self._run(states, count - done, adapt):
            kept = [*kept, jax.tree.map(np.copy, keep(record, done))]
            done += len(record.labels)
            self.journal[index] = Phase(reached, done, kept)
            self.report(len(record.labels))
        self.journal[index] = self.journal[index].joined()
        return self.journal[index]

    def _start(self, labels: np.ndarray) -> GibbsState:
        labels = pad_labels(labels, len(self.x))
        states = _init(
            self.kernel, self.x, self.laws, self.likelihood, labels, self.num_slots, self.learned
        )
        return jax.device_get(states)

    def _grown(self, states: GibbsState) -> GibbsState:
        roomy = states.assignment.num_slots == self.num_slots
        return states if roomy else jax.device_get(_grow(states, self.num_slots))

    def _tune(self, states: GibbsState, count: int) -> tuple[GibbsState, np.ndarray]:
        """The states after `count` adaptive iterations, and the log joints of the last third."""
        states, _, kept = self._phase(states, count, WARMUP_ADAPT, lambda r, _: r.info.log_joint)
        return states, np.concatenate([np.zeros((0, len(self.seeds))), *kept])[2 * count // 3 :]

    def _run(
        self, states: GibbsState, count: int, adapt: float
    ) -> Iterator[tuple[GibbsState, Record]]:
        """Iterate in short calls. How they are cut changes nothing in the draws."""
        num_chains, stop = len(self.seeds), self.iteration + count
        capacity = int(np.clip(2**21 // (num_chains * len(self.x)), 1, 128))
        while self.iteration < stop:
            began, wanted = time.perf_counter(), min(self._per_call, stop - self.iteration)
            done, reached, records = self._leg(states, wanted, adapt, capacity)
            # Slots grow for all chains at once, however they are grouped.
            if done.min() < done.max():
                done, reached, records = self._leg(states, done.min(), adapt, capacity)
            done, states = int(done[0]), reached
            pace = done * _CALL_SECONDS / (time.perf_counter() - began)
            self._per_call = self._spread.agree(int(np.clip(pace, 1, capacity)))
            self.iteration += done
            if records.info.overflow[:, done - 1].any():
                self._reserve(self.num_slots)
                states = self._grown(states)
            records = take(records, np.s_[:, :done])
            yield states, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), records)

    def _leg(self, states: GibbsState, length: int, adapt: float, capacity: int) -> Any:
        settings = np.int32(self.iteration), np.int32(length), np.asarray(adapt, self.x.dtype)
        leg = _Leg(self.seeds, states, *(np.full(len(self.seeds), value) for value in settings))
        options = {"moves": self.moves, "batch_size": self._at_once, "capacity": capacity}
        return self._spread(_advance, leg, kernel=self.kernel, **options)

    def _reserve(self, num_clusters: int) -> None:
        wanted = 2 ** int(np.ceil(np.log2(self._room(num_clusters))))
        self.num_slots = min(wanted, len(self.x), self.laws.max_clusters or len(self.x))
        memory.require(
            self._held_cells() * self.x.dtype.itemsize,
            f"Running {len(self.seeds):,} chains with room for {self.num_slots:,} clusters",
            "use fewer values of r, rows or columns, lower num_chains, or set max_clusters",
        )
        self._at_once = self._batch_size()

    @classmethod
    def arranged(cls, data: Any, order: np.ndarray) -> tuple[Any, Any]:
        """The `x` for rows in this order, and (N, E) features that place them for a start."""
        x = np.asarray(data.x)[order]
        return x, x

    def _room(self, num_clusters: int) -> float:
        """Each new number of slots compiles again, so small problems get room to spare."""
        small = len(self.x) * stats_size(self.likelihood, self.x) < 2**16
        return max(_MIN_SLOTS * (1 + small), num_clusters * (1.5 if small else 1.25))

    def _held_cells(self) -> int:
        """About how many numbers the chains' states take."""
        state = 2 * len(self.x) + self.num_slots * stats_size(self.likelihood, self.x)
        return STATE_COPIES * len(self.seeds) * state

    def _batch_size(self) -> int:
        """How many chains fit in memory at once."""
        num_points, size = len(self.x), stats_size(self.likelihood, self.x)
        block = min(num_points, block_size(self.likelihood, self.x))
        cells = num_points * (2 * self.num_slots + 60) + 16 * size * (self.num_slots + block // 4)
        return self._spread.batch_size(cells)
