"""Warm-up and sampling, as phases of which a journal is kept."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from pdp_jax.gibbs import GibbsState
from pdp_jax.gibbs.kernel import WARMUP_ADAPT
from pdp_jax.kernels.samplers import Iteration
from pdp_jax.numerics.pytrees import take
from pdp_jax.run import diagnostics
from pdp_jax.run.driver import Runs
from pdp_jax.run.lengths import Attempt

_MIN_TRIAL = 5
_STUCK_SDS = 5


class Phase[Kept = Any](NamedTuple):
    """One stretch of a run: where it is after `done` iterations, and what was kept of them."""

    states: GibbsState
    done: int
    kept: list[Kept]

    def joined(self) -> Phase[Kept]:
        """With what was kept as one tree, whose leading axis is the iterations."""
        whole = self.kept and [jax.tree.map(lambda *parts: np.concatenate(parts), *self.kept)]
        return self._replace(kept=whole)


def _side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(np.concatenate(parts, 1))


def _is_promising(samples: Iteration, attempt: Attempt, group: int) -> bool:
    """Whether a brief attempt has a sharp partition and, after a fair time, chains that agree."""
    agree = diagnostics.highest_rhat(samples.info, group) <= diagnostics.MAX_RHAT
    return diagnostics.is_sharp(samples.labels) and (agree or samples.length < 3 * attempt.least)


class Phases:
    """Takes the chains of `runs` through their phases, less what the `journal` already holds.

    `report` is called with the number of iterations just finished.
    Rows past `num_rows` are padding.
    """

    def __init__(
        self,
        runs: Runs[GibbsState, Iteration],
        journal: list[Phase],
        report: Callable[[int], object],
        num_rows: int,
    ) -> None:
        self._runs, self._journal, self._report, self._begun = runs, journal, report, 0
        self._num_rows = num_rows

    def warm_up(self, starts: Sequence[np.ndarray], num_warmup: int, group: int) -> GibbsState:
        """Find the posterior's main mode and tune the moves.

        With several starts, each gets a share of the first half, and every chain goes on from its
        own best. After three quarters, chains left far behind the best of their `group` (so many
        consecutive chains with one target) restart from it.
        """
        runs = self._runs
        runs.reserve(max(int(labels.max()) + 1 for labels in starts))
        trial, last = num_warmup // (2 * len(starts)), num_warmup // 4
        if len(starts) == 1 or trial < _MIN_TRIAL:
            return self._tune(runs.start(starts[0]), num_warmup)[0]
        chain = np.arange(runs.count)
        # A start that loses may pass through many clusters, which are not worth compiling for.
        trials = [self._tune(runs.start(z), trial, growing=False) for z in starts]
        ends, traces = zip(*trials, strict=True)
        best = np.mean(traces, 1).argmax(0), chain
        states = jax.tree.map(lambda *leaves: np.stack(leaves)[best], *ends)

        states, trace = self._tune(states, num_warmup - last - trial * len(starts))
        level, noise = trace.mean(0), trace.std(0)
        leader = np.repeat(level.reshape(-1, group).argmax(1) + chain[::group], group)
        behind = level[leader] - level > _STUCK_SDS * (1 + np.maximum(noise, noise[leader]))
        return self._tune(take(states, np.where(behind, leader, chain)), last)[0]

    def warm_up_further(self, states: GibbsState, num_warmup: int) -> GibbsState:
        """Go on from `states`, and tune the moves again."""
        return self._tune(states, num_warmup)[0]

    def converge(
        self, states: GibbsState, attempt: Attempt, group: int
    ) -> tuple[GibbsState, Iteration, bool]:
        """`sample`, half as much again each time, until every `group` has converged or the cap.

        Unless it is brief, it gives its first samples to the warm-up, to keep that at a quarter.
        """
        num_warmup, thin = attempt.num_warmup, attempt.thin
        states, every = self.sample(states, attempt.least, thin)
        samples = every
        while not attempt.brief or _is_promising(samples, attempt, group):
            if diagnostics.converged(samples.info, group):
                return states, samples, True
            cap = attempt.cap(
                self._runs.cost.working, diagnostics.highest_rhat(samples.info, group)
            )
            more = min(every.length // 2, cap - every.length)
            if more <= 0:
                break
            states, every = self.sample(states, more, thin, every)
            owed = 0 if attempt.brief else (num_warmup + every.length) // 4 - num_warmup
            dropped = max(0, owed) // thin
            samples = take(every._replace(labels=None), np.s_[:, dropped * thin :])
            samples = samples._replace(labels=every.labels[:, dropped:])
        return states, samples, False

    def sample(
        self, states: GibbsState, count: int, thin: int, before: Iteration | None = None
    ) -> tuple[GibbsState, Iteration]:
        """The last states, and `count` samples after those `before`, with axes (chains, samples).

        Only every `thin`-th set of labels is kept, without its padding.
        """
        earlier = 0 if before is None else before.length

        def keep(kept: Iteration, done: int) -> Iteration:
            wanted = np.s_[-(earlier + done) % thin :: thin, :, : self._num_rows]
            return kept._replace(labels=kept.labels[wanted])

        states, _, (kept,) = self._phase(states, count, 0.0, keep)
        new = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), kept)
        if before is None:
            return states, jax.tree.map(lambda leaf: leaf.copy("C"), new)
        # Saved chains may have rates for moves that they no longer make.
        rates = {name: before.info.acceptance[name] for name in new.info.acceptance}
        before = before._replace(info=before.info._replace(acceptance=rates))
        return states, jax.tree.map(lambda *parts: _side_by_side(parts), before, new)

    def _tune(
        self, states: GibbsState, count: int, growing: bool = True
    ) -> tuple[GibbsState, np.ndarray]:
        """The states after `count` adaptive iterations, and the log joints of the last third."""
        states, _, kept = self._phase(
            states, count, WARMUP_ADAPT, lambda r, _: r.info.log_joint, growing
        )
        return states, np.concatenate([np.zeros((0, self._runs.count)), *kept])[2 * count // 3 :]

    def _phase[Kept](
        self,
        states: GibbsState,
        count: int,
        adapt: float,
        keep: Callable[[Iteration, int], Kept],
        growing: bool = True,
    ) -> Phase[Kept]:
        runs, journal, index = self._runs, self._journal, self._begun
        self._begun += 1
        if index == len(journal):
            journal.append(Phase(states, 0, []))
        states, done, kept = journal[index]
        runs.num_slots = states.assignment.num_slots
        runs.iteration += done
        self._report(done)
        for reached, reports in runs.advance(states, count - done, adapt, growing):
            kept = [*kept, jax.tree.map(np.copy, keep(reports.kept, done))]
            done += len(reports.overflow)
            journal[index] = Phase(reached, done, kept)
            self._report(len(reports.overflow))
        journal[index] = journal[index].joined()
        return journal[index]
