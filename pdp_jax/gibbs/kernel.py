"""One chain of the sampler, as pure `init` and `step` functions with a fixed number of slots."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from pdp_jax.gibbs import collapsed, hyper, parallel, split_merge
from pdp_jax.gibbs.schedule import Move, schedule
from pdp_jax.gibbs.state import Assignment, GibbsInfo, GibbsState
from pdp_jax.likelihoods import base
from pdp_jax.likelihoods.base import Likelihood, Stats, cells_of, stats_size, summarize
from pdp_jax.numerics.branching import when
from pdp_jax.priors.distributions import PartitionDistribution, as_law
from pdp_jax.priors.laws import Law
from pdp_jax.support import checks

SWEEPS = ("collapsed", "parallel")
WARMUP_ADAPT = 0.3
_TARGET_ACCEPTANCE = 0.44
_MIN_LOG_FRACTION = -7.0


def init(
    x: Array,
    prior: PartitionDistribution | Law,
    likelihood: Likelihood,
    *,
    num_slots: int = 32,
    labels: ArrayLike | None = None,
    learn: Sequence[str] = (),
) -> GibbsState:
    """The state from which one chain starts.

    Args:
        x: (N, D) rows from `Gaussian().prepare`, in the order that the prior is to see them.
        prior: A prior on partitions, with scalar parameters.
        likelihood: The likelihood that came with `x`.
        num_slots: Room for this many clusters, or for the prior's `max_clusters` if that is less.
        labels: (N,) starting slots, each below the number of slots. By default one cluster.
        learn: The parameters of `prior` to sample, such as `("r", "alpha")`.

    Example:
        >>> import jax
        >>> from pdp_jax import Gaussian, PoweredDirichletProcess, datasets, gibbs
        >>> x, likelihood, _ = Gaussian().prepare(datasets.diamond(300)[0])
        >>> prior = PoweredDirichletProcess(1.0, 0.5, len(x))
        >>> jax.eval_shape(gibbs.init, x, prior, likelihood).labels.shape
        (300,)
    """
    prior = as_law(prior, len(x), learn)
    num_slots = min(checks.count("num_slots", num_slots), prior.max_clusters or num_slots)
    labels = jnp.zeros(len(x), jnp.int32) if labels is None else jnp.asarray(labels, jnp.int32)
    labels = jnp.asarray(lax.optimization_barrier(labels))  # XLA is slow to fold constants.
    stats, rows = base.summarize_observed(likelihood, x, labels, num_slots), None
    likelihood = likelihood.initialize(stats)
    if cells_of(likelihood).latent:
        keys = jax.random.split(jax.random.key(0), num_slots + 1)
        parameters = jax.vmap(likelihood.sample_parameters)(keys[1:], stats)
        rows = cells_of(likelihood).complete(keys[0], parameters, x, labels)
        stats = summarize(likelihood, rows, labels, num_slots)
    assignment, tuning = Assignment.of(labels, num_slots), first_tuning(learn, x.dtype)
    return GibbsState(assignment, stats, prior, likelihood, tuning, tuple(learn), rows=rows)


def step(
    key: Array,
    state: GibbsState,
    x: Array,
    *,
    moves: Sequence[Move] | Move | None = None,
    adapt: ArrayLike = 0.0,
    resample_likelihood: bool = True,
) -> tuple[GibbsState, GibbsInfo]:
    """One iteration of every move and of every learned hyperparameter.

    With `adapt=0` it leaves invariant the joint posterior of the partition and the learned
    hyperparameters, with any latent cells, among partitions that fit in the slots.

    Args:
        key: Random key.
        state: From `init` or an earlier step.
        x: The rows that `init` was given.
        moves: Some of "collapsed", "split_merge" and "parallel"; None chooses by size. Static.
        adapt: How fast to tune step sizes: about 0.3 in warm-up, and 0 once draws are kept.
        resample_likelihood: False holds the likelihood's hyperparameters still. Static.

    Returns:
        The new state, and a report on it.

    Example:
        >>> import jax
        >>> from pdp_jax import Gaussian, PitmanYorProcess, datasets, gibbs
        >>> x, likelihood, _ = Gaussian().prepare(datasets.diamond(300)[0])
        >>> state = jax.eval_shape(gibbs.init, x, PitmanYorProcess(1.0, 0.1, 300), likelihood)
        >>> state, info = jax.eval_shape(gibbs.step, jax.random.key(0), state, x)  # or jax.jit
    """
    assignment, stats, law, likelihood = state.assignment, state.stats, state.law, state.likelihood
    num_slots, cells = assignment.num_slots, cells_of(likelihood)
    work = schedule(moves, len(x), num_slots, stats_size(likelihood, x))
    tuned = {name: jnp.exp(value) for name, value in state.tuning.items()}
    keys = jax.random.split(key, 4 + num_slots + work.split_rounds)
    slot_keys, split_keys = keys[4 : 4 + num_slots], keys[4 + num_slots :]
    acceptance: dict[str, Array] = {}
    overflow, rows = jnp.array(False), x if state.rows is None else state.rows

    def recounted(stats: Stats, old: Assignment, new: Assignment) -> Stats:
        changed = (old.labels != new.labels).any()
        return when(changed, lambda _: summarize(likelihood, rows, new.labels, num_slots), stats)

    if work.scan_length:
        moved, acceptance["collapsed"], overflow = collapsed.sweep(
            keys[0], law, likelihood, rows, assignment, stats, work.scan_length, tuned["collapsed"]
        )
        assignment, stats = moved, recounted(stats, assignment, moved)

    parameters = jax.vmap(likelihood.sample_parameters)(slot_keys, stats)
    if work.parallel:
        scores = partial(cells.likelihood_scores, parameters, used=assignment.sizes > 0)
        moved, acceptance["parallel"] = parallel.sweep(
            keys[1], law, scores, x, assignment, tuned["parallel"]
        )
        stats = stats if cells.latent else recounted(stats, assignment, moved)
        assignment = moved
    if cells.latent:  # The parallel sweep integrated them out, so they must be drawn next.
        given = parameters, x, assignment.labels
        if resample_likelihood:
            likelihood = cells.resample_latent(jax.random.fold_in(keys[1], 2), *given)
        rows = cells_of(likelihood).complete(jax.random.fold_in(keys[1], 1), *given)
        state = state.replace(rows=rows)
        stats = summarize(likelihood, rows, assignment.labels, num_slots)
    if resample_likelihood:
        likelihood = likelihood.resample(keys[2], stats, parameters)

    if work.split_rounds:
        move = partial(split_merge.move, law, likelihood, rows, work.num_pairs)
        (assignment, stats), outcomes = lax.scan(move, (assignment, stats), split_keys)
        shares, refused = outcomes
        acceptance["split_merge"], overflow = shares.mean(), overflow | refused.any()

    log_likelihood = jax.vmap(likelihood.log_marginal)(stats).sum()
    state = state.replace(assignment=assignment, stats=stats, likelihood=likelihood)
    return finish_step(keys[3], state, log_likelihood, overflow, acceptance, adapt)


def finish_step[State: GibbsState](
    key: Array,
    state: State,
    log_likelihood: Array,
    overflow: Array,
    acceptance: dict[str, Array],
    adapt: ArrayLike,
) -> tuple[State, GibbsInfo]:
    """The part of a step that needs no data: the prior's parameters, the tuning and the report."""
    law, ranks = state.law, state.assignment.ranks
    if state.learned:
        step_sizes = {name: jnp.exp(state.tuning[name]) for name in state.learned}
        law, rates = hyper.resample_law(key, law, ranks, state.hyperpriors, step_sizes)
        acceptance = acceptance | rates
    log_prior = law.log_prob(ranks) if state.learned else law.log_terms(ranks).sum()
    num_clusters = state.assignment.num_clusters
    info = GibbsInfo(num_clusters, log_likelihood, log_likelihood + log_prior, overflow, acceptance)
    return state.replace(law=law, tuning=tune(state.tuning, acceptance, adapt)), info


def first_tuning(learn: Sequence[str], dtype: DTypeLike) -> dict[str, Array]:
    """Whole sweeps, and moderate steps on the parameters to `learn`."""
    tuning = {name: jnp.zeros((), dtype) for name in SWEEPS}
    return tuning | {name: jnp.full((), -1, dtype) for name in learn}


def tune(
    tuning: dict[str, Array], acceptance: dict[str, Array], adapt: ArrayLike
) -> dict[str, Array]:
    """Shrink the moves that are mostly refused, and enlarge the others."""
    tuned = dict(tuning)
    for name in sorted(tuning.keys() & acceptance.keys()):
        value = tuning[name] + adapt * (acceptance[name] - _TARGET_ACCEPTANCE)
        tuned[name] = jnp.clip(value, _MIN_LOG_FRACTION, 0) if name in SWEEPS else value
    return tuned
