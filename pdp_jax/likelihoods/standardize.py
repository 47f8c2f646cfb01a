"""Bring real-valued columns to a common scale, in float64, so that float32 is enough afterwards."""

from collections.abc import Sequence

import numpy as np

from pdp_jax.branching import is_traced
from pdp_jax.inputs import CellError
from pdp_jax.likelihoods.base import Columns

_MAX_SPREADS = 1e12  # Squares of larger values would overflow float32.
_DEPENDENT = 1e-6  # What a column has of its own, as a share of its spread, if only rounding,
_NEARLY_DEPENDENT = 1e-2  # and if too little for a float32 Cholesky factor.


class Standardized(Columns):
    """The map x = (row - center) @ forward, and row = center + x @ backward.

    Attributes:
        names: The user's columns.
        kept: For each encoded column, the user's column that it stands for.
        reasons: For each of the user's columns, why it was dropped, or "".
    """

    center: np.ndarray
    forward: np.ndarray
    backward: np.ndarray
    kept: np.ndarray
    names: Sequence[str]
    reasons: Sequence[str]

    @classmethod
    def identity(cls, names: Sequence[str]) -> "Standardized":
        """The map that changes nothing."""
        size = len(names)
        return cls(np.zeros(size), np.eye(size), np.eye(size), np.arange(size), names, [""] * size)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        x = (rows - self.center) @ self.forward
        if not is_traced(x) and not max(x.max(), -x.min()) <= _MAX_SPREADS:
            row, column = np.argwhere(~(np.abs(x) <= _MAX_SPREADS))[0]
            column = self.kept[column]
            raise CellError(
                rows[row, column],
                row,
                self.names[column],
                f", more than {_MAX_SPREADS:g} times the column's spread from its centre; "
                "if it marks a missing value, remove the row",
            )
        return x

    @property
    def log_jacobian(self) -> float:
        return float(np.linalg.slogdet(self.forward[self.kept])[1])

    @property
    def dropped(self) -> dict[str, str]:
        return {name: why for name, why in zip(self.names, self.reasons, strict=True) if why}

    def decode(self, description: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            "mean": self.center + description["mean"] @ self.backward,
            "covariance": self.backward.T @ description["covariance"] @ self.backward,
        }


def standardize(
    rows: np.ndarray, names: Sequence[str], *, drop: bool, decorrelate: bool
) -> Standardized:
    """Centre and scale each column, ignoring its most extreme values.

    Args:
        rows: (N, D) finite values.
        names: The columns' names.
        drop: Leave out constant columns, and those that earlier columns determine.
        decorrelate: Replace a column that earlier ones nearly determine by what it adds to them.
    """
    num_rows, num_columns = rows.shape
    tail = max(num_rows // 100, num_rows >= 10)
    low, high = np.partition(rows, [tail, num_rows - 1 - tail], axis=0)[[tail, -1 - tail]]
    clipped = np.clip(rows, low, high)
    center = np.where(low < high, clipped.mean(0), low)
    spread = np.where(low < high, clipped.std(0), (rows - center).std(0))
    constant = np.ptp(rows, axis=0) <= 4 * np.spacing(np.abs(center))
    spread[constant] = 1
    reasons = ["constant" if drop and flag and not constant.all() else "" for flag in constant]
    kept = np.flatnonzero([not reason for reason in reasons])
    forward, backward = np.diag(1 / spread)[:, kept], np.diag(spread)[kept]

    # With few distinct rows, columns determine each other by chance.
    if drop and not constant.all() and len(np.unique(rows[:10_000], axis=0)) > 2 * num_columns + 2:
        center_all = rows.mean(0)
        factor = np.linalg.qr((rows - center_all) @ forward, mode="r") / np.sqrt(num_rows)
        column = 1
        while column < len(kept):
            own = abs(factor[column, column])
            if own >= (_NEARLY_DEPENDENT if decorrelate else _DEPENDENT):
                column += 1
                continue
            weights = np.linalg.solve(factor[:column, :column], factor[:column, column])
            backward[:column] += np.outer(weights, backward[column])
            offset = (center_all - center) @ (forward[:, column] - forward[:, :column] @ weights)
            center = center + offset * backward[column]
            if own < _DEPENDENT:
                reasons[kept[column]] = "a linear combination of earlier columns"
                kept, backward = np.delete(kept, column), np.delete(backward, column, 0)
                forward = np.delete(forward, column, 1)
                factor = np.linalg.qr(np.delete(factor, column, 1), mode="r")
            else:
                forward[:, column] = (forward[:, column] - forward[:, :column] @ weights) / own
                backward[column] *= own
                factor[:column, column] = 0
                factor[column, column] /= own
                column += 1
    return Standardized(center, forward, backward, kept, names, reasons)
