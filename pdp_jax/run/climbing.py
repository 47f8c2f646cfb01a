"""Run variational fits to rest, and choose among their starts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from pdp_jax.kernels.optimizers import TableOptimizer
from pdp_jax.likelihoods.base import Likelihood, stats_size
from pdp_jax.numerics.pytrees import take
from pdp_jax.priors.laws import Law
from pdp_jax.run import diagnostics, starts
from pdp_jax.run.driver import Runs
from pdp_jax.variational import VariationalState
from pdp_jax.variational.kernel import Move, tolerance

_MAX_CELLS_FOR_TWO_STARTS = 2**21


class Ended[State](NamedTuple):
    """Where one fit ended, with its ELBO after each step."""

    state: State
    elbo_trace: np.ndarray
    converged: bool


def climb[State](
    runs: Runs[State, Array], labels: np.ndarray, max_steps: int, report: Callable[[int], object]
) -> list[Ended[State]]:
    """Each of `runs` from `labels`. `report` is called with the number of steps just finished."""
    states, parts = runs.start(labels), []
    for reached, reports in runs.advance(states, max_steps):
        diagnostics.require_finite("the ELBO", reports.kept)
        states = reached
        parts.append((reports.kept, reports.converged))
        report(len(reports.kept))
    elbos, rests = (np.concatenate(each).T for each in zip(*parts, strict=True))
    lengths = np.where(rests.any(1), rests.argmax(1) + 1, max_steps)
    return [Ended(take(states, i), elbos[i, :n], rests[i].any()) for i, n in enumerate(lengths)]


class Search(NamedTuple):
    """How variational fits of a table's rows are made."""

    likelihood: Likelihood
    moves: tuple[Move, ...]
    max_steps: int
    seed: int
    report: Callable[[int], object]

    def best(
        self,
        x: np.ndarray,
        laws: Law,
        learned: tuple[str, ...] = (),
        init: np.ndarray | None = None,
    ) -> list[Ended[VariationalState]]:
        """For each of a batch of `laws`, the fit with the highest ELBO among several starts.

        A start in many pieces is the largest of births, and finds lattices that no split can open.
        """
        first = [] if init is None else [init]
        if init is None or "birth" in self.moves:
            first.append(starts.pieces(x, laws.max_clusters, np.random.default_rng(self.seed)))
        cheap = len(x) * stats_size(self.likelihood, x) <= _MAX_CELLS_FOR_TWO_STARTS
        if cheap and "birth" in self.moves and first[-1].any():
            first.append(np.zeros(len(x), np.int32))
        runs = Runs(TableOptimizer(self.moves), x, self.likelihood, laws, learned)
        runs.reserve(max(int(labels.max()) + 1 for labels in first))
        ends = [climb(runs, labels, self.max_steps, self.report) for labels in first]

        def winner(rivals: Sequence[Ended[VariationalState]]) -> Ended[VariationalState]:
            """The first of those that only rounding and the stopping rule tell apart."""
            top = max(run.elbo_trace[-1] for run in rivals) - 10 * tolerance(runs.x)
            return next(run for run in rivals if run.elbo_trace[-1] >= top)

        return [winner(rivals) for rivals in zip(*ends, strict=True)]
