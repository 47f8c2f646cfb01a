"""`fit` and `sweep`: from a table to a posterior over its partitions."""

import inspect
import os
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pdp_jax.data.mixed import Mixed
from pdp_jax.data.words import Multinomial
from pdp_jax.likelihoods.base import Family
from pdp_jax.results.documents import DocumentResult
from pdp_jax.results.fit import FitResult
from pdp_jax.results.sweep import SweepResult
from pdp_jax.run.problem import Options
from pdp_jax.support import checks, inputs, memory
lazy from pdp_jax.run import approximating, document_approximating, document_sampling, sampling

_REMEDY = (
    "use fewer values of r, rows or columns, set max_clusters, or lower num_chains for Gibbs "
    "or batch_size for a variational fit"
)


def fit(
    X: Any,
    r: float | None = None,
    alpha: float | None = None,
    *,
    law: str = "sequential",
    discount: float | None = None,
    max_clusters: int | None = None,
    likelihood: Family | Multinomial = Mixed(),  # noqa: B008 (frozen)
    method: str = "gibbs",
    moves: Sequence[str] | None = None,
    order: str = "shuffled",
    init: Any = None,
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thin: int | None = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    num_batches: int | None = None,
    schedule: Callable[[Any], Any] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: str | os.PathLike | None = None,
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
        likelihood: By default `Mixed()`, which is `Gaussian()` but for a data frame's categories
            and counts. Or `StudentT`, `Categorical`, `Poisson`, or your own `Likelihood`. For
            documents, a `CompoundMultinomial` or a `Multinomial`, which give a `DocumentResult`.
        method: "gibbs" for exact MCMC, or "variational" for a fast approximation.
        moves: For Gibbs, some of "collapsed", "split_merge" and "parallel"; None chooses by size.
            For a variational fit, some of "merge", "birth" and "delete"; None is all.
        order: The sequential law depends on row order, so rows are "shuffled" once by the seed,
            unless their "given" order is real. Results are always in the order of `X`.
        init: (N,) labels to start from. With None, several starts are tried.
        num_chains: Gibbs only. By default 4, or 2 for large data.
        num_warmup: Gibbs only: iterations that are discarded. By default 400, or fewer for large
            data.
        num_samples: Iterations that each chain keeps, by default as many; or draws from the
            variational approximation.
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

    Warns:
        ConvergenceWarning: The chains disagree, or a variational fit runs out of steps.
        ClusterLimitWarning: Draws reach `max_clusters`.
    """
    options = Options.of(locals())
    return _fit_each(X, None if r is None else np.array([checks.scalar("r", r)]), options)[0]


def sweep(
    X: Any, r: ArrayLike, alpha: float | None = None, *, labels: Any = None, **options: Any
) -> SweepResult:
    """Fit every value of `r`, with all chains in one vmapped program.

    Whatever is learned is learned for each r. All fits share one shuffle of the rows.

    Args:
        X: As for `fit`.
        r: The powers.
        alpha: As for `fit`.
        labels: (N,) true labels. They only add metrics to the result's table.
        **options: Any other argument of `fit`.
    """
    arguments = inspect.signature(fit).bind(X, alpha=alpha, **options)
    arguments.apply_defaults()
    powers = checks.powers(r)
    if labels is not None:
        labels = inputs.as_labels("labels", labels, X.shape[0] if hasattr(X, "shape") else len(X))
    return SweepResult(powers, _fit_each(X, powers, Options.of(arguments.arguments)), labels)


def _fit_each(X: Any, powers: np.ndarray | None, options: Options) -> list[FitResult]:
    began = time.perf_counter()
    documents = isinstance(options.likelihood, Multinomial)
    engine: ModuleType
    if options.method == "gibbs":
        engine = document_sampling if documents else sampling
    else:
        engine = document_approximating if documents else approximating
    with memory.guarded(_REMEDY):
        problem, fits = engine.run(X, powers, options)
    seconds = (time.perf_counter() - began) / len(fits)
    result_type = DocumentResult if documents else FitResult
    return [
        result_type(problem.data, problem.order, problem.model(i), found, seconds)
        for i, found in enumerate(fits)
    ]
