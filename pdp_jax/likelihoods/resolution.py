"""How finely the data were recorded, judged from the values that repeat.

A Gaussian can put unbounded density on a repeated value, so without this every repeated row, and
every line of a rounding grid, would become a cluster of its own.
"""

import numpy as np
from scipy.spatial.distance import cdist

from pdp_jax.likelihoods.standardize import Standardized

_FLOAT32_FLOOR = 1e-10
_MAX_PROBES = 200
_NEIGHBOUR = 5


def blur(rows: np.ndarray, x: np.ndarray, columns: Standardized) -> np.ndarray:
    """The variance of the recording error in each encoded column `x` of `rows`."""
    rounding = np.array([_rounding_variance(column) for column in rows.T]) @ columns.forward**2
    places = x if not rounding.all() else np.unique(x, axis=0)
    # A handful of distinct rows is no sign of a grid: they are the clusters.
    evidence = min(1, (len(places) - 1) / 4) ** 2
    snapping = (
        _snapping_variance(places) * (1 - len(places) / len(x)) if len(places) < len(x) else 0
    )
    return np.maximum(evidence * rounding, snapping) + _FLOAT32_FLOOR


def _rounding_variance(column: np.ndarray) -> float:
    """That of a uniform error across the column's usual step, as far as its values repeat."""
    steps = np.diff(np.unique(column))
    if not len(steps):
        return 0.0
    repeated = 1 - (len(steps) + 1) / len(column)
    return float(repeated * np.quantile(steps, 0.25, method="lower") ** 2 / 12)


def _snapping_variance(places: np.ndarray) -> float:
    """For rows moved to the nearest of some places, such as towns: the places' usual spacing."""
    if len(places) <= 10 * _NEIGHBOUR:
        return 0.0
    probes = places[:: -(-len(places) // _MAX_PROBES)]
    squared = [
        np.partition(cdist([p], places, "sqeuclidean")[0], _NEIGHBOUR)[_NEIGHBOUR] for p in probes
    ]
    return float(np.median(squared)) / places.shape[1]
