"""The paper's measures of agreement between a partition and true labels."""

import math
from typing import Any

import numpy as np
lazy from sklearn import metrics

from pdp_jax.partitions.summary import variation_of_information
from pdp_jax.support.inputs import as_labels


def adjusted_rand_index(a: np.ndarray, b: np.ndarray) -> float:
    """The agreement of two integer partitions: 1 if they are the same, and 0 by chance."""
    return float(metrics.adjusted_rand_score(a, b))


def agreement(labels: Any, found: np.ndarray) -> dict[str, float]:
    """Score the integer partition `found` against true `labels` of any type.

    Returns:
        Adjusted mutual information "ami", adjusted Rand index "ari", variation of information
        over log N "nvi", the Fowlkes-Mallows index, and |K - true K| / true K as "k_error".
    """
    truth = as_labels("labels", labels, len(found))
    true_count = int(truth.max()) + 1
    return {
        "ami": float(metrics.adjusted_mutual_info_score(truth, found)),
        "ari": adjusted_rand_index(truth, found),
        "nvi": variation_of_information(truth, found) / math.log(max(len(found), 2)),
        "fowlkes_mallows": float(metrics.fowlkes_mallows_score(truth, found)),
        "k_error": abs(len(np.unique(found)) - true_count) / true_count,
    }


def against(labels: Any, found: np.ndarray) -> str:
    """A paragraph of scores to append to a report; none without `labels`."""
    if labels is None:
        return ""
    scores = (f"{name} {value:.3f}" for name, value in agreement(labels, found).items())
    return f"\n\nAgainst the labels: {', '.join(scores)}"
