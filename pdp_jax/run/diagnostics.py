"""Whether the chains agree, judged on quantities that ignore how clusters are numbered."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from pdp_jax.support.notices import ClusterLimitWarning, ConvergenceWarning, warn

MAX_RHAT = 1.2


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


def check_limit(num_clusters: np.ndarray, max_clusters: int | None, where: str) -> None:
    """Warn if draws with these numbers of clusters reach `max_clusters`."""
    if full := np.mean(num_clusters == max_clusters):
        warn(
            f"{full:.1%} of draws{where} fill all max_clusters={max_clusters} slots, so the data "
            "may hold more clusters; raise max_clusters, or leave it out",
            ClusterLimitWarning,
        )


def check_agreement(traces: dict[str, np.ndarray], where: str) -> None:
    """Warn if the chains disagree on the number of clusters or on the log joint."""
    worst, name = max((rhat(traces[name]), name) for name in ("num_clusters", "log_joint"))
    if worst > MAX_RHAT:
        warn(
            f"the chains disagree{where}: R-hat of {name} is {worst:.2f}. The labels are their "
            "consensus; raise num_warmup and num_samples before relying on the posterior's spread",
            ConvergenceWarning,
        )
