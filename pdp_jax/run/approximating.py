"""`fit` and `sweep` by variational inference: full passes or minibatches, and their summary."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax import Array, lax

from pdp_jax.likelihoods.base import Likelihood, Stats, stats_size, summarize_observed
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions import counting
from pdp_jax.partitions.summary import agree_on_copies, largest_first, renumber
from pdp_jax.priors.arguments import MAX_NORMALIZED_ROWS
from pdp_jax.priors.laws import Law
from pdp_jax.run import diagnostics, runs, starts
from pdp_jax.run.minibatch import Extension
from pdp_jax.run.problem import Options, Problem, traces
from pdp_jax.run.readings import Reading
from pdp_jax.scoring.predictive import Draws, Predictive, leave_one_out, slots_for
from pdp_jax.support import checks, inputs, memory
from pdp_jax.support.notices import warn
from pdp_jax.variational import bound, kernel
from pdp_jax.variational.ascent import Optimum, Summary

MAX_FULL_ROWS = 250_000
_BATCH_SIZE = 8192
_NUM_BATCHES = 200
_SAMPLE_BATCHES = 8
_MIN_SAMPLE = 4096
MAX_STEPS = 1000
_BYTES_PER_ROW = 40
_MAX_STORED_LABELS = 2**22
_MAX_CELLS_FOR_TWO_STARTS = 2**21


@partial(jax.jit, static_argnames=("num_slots", "normalized"))
def _log_joints(
    law: Law,
    likelihood: Likelihood,
    x: Array,
    order: Array,
    draws: Array,
    num_slots: int,
    normalized: bool,
) -> tuple[Array, Array]:
    def one(labels: Array) -> tuple[Array, Array]:
        marginal = jax.vmap(likelihood.log_marginal)(
            summarize_observed(likelihood, x, labels, num_slots)
        )
        log_prior = law.log_terms(counting.ranks(labels[order], num_slots)).sum()
        return marginal.sum() + log_prior, marginal.sum()

    log_joint, log_likelihood = lax.map(one, draws)
    return log_joint - (law.log_constant(len(x)) if normalized else 0), log_likelihood


class MeanField:
    """The `Inference` of one variational fit."""

    thin, num_warmup = 1, 0

    def __init__(
        self,
        problem: Problem,
        reading: Reading,
        summary: Summary,
        optimum: Optimum,
        elbo_trace: np.ndarray,
    ) -> None:
        self._data, self._order, self._learned = problem.data, problem.order, problem.learned
        self._batched, self._model = problem.sample is not None, optimum[:2]
        self.acceptance: dict[str, float] = {}
        self.labels, self.certainty = largest_first(reading.slots), reading.certainty
        self._homes = np.zeros(self.labels.max() + 1, int)
        self._homes[self.labels] = reading.slots
        self._owner = reading.overlap[self._homes].argmax(0)
        self._owner[self._homes] = np.arange(len(self._homes))
        self._stats, self._sizes = summary.stats, summary.sizes

        draws = reading.draws[None]
        renumber(draws)
        draws = draws.astype(np.int32)
        self.num_clusters_trace = draws.max(-1) + 1
        model = jax.tree.map(lambda a: np.broadcast_to(a, draws.shape[:2] + a.shape), self._model)
        self.draws = Draws(draws, *model)

        num_rows = self._data.num_rows
        shift = self._data.log_jacobian(observed=True)
        if problem.options.law == "exchangeable" and not problem.learned:
            small = num_rows <= MAX_NORMALIZED_ROWS
            shift -= float(_log_constant(optimum.law, num_rows)) if small else 0
        self.elbo_trace: np.ndarray | None = np.asarray(elbo_trace, np.float64) + shift

    def posterior(self) -> dict[str, np.ndarray]:
        draws, law, likelihood = self.draws
        values = _log_joints(
            *self._model, self._data.x, self._order, draws[0], slots_for(draws), bool(self._learned)
        )
        log_joint, log_likelihood = take(values, None)
        counts = self.num_clusters_trace
        return traces(self._data, law, likelihood, counts, log_joint, log_likelihood, observed=True)

    def clusters(self) -> tuple[Likelihood, Stats]:
        return self._model[1], take(self._stats, np.resize(self._homes, len(self._sizes)))

    def predictive(self) -> Predictive:
        slots = take((self._stats, self._sizes, self._owner), self._sizes > 0)
        return Predictive.of_slots(self._model, *slots, self._data.encoded_width)

    def leave_one_out(self, points: np.ndarray) -> np.ndarray:
        if self._batched:  # Among so many rows, one has no effect on its own density.
            return self.predictive().log_density(self._data.read(points))
        return leave_one_out(self._data.x, self.draws.pooled(), points)

    def report(self) -> tuple[str, list[str]]:
        assert self.elbo_trace is not None
        law, likelihood = self._model
        values = {name: getattr(law, name) for name in law.parameter_names} | likelihood.trace()
        lines = [f"{name:16}{float(value):12.3g}" for name, value in sorted(values.items())]
        run = "by minibatches" if self._batched else f"of {len(self.elbo_trace)} steps"
        return f"a variational fit {run}", [*lines, f"{'elbo':16}{self.elbo_trace[-1]:12.1f}"]


_log_constant = jax.jit(lambda law, num_rows: law.log_constant(num_rows), static_argnums=1)


def _rates(options: Options) -> np.ndarray:
    """The weight of each minibatch."""
    count = options.count("num_batches", _NUM_BATCHES, 0)
    schedule = options.schedule
    if schedule is None:
        schedule = optax.exponential_decay(0.5, max(count, 1), 0.04)
    if not callable(schedule):
        raise ValueError(f"schedule must be like optax.linear_schedule(...); got {schedule!r}")
    rates = checks.real("each value of schedule", [schedule(step) for step in range(count)])
    if len(outside := np.flatnonzero((rates < 0) | (rates > 1))):
        raise ValueError(
            f"schedule must stay from 0 to 1; got {rates[outside[0]]:g} at step {outside[0]}"
        )
    return rates


def run(X: Any, powers: np.ndarray | None, options: Options) -> tuple[Problem, list[MeanField]]:
    """Fit each of `powers`, or once with r learned."""
    moves, max_steps = kernel.check_moves(options.moves), options.count("max_steps", MAX_STEPS)
    bound.check_r(powers)
    num_rows = len(inputs.as_cells(X))
    scheduled = options.schedule is not None or options.num_batches is not None
    large = num_rows > MAX_FULL_ROWS
    batch_size = options.count("batch_size", _BATCH_SIZE if large else num_rows)
    batched = batch_size < num_rows
    if scheduled and not batched:
        raise ValueError(
            f"schedule and num_batches apply to minibatches; give a batch_size below {num_rows:,}"
        )
    rates = _rates(options) if batched else np.zeros(0)
    count = options.count("num_samples", np.clip(_MAX_STORED_LABELS // num_rows, 4, 1000))
    memory.require(
        (6 * count * (1 if powers is None else len(powers)) + _BYTES_PER_ROW) * num_rows,
        f"Keeping {count:,} draws of {num_rows:,} labels",
        "lower num_samples, sweep fewer values of r, or fit a sample and predict the rest",
    )
    sample_size = min(num_rows, max(_MIN_SAMPLE, _SAMPLE_BATCHES * batch_size))
    problem = Problem(X, powers, options, sample_size if batched else None)
    data, seed = problem.data, int(problem.rng.integers(2**32))
    kernel.check_likelihood(problem.likelihood)

    with options.bar(None, "steps") as bar:
        climb = partial(_climb, problem.likelihood, moves, max_steps, seed, bar.update)
        rows = problem.order if problem.sample is None else problem.sample
        x = data.read(rows) if batched else np.asarray(data.x)[rows]
        init = (
            None if problem.init is None else np.unique(problem.init[rows], return_inverse=True)[1]
        )
        ended = climb(x, problem.laws, problem.learned, init)
        positions = np.empty(num_rows, np.int32)
        positions[problem.order] = np.arange(num_rows, dtype=np.int32)

        def whole() -> Iterator[MeanField]:
            for now, elbo_trace, _ in ended:
                reading = read(data, np.asarray(now.weights)[positions], count, seed)
                yield MeanField(problem, reading, now.summary, now.optimum, elbo_trace)

        def extended() -> Iterator[MeanField]:
            bar.set_description("batches")
            extend = Extension(
                data,
                positions,
                problem.learned,
                batch_size,
                rates.astype(data.dtype),
                count,
                seed,
                lambda x, laws: climb(x, laws, (), None)[0],
                bar.update,
            )
            for sampled in ended:
                found = extend(sampled.now)
                yield MeanField(problem, *found, np.array([found.optimum.elbo]))

        fits = list(extended() if batched else whole())

    for i, found in enumerate(fits):
        check(problem, i, found, ended[i].converged, max_steps)
    return problem, fits


def read(data: Any, weights: np.ndarray, count: int, seed: int) -> Reading:
    """The labels and `count` draws of (N, T) weights in the caller's order."""
    reading = Reading(len(weights), weights.shape[1], count, seed)
    reading.add(0, weights, agree_on_copies(weights.argmax(1), data.identity))
    return reading


def check(problem: Problem, index: int, found: MeanField, converged: bool, max_steps: int) -> None:
    """Warn if one fit ran out of slots or of steps."""
    diagnostics.check_limit(
        found.num_clusters_trace, problem.laws.max_clusters, problem.where(index)
    )
    if not converged:
        warn(
            f"the ELBO{problem.where(index)} could still rise after max_steps={max_steps}; "
            "raise max_steps",
            diagnostics.ConvergenceWarning,
        )


def _climb(
    likelihood: Likelihood,
    moves: tuple[str, ...],
    max_steps: int,
    seed: int,
    report: Callable[[int], object],
    x: np.ndarray,
    laws: Law,
    learned: tuple[str, ...],
    init: np.ndarray | None,
) -> list[runs.Run]:
    """Choose the starts, and run from each.

    A start in many pieces is the largest of births, which finds lattices that no split can open.
    """
    first = [] if init is None else [init]
    if init is None or "birth" in moves:
        first.append(starts.pieces(x, laws.max_clusters, np.random.default_rng(seed)))
    cheap = len(x) * stats_size(likelihood, x) <= _MAX_CELLS_FOR_TWO_STARTS
    if cheap and "birth" in moves and first[-1].any():
        first.append(np.zeros(len(x), np.int32))
    return runs.climb(x, laws, learned, likelihood, first, moves, max_steps, report)
