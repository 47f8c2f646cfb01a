"""`fit` and `sweep` by MCMC: the length of the run, its draws, and their summary."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from pdp_jax.data.table import Dataset
from pdp_jax.gibbs import GibbsState
from pdp_jax.gibbs.schedule import check_moves
from pdp_jax.likelihoods.base import Likelihood, Stats, stats_size, summarize_observed
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.summary import num_summarized, renumber, summarize_draws
from pdp_jax.run import diagnostics, starts
from pdp_jax.run.chains import Chains, Phase, Record
from pdp_jax.run.checkpoints import Checkpoint
from pdp_jax.run.problem import Options, Problem, traces
from pdp_jax.scoring.predictive import Draws, Predictive, leave_one_out
from pdp_jax.support import memory
from pdp_jax.support.notices import progress_bar

_MAX_STORED_LABELS = 2**24
_FULL_RUN_ROWS = 1500
_FULL_RUN_SIZE = 500
_SMALL_ROWS = 5000
_BYTES_PER_ROW = 250  # The least that one chain works in.

_Length = tuple[int, int, int, int]
_summarize = jax.jit(summarize_observed, static_argnums=3)


class End(NamedTuple):
    """What some chains need to go on: their seeds, their last states, their moves and history."""

    seeds: np.ndarray
    states: GibbsState
    moves: tuple[str, ...] | None
    record: Record


class Samples:
    """The `Inference` of some chains with one target. `end.record.labels` is overwritten."""

    elbo_trace = None

    def __init__(
        self, data: Dataset, end: End, order: np.ndarray, thin: int, num_warmup: int
    ) -> None:
        labels, law, _, info = end.record
        if not np.isfinite(np.asarray(info.log_joint)).all():
            raise FloatingPointError(
                "the log joint is not finite; "
                "check the likelihood's hyperparameters against the data"
            )
        renumber(labels, np.argsort(order))
        self._data, self._end, self.thin, self.num_warmup = data, end, thin, num_warmup
        summarized = self._pooled.spaced(num_summarized(len(order))).labels
        self.labels, self.certainty = summarize_draws(summarized, data.identity, law.max_clusters)

    @property
    def draws(self) -> Draws:
        labels, law, likelihood, _ = self._end.record
        return Draws(labels, *take((law, likelihood), np.s_[:, :: self.thin]))

    @property
    def num_clusters_trace(self) -> np.ndarray:
        return np.asarray(self._end.record.info.num_clusters)

    @property
    def acceptance(self) -> dict[str, float]:
        return {name: float(a.mean()) for name, a in self._end.record.info.acceptance.items()}

    @cached_property
    def _pooled(self) -> Draws:
        return self.draws.pooled()

    @cached_property
    def _traces(self) -> dict[str, np.ndarray]:
        _, law, likelihood, info = self._end.record
        return traces(
            self._data, law, likelihood, info.num_clusters, info.log_joint, info.log_likelihood
        )

    def check(self, where: str) -> None:
        """Warn if the chains reach their limit, or disagree."""
        diagnostics.check_limit(self.num_clusters_trace, self.draws.law.max_clusters, where)
        diagnostics.check_agreement(self._traces, where)

    def resumed(
        self, chains_type: type[Chains], order: np.ndarray, num_samples: int, progress: bool | None
    ) -> Samples:
        """The same chains, with so many more samples."""
        seeds, states, moves, record = self._end
        done = self.num_clusters_trace.shape[1]
        _require_memory(
            len(seeds), done + num_samples, self.thin, len(order), self._data.likelihood
        )
        x = chains_type.arranged(self._data, order)[0]
        kept = record._replace(labels=record.labels[..., order])
        with progress_bar(progress, done + num_samples, "sampling") as bar:
            chains = chains_type(
                seeds, states.law, states.learned, self._data.likelihood, x, moves, bar.update
            )
            chains.iteration = self.num_warmup
            chains.journal = [Phase(states, done, [jax.tree.map(lambda a: a.swapaxes(0, 1), kept)])]
            states, record = chains.sample(states, done + num_samples, self.thin)
        found = Samples(
            self._data, End(seeds, states, moves, record), order, self.thin, self.num_warmup
        )
        found.check("")
        return found

    def posterior(self) -> dict[str, np.ndarray]:
        return self._traces

    def clusters(self) -> tuple[Likelihood, Stats]:
        likelihood = jax.tree.map(partial(np.median, axis=0), self._pooled.spaced(101).likelihood)
        slots = max(32, 2 ** int(self.labels.max() + 1).bit_length())
        return likelihood, _summarize(likelihood, self._data.x, self.labels.astype(np.int32), slots)

    def predictive(self) -> Predictive:
        return Predictive.of_draws(self._data.x, self._pooled, self.labels)

    def leave_one_out(self, points: np.ndarray) -> np.ndarray:
        return leave_one_out(self._data.x, self._pooled, points)

    def report(self) -> tuple[str, list[str]]:
        lines = [f"{'':16}{'mean':>12}{'5%':>12}{'95%':>12}{'R-hat':>8}{'ESS':>8}"]
        for name, trace in self._traces.items():
            values = (trace.mean(dtype=np.float64), *np.quantile(trace, [0.05, 0.95]))
            cells = "".join(f"{v:12.1f}" if abs(v) >= 100 else f"{v:12.3g}" for v in values)
            mixing = f"{diagnostics.rhat(trace):8.2f}{diagnostics.ess(trace):8.0f}"
            lines.append(f"{name:16}{cells}{mixing if np.ptp(trace) else ''}")
        return "{} chains of {} samples".format(*self.num_clusters_trace.shape), lines


def run_length(options: Options, num_rows: int, share: float, large: bool) -> _Length:
    """Chains, warm-up, samples and thinning, where a full run suits this `share` of the data.

    More data make an iteration dear, and the posterior sharp enough to need fewer.
    """
    shrink = min(1, share) ** 0.5
    chains = options.count("num_chains", 2 if large else 4)
    warmup = options.count("num_warmup", max(48, 400 * shrink), 0)
    samples = options.count("num_samples", max(40, 400 * shrink))
    stored = max(_MAX_STORED_LABELS // (chains * num_rows), 16)
    thin = options.count("thin", 1 if num_rows <= _SMALL_ROWS else -(-samples // stored))
    return chains, warmup, samples, thin


def _require_memory(
    num_chains: int, num_samples: int, thin: int, num_rows: int, model: Any
) -> None:
    """Draws are held twice while they are joined."""
    stored = num_chains * -(-num_samples // thin)
    traced = num_chains * num_samples * (16 + sum(leaf.size for leaf in jax.tree.leaves(model)))
    memory.require(
        8 * (stored * num_rows + traced) + (_BYTES_PER_ROW + 24 * num_chains) * num_rows,
        f"Keeping {stored:,} draws of {num_rows:,} labels",
        "raise thin, lower num_samples or num_chains, sweep fewer values of r, "
        "or use method='variational'",
    )


def run(X: Any, powers: np.ndarray | None, options: Options) -> tuple[Problem, list[Samples]]:
    """Sample for each of `powers`, or once with r learned."""
    moves = check_moves(options.moves)
    problem = Problem(X, powers, options)
    x = problem.data.x
    share = min(_FULL_RUN_ROWS / len(x), _FULL_RUN_SIZE / stats_size(problem.likelihood, x))
    length = run_length(options, len(x), share, len(x) > 4 * _SMALL_ROWS)
    return problem, sample(problem, Chains, moves, length)


def sample(
    problem: Problem,
    chains_type: type[Chains],
    moves: tuple[str, ...] | None,
    length: _Length,
) -> list[Samples]:
    """Run chains on the shuffled rows."""
    data, order, rng, options = problem.data, problem.order, problem.rng, problem.options
    num_chains, num_warmup, num_samples, thin = length
    _require_memory(num_chains * problem.num_fits, num_samples, thin, len(order), data.likelihood)
    x, features = chains_type.arranged(data, order)
    laws = take(problem.laws, np.repeat(np.arange(problem.num_fits), num_chains))
    # Every r gets the same keys, so that a sweep repeats the fits that it stands for.
    seeds = rng.integers(2**32, size=(num_chains, 2), dtype=np.uint32)
    seeds = np.tile(seeds, (problem.num_fits, 1))
    if problem.init is None:
        first = [
            starts.pieces(np.asarray(features), laws.max_clusters, rng),
            np.zeros(len(order), np.int32),
        ]
    else:
        first = [problem.init[order]]

    settings = data.checksum, x, seeds, laws, problem.learned, data.likelihood, moves, first, length

    def example() -> Any:
        start = partial(chains_type.kernel.init, num_slots=1, learn=())
        return jax.eval_shape(
            start, x, take(laws, 0), data.likelihood, labels=first[0].astype(np.int32)
        )

    with (
        options.bar(num_warmup + num_samples, "warm-up") as bar,
        Checkpoint(options.checkpoint, settings, example, bar.update) as checkpoint,
    ):
        chains = chains_type(
            seeds, laws, problem.learned, data.likelihood, x, moves, checkpoint.report
        )
        chains.journal = checkpoint.journal
        states = chains.warm_up(first, num_warmup, num_chains)
        bar.set_description("sampling")
        states, record = chains.sample(states, num_samples, thin)
        fits = []
        for i in range(problem.num_fits):
            own_seeds, last, kept = take(
                (seeds, states, record), np.s_[i * num_chains : (i + 1) * num_chains]
            )
            fits.append(Samples(data, End(own_seeds, last, moves, kept), order, thin, num_warmup))
    for i, found in enumerate(fits):
        found.check(problem.where(i))
    return fits
