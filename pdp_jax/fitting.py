"""`fit` and `sweep`: from a table to a posterior over its partitions."""

import inspect
import os
import time
from collections.abc import Callable, Sequence
from typing import Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from pdp_jax.data.mixed import Mixed
from pdp_jax.data.words import Multinomial
from pdp_jax.likelihoods.base import Family
from pdp_jax.priors.arguments import LawName
from pdp_jax.results.fit import FitResult
from pdp_jax.results.loading import result_of
from pdp_jax.results.sweep import SweepResult
from pdp_jax.run import mcmc
from pdp_jax.run.problem import Method, Move, Options, Order, Problem
from pdp_jax.storage.saved import Fit
from pdp_jax.support import checks, inputs, memory
from pdp_jax.support.inputs import Rows
lazy from pdp_jax.run import optimize

_REMEDY = (
    "use fewer values of r, rows or columns, set max_clusters, or lower num_chains for Gibbs "
    "or batch_size for a variational fit"
)


def fit(
    X: Rows,
    r: float | None = None,
    alpha: float | None = None,
    *,
    law: LawName = "sequential",
    discount: float | None = None,
    max_clusters: int | None = None,
    likelihood: Family | Multinomial = Mixed(),  # noqa: B008 (frozen)
    method: Method = "gibbs",
    moves: Move | Sequence[Move] | None = None,
    order: Order = "shuffled",
    init: ArrayLike | None = None,
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thin: int | None = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    num_batches: int | None = None,
    schedule: Callable[[int], ArrayLike] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> FitResult:
    """Sample or approximate the posterior over partitions of the rows of `X`.

    Args:
        X: (N, D) array or data frame, in any units, with NaN for a missing cell. A vector is one
            column. For documents, a matrix of word counts, sparse or dense.
        r: The power, any real number, or from 0 to 2 for a variational fit; None learns it.
        alpha: The concentration, above 0; None learns it.
        law: The prior: "sequential" (`PoweredDirichletProcess`), "exchangeable" or "pitman-yor".
        discount: For "pitman-yor", at least 0 and below 1; None learns it.
        max_clusters: Truncates the prior. With None, slots grow as they fill.
        likelihood: By default `Mixed()`, which suits itself to each column. Or
            `Gaussian`, `StudentT`, `Categorical`, `Poisson`, or your own
            `Likelihood`. For documents, a `CompoundMultinomial` or a `Multinomial`, which give a
            `DocumentResult`.
        method: "gibbs" for exact MCMC, or "variational" for a fast approximation.
        moves: For Gibbs, some of "collapsed", "split_merge" and "parallel"; None chooses by size.
            For a variational fit, some of "merge", "birth" and "delete"; None is all.
        order: The sequential law depends on row order, so rows are "shuffled" once by the seed,
            unless their "given" order is real. Results are always in the order of `X`.
        init: (N,) labels to start from. With None, several starts are tried.
        num_chains: Gibbs only. By default 4, or 2 for large data.
        num_warmup: Gibbs only: iterations that are discarded. With neither this nor `num_samples`,
            chains run until they converge, within a cap. With one, the other is 400, or fewer
            for large data.
        num_samples: Iterations that each chain keeps; or draws from the variational approximation.
        thin: Gibbs only: store every so many sets of labels. By default all, unless the data are
            large.
        max_steps: Variational only: the most steps from each start. By default 1,000.
        batch_size: Variational only: rows in a minibatch. By default 8,192 above 250,000 rows,
            and all of them otherwise.
        num_batches: The number of minibatches. By default 200.
        schedule: An Optax schedule for the weight of each minibatch, from 0 to 1.
        seed: Fixes the shuffle and the chains.
        progress: Whether to show a bar. By default, only in a terminal or a notebook.
        checkpoint: Gibbs only: a file that holds the progress until the fit ends. After Ctrl-C or
            a kill, the same call goes on from it.

    Returns:
        The clusters, the draws and their diagnostics, with methods for new rows.

    Warns:
        ConvergenceWarning: The chains disagree, or a variational fit runs out of steps.
        ClusterLimitWarning: Draws reach `max_clusters`.

    Example:
        >>> from pdp_jax import datasets, fit
        >>> X, _ = datasets.diamond(300)
        >>> result = fit(X)
        >>> result.num_clusters, result.labels.shape
        (10, (300,))
    """
    options = cast(Options, locals())
    powers = None if r is None else np.array([checks.scalar("r", r)])
    return _fit_each(Problem(X, powers, alpha, options))[0]


def sweep(
    X: Rows,
    r: ArrayLike,
    alpha: float | None = None,
    *,
    labels: ArrayLike | None = None,
    **options: Unpack[Options],
) -> SweepResult:
    """Fit every value of `r` together. Whatever is learned is learned for each r.

    All fits share one shuffle of the rows. On a GPU the chains of a table run side by side under
    `vmap`; those of documents take turns.

    Args:
        X: As for `fit`.
        r: The powers.
        alpha: As for `fit`.
        labels: (N,) true labels. They only add metrics to the result's table.
        **options: Any other argument of `fit`.

    Returns:
        A sequence of fits, with a `table` that compares them and the `best` among them.

    Example:
        >>> from pdp_jax import datasets, sweep
        >>> X, _ = datasets.diamond(300)
        >>> fits = sweep(X, [0.5, 1.0], num_chains=2)
        >>> len(fits), fits.best is fits[fits.best_index]
        (2, True)
    """
    arguments = inspect.signature(fit).bind(X, **options)
    arguments.apply_defaults()
    powers = checks.powers(r)
    if labels is not None:
        num_rows = len(X) if isinstance(X, Sequence) else np.shape(X)[0]
        labels = inputs.as_labels("labels", labels, num_rows)
    fits = _fit_each(Problem(X, powers, alpha, cast(Options, arguments.kwargs)))
    return SweepResult(powers, fits, labels)


def _fit_each(problem: Problem) -> list[FitResult]:
    began = time.perf_counter()
    with memory.guarded(_REMEDY):
        data, fits = (mcmc if problem.options["method"] == "gibbs" else optimize).run(problem)
    seconds = (time.perf_counter() - began) / len(fits)
    return [result_of(data, Fit(found, seconds)) for found in fits]
