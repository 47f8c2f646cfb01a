"""`fit` and `sweep` by MCMC: the length of the run, its draws, and their summary."""

from functools import partial
from typing import Any

import jax
import numpy as np

from pdp_jax import diagnostics, starts
from pdp_jax.chains import Chains, Record
from pdp_jax.dataset import Dataset
from pdp_jax.gibbs.schedule import check_moves
from pdp_jax.likelihoods.base import Likelihood, Stats, stats_size, summarize
from pdp_jax.notices import warn
from pdp_jax.predictive import Draws, Predictive, leave_one_out
from pdp_jax.problem import Options, Problem, traces
from pdp_jax.pytrees import take
from pdp_jax.summary import num_summarized, renumber, summarize_draws

_MAX_STORED_LABELS = 2**24
_FULL_RUN_ROWS = 1500
_FULL_RUN_SIZE = 500
_SMALL_ROWS = 5000

_Length = tuple[int, int, int, int]
_summarize = jax.jit(summarize, static_argnums=3)


class Samples:
    """The `Inference` of some chains with one target."""

    elbo_trace = None

    def __init__(
        self, data: Dataset, record: Record, order: np.ndarray, thin: int, num_warmup: int
    ) -> None:
        labels, law, likelihood, info = record
        if not np.isfinite(info.log_joint).all():
            raise FloatingPointError(
                "the log joint is not finite; "
                "check the likelihood's hyperparameters against the data"
            )
        renumber(labels, np.argsort(order))
        self.num_clusters_trace = info.num_clusters
        self._traces = traces(
            data, law, likelihood, info.num_clusters, info.log_joint, info.log_likelihood
        )
        self.draws = Draws(labels, *take((law, likelihood), np.s_[:, ::thin]))
        self.acceptance = {name: float(rates.mean()) for name, rates in info.acceptance.items()}
        self.thin, self.num_warmup = thin, num_warmup
        self._data, self._pooled = data, self.draws.pooled()
        summarized = self._pooled.spaced(num_summarized(len(order))).labels
        self.labels, self.certainty = summarize_draws(summarized, data.identity, law.max_clusters)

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


def run(X: Any, powers: np.ndarray | None, options: Options) -> tuple[Problem, list[Samples]]:
    """Sample for each of `powers`, or once with r learned."""
    moves = check_moves(options.moves)
    problem = Problem(X, powers, options)
    x = np.asarray(problem.data.x)[problem.order]
    share = min(_FULL_RUN_ROWS / len(x), _FULL_RUN_SIZE / stats_size(problem.likelihood, x))
    length = run_length(options, len(x), share, len(x) > 4 * _SMALL_ROWS)
    return problem, sample(problem, Chains, x, x, moves, length)


def sample(
    problem: Problem,
    chains_type: type[Chains],
    x: Any,
    features: Any,
    moves: tuple[str, ...] | None,
    length: _Length,
) -> list[Samples]:
    """Run chains on the shuffled data `x`, which (N, E) `features` place for a start."""
    data, order, rng, options = problem.data, problem.order, problem.rng, problem.options
    num_chains, num_warmup, num_samples, thin = length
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

    with options.bar(num_warmup + num_samples, "warm-up") as bar:
        chains = chains_type(seeds, laws, problem.learned, problem.likelihood, x, moves, bar.update)
        states = chains.warm_up(first, num_warmup, num_chains)
        bar.set_description("sampling")
        record = chains.sample(states, num_samples, thin)

    fits = [
        Samples(data, take(record, np.s_[start : start + num_chains]), order, thin, num_warmup)
        for start in range(0, len(seeds), num_chains)
    ]
    for i, found in enumerate(fits):
        problem.check_limit(i, found.num_clusters_trace)
        rhat = {n: diagnostics.rhat(found.posterior()[n]) for n in ("num_clusters", "log_joint")}
        if rhat[name := max(rhat, key=rhat.__getitem__)] > diagnostics.MAX_RHAT:
            warn(
                f"the chains disagree{problem.where(i)}: R-hat of {name} is {rhat[name]:.2f}. "
                "The labels are their consensus; raise num_warmup and num_samples before relying "
                "on the posterior's spread",
                diagnostics.ConvergenceWarning,
            )
    return fits
