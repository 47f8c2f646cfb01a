"""Whether the chains agree, judged on quantities that ignore how clusters are numbered."""

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

MAX_RHAT = 1.2


class ConvergenceWarning(UserWarning):
    """The chains disagree, or a variational fit has not come to rest."""


class ClusterLimitWarning(UserWarning):
    """Some draws hold `max_clusters` clusters, so the limit shapes the result."""


class MismatchWarning(UserWarning):
    """Two fits that are compared are not of the same model, or not of the same rows."""


class SlowModelWarning(UserWarning):
    """A model ties its points together or treats slots unequally, so it needs slower moves."""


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
