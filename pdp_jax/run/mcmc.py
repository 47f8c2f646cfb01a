"""`fit`, `sweep` and `resume` by MCMC: the draws of a run, and their summary."""

from functools import partial

import jax
import numpy as np

from pdp_jax.data.base import Data
from pdp_jax.data.posterior import Chains, Posterior, spaced
from pdp_jax.kernels.samplers import Iteration
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.summary import num_summarized, renumber, summarize_draws
from pdp_jax.priors.hyperpriors import HYPERPRIORS
from pdp_jax.run import diagnostics, lengths, starts
from pdp_jax.run.checkpoints import Checkpoint
from pdp_jax.run.driver import Runs
from pdp_jax.run.phases import Phases
from pdp_jax.run.problem import Problem
from pdp_jax.support import memory
from pdp_jax.support.notices import progress_bar

_MANY_SCORES = 2**22  # Rows times clusters, above which data count as large.
_BYTES_PER_ROW = 250  # The least that one chain works in.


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
    share, large = data.effort()
    num_chains, attempts = lengths.plan(problem, share, large)
    _require_memory(data, num_chains * problem.num_fits, attempts[-1].most, attempts[-1].thin)
    x, features = data.arranged(order)
    # Every r gets the same keys, so that a sweep repeats the fits that it stands for.
    seeds = rng.integers(2**32, size=(num_chains, 2), dtype=np.uint32)
    if problem.init is None:
        pieces = starts.pieces(features, problem.laws.max_clusters, rng)
        first = [pieces, np.zeros(len(order), np.int32)]
    else:
        first = [problem.init[order]]
    if len(order) * int(first[0].max()) > _MANY_SCORES:
        num_chains, attempts = lengths.plan(problem, share, large=True)
    seeds, longest = seeds[:num_chains], attempts[-1]
    laws = take(problem.laws, np.repeat(np.arange(problem.num_fits), num_chains))
    every_seed = np.tile(seeds, (problem.num_fits, 1))
    runs = Runs(kernel, x, data.likelihood, laws, problem.learned, every_seed)

    model = laws, runs.learned, runs.model, HYPERPRIORS
    settings = data.checksum, x, seeds, model, kernel.moves, first, attempts
    total = longest.num_warmup + longest.most if len(attempts) == 1 else None
    init = partial(kernel.init, num_slots=1, labels=np.zeros(len(order), np.int32), learn=())
    example = partial(jax.eval_shape, init, x, take(laws, 0), data.likelihood)
    with (
        progress_bar(options["progress"], total, "warm-up") as bar,
        Checkpoint(options["checkpoint"], settings, example, bar.update) as checkpoint,
    ):
        phases = Phases(runs, checkpoint.journal, checkpoint.report, len(order))
        for attempt in attempts:
            bar.set_description("warm-up")
            if attempt.afresh:
                states = phases.warm_up(first, attempt.num_warmup, num_chains)
            else:
                states = phases.warm_up_further(states, attempt.num_warmup)
            bar.set_description("sampling")
            states, samples, converged = phases.converge(states, attempt, num_chains)
            if converged or not longest.is_affordable(runs.cost.working):
                break
        num_warmup, thin = runs.iteration - samples.length, attempt.thin
        fits = []
        for i in range(problem.num_fits):
            last, kept = take((states, samples), np.s_[i * num_chains : (i + 1) * num_chains])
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
    sampler, size = data.sampler(moves), states.labels.shape[1]
    runs = Runs(sampler, x, data.likelihood, states.law, states.learned, seeds, size)
    runs.iteration = num_warmup + done
    kept = Iteration(found.draws[..., found.order], found.law, found.likelihood, info)
    with progress_bar(progress, num_samples, "sampling") as bar:
        phases = Phases(runs, [], bar.update, data.num_rows)
        states, kept = phases.sample(states, num_samples, found.thin, kept)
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
    doubtful = diagnostics.worst_rhat(info)[0] > diagnostics.MAX_RHAT
    summary = data.settled(*summarize_draws(some, data.identity, doubtful))
    return Posterior(model, order, *summary, draws, law, likelihood, thin, chains)
