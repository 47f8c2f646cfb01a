"""`fit`, `sweep` and `resume` by MCMC: the length of the run, its draws, and their summary."""

from functools import partial

import jax
import numpy as np

from pdp_jax.data.base import Data
from pdp_jax.data.posterior import Chains, Posterior, spaced
from pdp_jax.kernels.samplers import Iteration
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.summary import num_summarized, renumber, summarize_draws
from pdp_jax.run import diagnostics, starts
from pdp_jax.run.checkpoints import Checkpoint
from pdp_jax.run.driver import Runs
from pdp_jax.run.phases import Phase, Phases
from pdp_jax.run.problem import Problem
from pdp_jax.support import memory
from pdp_jax.support.notices import progress_bar

_MAX_STORED_LABELS = 2**24
_UNTHINNED_ROWS = 5000
_BYTES_PER_ROW = 250  # The least that one chain works in.


def run_length(problem: Problem, share: float, large: bool) -> tuple[int, int, int, int]:
    """Chains, warm-up, samples and thinning, where a full run suits this `share` of the data.

    More data make an iteration dear, and the posterior sharp enough to need fewer.
    """
    shrink, num_rows = min(1, share) ** 0.5, len(problem.order)
    chains = problem.count("num_chains", 2 if large else 4)
    warmup = problem.count("num_warmup", max(48, 400 * shrink), 0)
    samples = problem.count("num_samples", max(40, 400 * shrink))
    stored = max(_MAX_STORED_LABELS // (chains * num_rows), 16)
    thin = problem.count("thin", 1 if num_rows <= _UNTHINNED_ROWS else -(-samples // stored))
    return chains, warmup, samples, thin


def _require_memory(data: Data, num_chains: int, num_samples: int, thin: int) -> None:
    """Draws are held twice while they are joined."""
    stored = num_chains * -(-num_samples // thin)
    each = 16 + sum(leaf.size for leaf in jax.tree.leaves(data.likelihood))
    working = (_BYTES_PER_ROW + 24 * num_chains) * data.num_rows
    memory.require(
        8 * (stored * data.num_rows + num_chains * num_samples * each) + working,
        f"Keeping {stored:,} draws of {data.num_rows:,} labels",
        "raise thin, lower num_samples or num_chains, sweep fewer values of r, "
        "or use method='variational'",
    )


def run(problem: Problem) -> tuple[Data, list[Posterior]]:
    """Sample every fit of `problem`, on the shuffled rows."""
    data, options = problem.read(), problem.options
    kernel, order, rng = data.sampler(options["moves"]), problem.order, problem.rng
    num_chains, num_warmup, num_samples, thin = length = run_length(problem, *data.effort())
    _require_memory(data, num_chains * problem.num_fits, num_samples, thin)
    x, features = data.arranged(order)
    laws = take(problem.laws, np.repeat(np.arange(problem.num_fits), num_chains))
    # Every r gets the same keys, so that a sweep repeats the fits that it stands for.
    seeds = rng.integers(2**32, size=(num_chains, 2), dtype=np.uint32)
    if problem.init is None:
        first = [starts.pieces(features, laws.max_clusters, rng), np.zeros(len(order), np.int32)]
    else:
        first = [problem.init[order]]
    every_seed = np.tile(seeds, (problem.num_fits, 1))
    runs = Runs(kernel, x, data.likelihood, laws, problem.learned, every_seed)

    settings = data.checksum, x, seeds, laws, runs.learned, runs.model, kernel.moves, first, length
    init = partial(kernel.init, num_slots=1, labels=np.zeros(len(order), np.int32), learn=())
    example = partial(jax.eval_shape, init, x, take(laws, 0), data.likelihood)
    with (
        progress_bar(options["progress"], num_warmup + num_samples, "warm-up") as bar,
        Checkpoint(options["checkpoint"], settings, example, bar.update) as checkpoint,
    ):
        phases = Phases(runs, checkpoint.journal, checkpoint.report)
        states = phases.warm_up(first, num_warmup, num_chains)
        bar.set_description("sampling")
        ended = phases.sample(states, num_samples, thin, len(order))
        fits = []
        for i in range(problem.num_fits):
            last, kept = take(ended, np.s_[i * num_chains : (i + 1) * num_chains])
            chains = Chains(kept.info, seeds, last, kernel.moves, num_warmup)
            fits.append(_summarized(data, problem.model(i), order, kept, thin, chains))
    for found in fits:
        diagnostics.check(found)
    return data, fits


def resume(data: Data, found: Posterior, num_samples: int, progress: bool | None) -> Posterior:
    """The same chains, with so many more samples."""
    if found.chains is None:
        raise ValueError("only a Gibbs fit can be resumed; a variational one has come to rest")
    info, seeds, states, moves, num_warmup = found.chains
    done = info.num_clusters.shape[1]
    _require_memory(data, len(seeds), done + num_samples, found.thin)
    x = data.arranged(found.order)[0]
    runs = Runs(data.sampler(moves), x, data.likelihood, states.law, states.learned, seeds)
    runs.iteration = num_warmup
    kept = Iteration(found.draws[..., found.order], found.law, found.likelihood, info)
    journal = [Phase(states, done, [jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), kept)])]
    with progress_bar(progress, done + num_samples, "sampling") as bar:
        phases = Phases(runs, journal, bar.update)
        states, kept = phases.sample(states, done + num_samples, found.thin, data.num_rows)
    chains = found.chains._replace(info=kept.info, states=states)
    longer = _summarized(data, found.model, found.order, kept, found.thin, chains)
    diagnostics.check(longer)
    return longer


def _summarized(
    data: Data,
    model: dict[str, object],
    order: np.ndarray,
    kept: Iteration,
    thin: int,
    chains: Chains,
) -> Posterior:
    """The record of chains with one target. `kept.labels` is overwritten."""
    draws, law, likelihood, info = kept
    diagnostics.require_finite("the log joint", info.log_joint)
    renumber(draws, np.argsort(order))
    pooled = draws.reshape(-1, len(order))
    some = pooled[spaced(len(pooled), num_summarized(len(order)))]
    summary = data.settled(*summarize_draws(some, data.identity, law.max_clusters))
    return Posterior(model, order, *summary, draws, law, likelihood, thin, chains)
