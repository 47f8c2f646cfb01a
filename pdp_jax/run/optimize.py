"""`fit` and `sweep` by variational inference: full passes, minibatches or documents."""

import jax
import numpy as np
import optax

from pdp_jax.data.base import Data
from pdp_jax.data.posterior import Posterior, Soft
from pdp_jax.data.words import Multinomial
from pdp_jax.documents.model import WordModel
from pdp_jax.kernels.optimizers import DocumentOptimizer
from pdp_jax.likelihoods.base import Family, Likelihood
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.summary import agree_on_copies, largest_first, renumber
from pdp_jax.priors.arguments import MAX_NORMALIZED_ROWS
from pdp_jax.run import diagnostics, starts
from pdp_jax.run.climbing import Search, climb
from pdp_jax.run.driver import Runs
from pdp_jax.run.minibatch import Extension
from pdp_jax.run.phases import Phases
from pdp_jax.run.problem import Problem
from pdp_jax.run.readings import Fitted, Reading
from pdp_jax.support import checks, inputs, memory
from pdp_jax.support.notices import progress_bar
from pdp_jax.variational import bound, kernel

_MAX_FULL_ROWS = 250_000
_BATCH_SIZE = 8192
_NUM_BATCHES = 200
_SAMPLE_BATCHES = 8
_MIN_SAMPLE = 4096
_MAX_STEPS = 1000
_BYTES_PER_ROW = 40
_MAX_DRAWN = 2**22  # labels, or tokens
_START_SWEEPS = 15

_log_constant = jax.jit(lambda law, num_rows: law.log_constant(num_rows), static_argnums=1)


def run(problem: Problem) -> tuple[Data, list[Posterior]]:
    """Approximate every fit of `problem`."""
    family, max_steps = problem.options["likelihood"], problem.count("max_steps", _MAX_STEPS)
    bound.check_r(problem.powers)
    if isinstance(family, Multinomial):
        return _of_documents(problem, family, max_steps)
    return _of_table(problem, family, max_steps)


def _of_table(problem: Problem, family: Family, max_steps: int) -> tuple[Data, list[Posterior]]:
    options, num_rows = problem.options, len(inputs.as_cells(problem.X))
    moves = kernel.check_moves(options["moves"])
    batch_size = problem.count("batch_size", _BATCH_SIZE if num_rows > _MAX_FULL_ROWS else num_rows)
    batched = batch_size < num_rows
    if not batched and (options["schedule"] is not None or options["num_batches"] is not None):
        raise ValueError(
            f"schedule and num_batches apply to minibatches; give a batch_size below {num_rows:,}"
        )
    rates = _rates(problem) if batched else np.zeros(0)
    count = problem.count("num_samples", np.clip(_MAX_DRAWN // num_rows, 4, 1000))
    memory.require(
        (6 * count * problem.num_fits + _BYTES_PER_ROW) * num_rows,
        f"Keeping {count:,} draws of {num_rows:,} labels",
        "lower num_samples, sweep fewer values of r, or fit a sample and predict the rest",
    )
    sample_size = min(num_rows, max(_MIN_SAMPLE, _SAMPLE_BATCHES * batch_size))
    data = problem.table(family, sample_size if batched else None)
    kernel.check_likelihood(data.likelihood)
    seed = int(problem.rng.integers(2**32))
    rows = problem.order if problem.sample is None else problem.sample
    init = None if problem.init is None else np.unique(problem.init[rows], return_inverse=True)[1]
    positions = np.empty(num_rows, np.int32)
    positions[problem.order] = np.arange(num_rows, dtype=np.int32)

    fits = []
    with progress_bar(options["progress"], None, "steps") as bar:
        search = Search(data.likelihood, moves, max_steps, seed, bar.update)
        rates = rates.astype(data.dtype)
        extend = Extension(data, positions, problem.learned, batch_size, rates, count, search)
        ended = search.best(data.read(rows), problem.laws, problem.learned, init)
        for i, (state, trace, _) in enumerate(ended):
            if batched:
                bar.set_description("batches")
                fitted = extend(state.now)
                trace = np.array([fitted.optimum.elbo])
            else:
                reading = _read(data, np.asarray(state.weights)[positions], count, seed)
                fitted = Fitted(reading, state.now.summary, state.now.optimum)
            fits.append(_summarized(problem, data, i, fitted, trace))
    for found, end in zip(fits, ended, strict=True):
        diagnostics.check(found, None if end.converged else max_steps)
    return data, fits


def _rates(problem: Problem) -> np.ndarray:
    """The weight of each minibatch."""
    count, schedule = problem.count("num_batches", _NUM_BATCHES, 0), problem.options["schedule"]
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


def _of_documents(
    problem: Problem, family: Multinomial, max_steps: int
) -> tuple[Data, list[Posterior]]:
    """The clusters come from a few collapsed sweeps and split-merge moves, as a start.

    Under a mean field a document's own rare words tie it to its cluster, so ascent hardly moves it.
    """
    for name in ("moves", "batch_size", "num_batches", "schedule"):
        if problem.options.get(name) is not None:
            raise ValueError(f"{name} does not apply to a variational fit of documents")
    data = problem.documents(family)
    count = problem.count("num_samples", np.clip(_MAX_DRAWN // data.counts.sum(), 16, 1000))
    corpus, features = data.arranged(problem.order)
    laws, learned, seed = problem.laws, problem.learned, int(problem.rng.integers(2**32))

    fits = []
    with progress_bar(problem.options["progress"], None, "steps") as bar:
        if problem.init is None:
            pieces = starts.pieces(features, laws.max_clusters, problem.rng)
            seeds = np.full((problem.num_fits, 2), seed, np.uint32)
            chains = Runs(data.sampler(None), corpus, data.likelihood, laws, learned, seeds)
            states = Phases(chains, [], bar.update, data.num_rows).warm_up(
                [pieces], _START_SWEEPS, 1
            )
        for i in range(problem.num_fits):
            model: Likelihood | WordModel
            if problem.init is None:
                slots, model = np.asarray(states.labels[i]), take(states.likelihood, i)
            else:
                slots, model = problem.init[problem.order], data.likelihood
            runs = Runs(DocumentOptimizer(), corpus, model, take(laws, np.s_[i : i + 1]), learned)
            used, labels = np.unique(slots, return_inverse=True)
            runs.reserve(len(used))
            ((state, trace, converged),) = climb(runs, labels, max_steps, bar.update)
            weights = np.asarray(state.guess.weights)
            reading = _read(data, weights[np.argsort(problem.order)], count, seed)
            fitted = Fitted(reading, state.summary, state.optimum)
            fits.append(_summarized(problem, data, i, fitted, trace))
            diagnostics.check(fits[i], None if converged else max_steps)
    return data, fits


def _read(data: Data, weights: np.ndarray, count: int, seed: int) -> Reading:
    """The labels and `count` draws of (N, T) weights in the caller's order."""
    reading = Reading(len(weights), weights.shape[1], count, seed)
    reading.add(0, weights, agree_on_copies(weights.argmax(1), data.identity))
    return reading


def _summarized(
    problem: Problem, data: Data, index: int, fitted: Fitted, elbo_trace: np.ndarray
) -> Posterior:
    """The record of one fit."""
    reading, summary, optimum = fitted
    labels = largest_first(reading.slots)
    homes = np.zeros(labels.max() + 1, int)
    homes[labels] = reading.slots
    owner = reading.overlap[homes].argmax(0)
    owner[homes] = np.arange(len(homes))

    shift = data.log_jacobian(observed=True)
    unnormalized = problem.options["law"] == "exchangeable" and not problem.learned
    if unnormalized and data.num_rows <= MAX_NORMALIZED_ROWS:
        shift -= float(_log_constant(optimum.law, data.num_rows))
    trace, batched = elbo_trace.astype(np.float64) + shift, problem.sample is not None
    soft = Soft(trace, summary.stats, summary.sizes, homes, owner, problem.learned, batched)

    renumber(draws := reading.draws[None])
    law, model = jax.tree.map(lambda a: np.broadcast_to(a, draws.shape[:2] + a.shape), optimum[:2])
    labels, certainty = data.settled(labels, reading.certainty)
    found = problem.order, labels, certainty, draws.astype(np.int32), law, model
    return Posterior(problem.model(index), *found, soft=soft)
