"""How finely the data were recorded, judged from the values that repeat.

A Gaussian can put unbounded density on a repeated value, so without this every repeated row, and
every line of a rounding grid, would become a cluster of its own. Data without repeats get zero.
"""

import numpy as np
from scipy.spatial import KDTree

from pdp_jax.data.standardize import Standardized

_FEW_PLACES = 12
_MAX_PROBES = 500
_MAX_SNAPPING = 0.2**2


def error_variance(rows: np.ndarray, x: np.ndarray, columns: Standardized) -> np.ndarray:
    """The variance of the recording error in each encoded column `x` of `rows`."""
    steps, repeated = np.array([grid(column) for column in rows.T]).T
    rounding = (repeated * steps**2 / 12) @ columns.forward**2
    if not repeated.all():
        return rounding
    x = x[~np.isnan(x).all(1)]
    places, copies = np.unique(np.nan_to_num(x), axis=0, return_counts=True)
    if len(places) <= _FEW_PLACES:
        # Two or three distinct rows are no sign of a grid: they are the clusters.
        return rounding * min(1, (len(places) - 1) / 4) ** 2
    if len(places) == len(x):
        return rounding
    cell = float(np.sum(steps**2 @ columns.forward**2))
    return np.maximum(rounding, _snapping_variance(places, copies, cell))


def grid(column: np.ndarray) -> tuple[float, float]:
    """A column's usual step between distinct values, and the share of its values that repeat."""
    column = column[~np.isnan(column)]
    steps = np.diff(np.unique(column))
    step = np.quantile(steps, 0.25, method="lower") if len(steps) else 0
    return float(step), 1 - (len(steps) + 1) / max(len(column), 1)


def _snapping_variance(places: np.ndarray, copies: np.ndarray, cell: float) -> float:
    """For rows recorded at the nearest of some places, such as towns.

    If a typical row has c copies, they are spread over the volume that c places take up, in the
    sparser parts of the data. `cell` is the squared diagonal of the rounding grid.
    """
    probes = places[:: -(-len(places) // _MAX_PROBES)]
    spacing = KDTree(places).query(probes, [2])[0] ** 2
    if np.median(spacing) <= 1.01 * cell:  # The grid explains the repeats.
        return 0.0
    size = places.shape[1]
    typical = np.exp(np.average(np.log(copies), weights=copies))
    repeated = 1 - len(places) / copies.sum()
    variance = repeated * np.quantile(spacing, 0.75) * typical ** (2 / size) / size
    if copies.max() > _FEW_PLACES and (copies == 1).sum() > copies.sum() / 2:
        # Where most rows occur once, the commonest sets the volume.
        variance = max(variance, np.median(spacing) * copies.max() ** (2 / size) / size)
    return min(float(variance), _MAX_SNAPPING)
