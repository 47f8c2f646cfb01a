"""Whether the chains agree, judged on quantities that ignore how clusters are numbered."""

import numpy as np
from jax import Array
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from pdp_jax.data.posterior import Posterior
from pdp_jax.gibbs import GibbsInfo
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.summary import variation_of_information
from pdp_jax.support.notices import ClusterLimitWarning, ConvergenceWarning, warn

MAX_RHAT = 1.2
JUDGED = ("num_clusters", "log_joint")
_GOOD_RHAT, _GOOD_ESS = 1.1, 100
_SHARP_NATS = 0.25
_STEADY = 0.03  # A standard deviation of the number of clusters, as a share of its mean.


def rhat(trace: np.ndarray) -> float:
    """Split R-hat of a (chains, samples) trace: 1 if it is constant, NaN if it is too short."""
    if trace.shape[1] < 4:
        return float("nan")
    if np.ptp(trace) == 0:
        return 1.0
    with np.errstate(divide="ignore"):
        return float(split_gelman_rubin(trace.astype(np.float64)))


def ess(trace: np.ndarray) -> float:
    """Effective sample size of a (chains, samples) trace, at most the number of draws."""
    if trace.shape[1] < 4:
        return float("nan")
    if np.ptp(trace) == 0:
        return float(trace.size)
    estimate = float(effective_sample_size(trace.astype(np.float64)))
    return estimate if 0 < estimate < trace.size else float(trace.size)


def worst_rhat(info: GibbsInfo) -> tuple[float, str]:
    """The higher R-hat of the judged traces of chains with one target, and that trace's name."""
    return max((rhat(np.asarray(getattr(info, name))), name) for name in JUDGED)


def _each_fit(info: GibbsInfo, group: int) -> list[GibbsInfo]:
    """The traces of every `group` consecutive chains, which have one target."""
    return [take(info, np.s_[i : i + group]) for i in range(0, len(info.log_joint), group)]


def highest_rhat(info: GibbsInfo, group: int) -> float:
    """`worst_rhat`, over every `group` consecutive chains."""
    return max(worst_rhat(own)[0] for own in _each_fit(info, group))


def converged(info: GibbsInfo, group: int) -> bool:
    """Whether every `group` consecutive chains agree, and have enough effective samples."""
    return all(map(_is_good, _each_fit(info, group)))


def _is_good(info: GibbsInfo) -> bool:
    """A short run can do with fewer effective samples, if its draws are nearly independent.

    So can a number of clusters that hardly varies, since its mean is then known as closely.
    """
    counts, log_joint = np.asarray(info.num_clusters), np.asarray(info.log_joint)
    variation = min(1, counts.std() / (_STEADY * counts.mean()))
    return bool(
        worst_rhat(info)[0] <= _GOOD_RHAT
        and ess(counts) >= _GOOD_ESS * variation**2
        and ess(log_joint) >= min(_GOOD_ESS / 2, log_joint.size / 3)
    )


def is_sharp(draws: np.ndarray) -> bool:
    """Whether each chain's first and last of (chains, samples, N) draws are nearly one partition.

    Where rows pass freely between clusters, a brief run can look settled in one of several modes.
    """
    distances = [variation_of_information(chain[0], chain[-1]) for chain in draws]
    return bool(np.mean(distances) < _SHARP_NATS)


def check_limit(num_clusters: np.ndarray, max_clusters: int | None, where: str) -> None:
    """Warn if draws with these numbers of clusters reach `max_clusters`."""
    if full := np.mean(num_clusters == max_clusters):
        warn(
            f"{full:.1%} of draws{where} fill all max_clusters={max_clusters} slots, so the data "
            "may hold more clusters; raise max_clusters, or leave it out",
            ClusterLimitWarning,
        )


def check(found: Posterior, exhausted_steps: int | None = None) -> None:
    """Warn if a fit reaches its limit, its chains disagree, or it took its `exhausted_steps`."""
    where = "" if found.model["r"] is None else f" at r={found.model['r']:g}"
    check_limit(found.num_clusters, found.law.max_clusters, where)
    if exhausted_steps is not None:
        warn(
            f"the ELBO{where} could still rise after max_steps={exhausted_steps}; raise max_steps",
            ConvergenceWarning,
        )
    if found.chains is None:
        return
    worst, name = worst_rhat(found.chains.info)
    if worst > MAX_RHAT:
        warn(
            f"the chains disagree{where}: R-hat of {name} is {worst:.2f}. The labels are their "
            "consensus; resume the fit, or give a larger num_warmup and num_samples, before "
            "relying on the posterior's spread",
            ConvergenceWarning,
        )


def require_finite(name: str, values: Array) -> None:
    """Refuse a run whose objective broke down."""
    if not np.isfinite(np.asarray(values)).all():
        raise FloatingPointError(
            f"{name} is not finite; check the likelihood's hyperparameters against the data"
        )


def table(traces: dict[str, np.ndarray]) -> list[str]:
    """A line on each trace, under a heading."""
    lines = [f"{'':16}{'mean':>12}{'5%':>12}{'95%':>12}{'R-hat':>8}{'ESS':>8}"]
    for name, trace in traces.items():
        values = (trace.mean(dtype=np.float64), *np.quantile(trace, [0.05, 0.95]))
        cells = "".join(f"{v:12.1f}" if abs(v) >= 100 else f"{v:12.3g}" for v in values)
        mixing = f"{rhat(trace):8.2f}{ess(trace):8.0f}" if np.ptp(trace) else ""
        lines.append(f"{name:16}{cells}{mixing}")
    return lines
