"""`fit` and `sweep`: from a table of numbers to a posterior over its partitions."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from pdp_jax import checks, diagnostics, inputs, starts
from pdp_jax.chains import Chains, Record
from pdp_jax.gibbs.schedule import check_moves
from pdp_jax.likelihoods.base import Family, stats_size
from pdp_jax.likelihoods.gaussian import Gaussian
from pdp_jax.model import make_laws
from pdp_jax.predictive import Draws
from pdp_jax.pytrees import take
from pdp_jax.results import Dataset, FitResult
from pdp_jax.sweeps import SweepResult

_MAX_STORED_LABELS = 2**24
_FULL_RUN_ROWS = 1500
_FULL_RUN_SIZE = 500
_SMALL_ROWS = 5000


@dataclass(frozen=True)
class _Options:
    """The arguments of `fit` after X and r."""

    alpha: float | None
    law: str
    discount: float | None
    max_clusters: int | None
    likelihood: Family
    method: str
    moves: Sequence[str] | None
    order: str
    init: Any
    num_chains: int | None
    num_warmup: int | None
    num_samples: int | None
    thin: int | None
    seed: int
    progress: bool | None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "_Options":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})


def fit(
    X: Any,
    r: float | None = None,
    alpha: float | None = None,
    *,
    law: str = "sequential",
    discount: float | None = None,
    max_clusters: int | None = None,
    likelihood: Family = Gaussian(),  # noqa: B008 (frozen)
    method: str = "gibbs",
    moves: Sequence[str] | None = None,
    order: str = "shuffled",
    init: Any = None,
    num_chains: int | None = None,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thin: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> FitResult:
    """Sample the posterior over partitions of the rows of `X`.

    Args:
        X: (N, D) array or data frame of finite numbers, in any units. A vector is one column.
        r: The power, any real number; None learns it.
        alpha: The concentration, above 0; None learns it.
        law: The prior: "sequential" (`PoweredDirichletProcess`), "exchangeable" or "pitman-yor".
        discount: For "pitman-yor", at least 0 and below 1; None learns it.
        max_clusters: Truncates the prior. With None, slots grow as they fill.
        likelihood: A `Gaussian`, or an instance of your own `Likelihood`.
        method: "gibbs".
        moves: Some of "collapsed", "split_merge" and "parallel"; None chooses by size.
        order: The sequential law depends on row order, so rows are "shuffled" once by the seed,
            unless their "given" order is real. Results are always in the order of `X`.
        init: (N,) labels to start every chain from. With None, chains try several starts.
        num_chains: By default 4, or 2 for large data.
        num_warmup: Iterations that are discarded. By default 400, or fewer for large data.
        num_samples: Iterations that are kept, for each chain. Likewise.
        thin: Store every so many sets of labels. By default all, unless the data are large.
        seed: Fixes the shuffle and the chains.
        progress: Whether to show a bar. By default, only in a terminal or a notebook.

    Warns:
        ConvergenceWarning: The chains disagree.
        ClusterLimitWarning: Draws reach `max_clusters`.
    """
    options = _Options.of(locals())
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
    powers = np.atleast_1d(checks.real("r", r))
    if powers.ndim != 1 or not len(powers):
        raise ValueError(f"r must be a list of one or more numbers; got shape {powers.shape}")
    if labels is not None:
        labels = inputs.as_labels("labels", labels, len(X))
    return SweepResult(powers, _fit_each(X, powers, _Options.of(arguments.arguments)), labels)


def _run_length(options: _Options, num_rows: int, size: int) -> tuple[int, int, int, int]:
    """Chains, warm-up, samples and thinning, for clusters whose statistics have `size` numbers.

    Many rows or columns make an iteration dear, and the posterior sharp enough to need fewer.
    """
    shrink = min(1, _FULL_RUN_ROWS / num_rows, _FULL_RUN_SIZE / size) ** 0.5

    def chosen(name: str, default: float, minimum: int = 1) -> int:
        value = getattr(options, name)
        return int(default) if value is None else checks.count(name, value, minimum)

    chains = chosen("num_chains", 4 if num_rows <= 4 * _SMALL_ROWS else 2)
    warmup = chosen("num_warmup", max(80, 400 * shrink), 0)
    samples = chosen("num_samples", max(60, 400 * shrink))
    stored = max(_MAX_STORED_LABELS // (chains * num_rows), 16)
    thin = chosen("thin", 1 if num_rows <= _SMALL_ROWS else -(-samples // stored))
    return chains, warmup, samples, thin


def _fit_each(X: Any, powers: np.ndarray | None, options: _Options) -> list[FitResult]:
    checks.choice("method", options.method, ("gibbs",))
    checks.choice("order", options.order, ("shuffled", "given"))
    checks.family(options.likelihood)
    moves = check_moves(options.moves)
    rng = np.random.default_rng(checks.count("seed", options.seed, 0))
    rows, names = inputs.as_rows(X), inputs.column_names(X)
    x, likelihood, columns = options.likelihood.prepare(rows, names)
    num_chains, num_warmup, num_samples, thin = _run_length(
        options, len(rows), stats_size(likelihood, x)
    )
    num_fits = 1 if powers is None else len(powers)
    given: dict[str, Any] = {
        name: None if value is None else checks.scalar(name, value)
        for name, value in (("alpha", options.alpha), ("discount", options.discount))
    }
    given["r"] = None if powers is None else np.repeat(powers, num_chains)
    laws, learned = make_laws(
        options.law, given, options.max_clusters, len(rows), num_fits * num_chains
    )

    for name, reason in columns.dropped.items():
        warnings.warn(f"column {name} is dropped: it is {reason}", stacklevel=3)
    order = rng.permutation(len(rows)) if options.order == "shuffled" else np.arange(len(rows))
    shuffled = np.asarray(x)[order]
    # Every r gets the same keys, so that a sweep repeats the fits that it stands for.
    seeds = np.tile(rng.integers(2**32, size=(num_chains, 2), dtype=np.uint32), (num_fits, 1))
    keys = jax.random.wrap_key_data(jax.device_put(seeds), impl="threefry2x32")
    if options.init is None:
        first = [starts.pieces(shuffled, laws.max_clusters, rng), np.zeros(len(rows), np.int32)]
    else:
        first = [inputs.as_labels("init", options.init, len(rows))[order]]
        if first[0].max() >= (laws.max_clusters or len(rows)):
            raise ValueError(f"init has more clusters than max_clusters={laws.max_clusters}")

    hidden = None if options.progress is None else not options.progress
    with tqdm(total=num_warmup + num_samples, desc="warm-up", disable=hidden) as bar:
        chains = Chains(
            keys, laws, learned, likelihood, jax.device_put(shuffled), moves, bar.update
        )
        states = chains.warm_up(first, num_warmup, num_chains)
        bar.set_description("sampling")
        record = chains.sample(states, num_samples, thin)

    data = Dataset(x, columns, rows.shape[1], names)
    results = [
        _result(
            data,
            take(record, np.s_[i * num_chains : (i + 1) * num_chains]),
            order,
            thin,
            num_warmup,
        )
        for i in range(num_fits)
    ]
    _warn(results, powers, laws.max_clusters)
    return results


def _result(
    data: Dataset, record: Record, order: np.ndarray, thin: int, num_warmup: int
) -> FitResult:
    labels, law, likelihood, info = record
    if not np.isfinite(info.log_joint).all():
        raise FloatingPointError(
            "the log joint is not finite; check the likelihood's hyperparameters against the data"
        )
    _renumber(labels, np.argsort(order))
    posterior = {
        **{name: getattr(law, name) for name in law.parameter_names},
        "num_clusters": info.num_clusters,
        "log_joint": info.log_joint + len(order) * data.columns.log_jacobian,
        "log_likelihood": info.log_likelihood + len(order) * data.columns.log_jacobian,
        **likelihood.trace(),
    }
    draws = Draws(labels, *take((law, likelihood), np.s_[:, ::thin]))
    acceptance = {name: float(rates.mean()) for name, rates in info.acceptance.items()}
    return FitResult(data, draws, jax.device_get(posterior), order, thin, num_warmup, acceptance)


def _renumber(draws: np.ndarray, restore: np.ndarray) -> None:
    """In place, put the rows back in the caller's order and number clusters by first appearance."""
    num_rows = len(restore)
    for chain in draws:
        for block in np.array_split(chain, -(-chain.size // 2**20)):
            labels = block[:, restore]
            first = np.full((len(block), labels.max(initial=0) + 1), num_rows)
            np.minimum.at(first, (np.arange(len(block))[:, None], labels), np.arange(num_rows))
            block[:] = np.take_along_axis(first.argsort(1).argsort(1), labels, 1)


def _warn(results: list[FitResult], powers: np.ndarray | None, max_clusters: int | None) -> None:
    for i, result in enumerate(results):
        where = "" if powers is None else f" at r={powers[i]:g}"
        full = np.mean(result.posterior["num_clusters"] == max_clusters)
        if full:
            warnings.warn(
                f"{full:.1%} of draws{where} fill all max_clusters={max_clusters} slots, so the "
                "data may hold more clusters; raise max_clusters, or leave it out",
                diagnostics.ClusterLimitWarning,
                stacklevel=4,
            )
        name = max(("num_clusters", "log_joint"), key=result.rhat.__getitem__)
        if result.rhat[name] > diagnostics.MAX_RHAT:
            warnings.warn(
                f"the chains disagree{where}: R-hat of {name} is {result.rhat[name]:.2f}. "
                "The labels are their consensus; raise num_warmup and num_samples before relying "
                "on the posterior's spread",
                diagnostics.ConvergenceWarning,
                stacklevel=4,
            )
