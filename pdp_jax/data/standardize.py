"""Bring real-valued columns to a common scale, in float64, so that float32 is enough afterwards."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from pdp_jax.likelihoods.base import Columns
from pdp_jax.numerics.branching import is_traced
from pdp_jax.support.inputs import CellError

_MAX_SPREADS = 1e12  # Squares of larger values would overflow float32.
_DEPENDENT = 1e-6  # What a column has of its own, as a share of its spread, if only rounding,
_NEARLY_DEPENDENT = 1e-2  # and if too little for a float32 Cholesky factor.
_TRACE_SHARE, _CLEAR_SHARE = 3e-3, 0.1  # of a dependent column, that come from one source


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
    def identity(cls, names: Sequence[str]) -> Standardized:
        """The map that changes nothing."""
        size = len(names)
        return cls(np.zeros(size), np.eye(size), np.eye(size), np.arange(size), names, [""] * size)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        if is_traced(rows):
            return (rows - self.center) @ self.forward
        if np.isnan(rows).any():
            gaps = np.isnan(rows := self._deduced(rows))
            x = self.encode(np.where(gaps, self.center, rows))
            return np.where(gaps.astype(float) @ (self.forward != 0) > 0, np.nan, x)
        x = (rows - self.center) @ self.forward
        if not max(x.max(), -x.min()) <= _MAX_SPREADS:
            row, column = np.argwhere(~(np.abs(x) <= _MAX_SPREADS))[0]
            column = self.kept[column]
            advice = (
                f", more than {_MAX_SPREADS:g} times the column's spread from its centre; "
                "if it marks a missing value, make it NaN"
            )
            raise CellError(rows[row, column], row, self.names[column], advice)
        return x

    def _deduced(self, rows: np.ndarray) -> np.ndarray:
        """Where a dependent column gives away the one gap among its sources, it fills that gap."""
        rows, plain = rows.copy(), (self.forward != 0).sum(0) == 1
        for column in np.setdiff1d(np.arange(rows.shape[1]), self.kept[plain]):
            weights = self.backward[:, column] * plain
            shares = np.abs(weights) / (np.linalg.norm(weights) + 1e-300)
            gaps = np.isnan(rows[:, self.kept]) & (shares > _TRACE_SHARE)
            source = gaps.argmax(1)
            told = (gaps.sum(1) == 1) & (shares[source] > _CLEAR_SHARE) & ~np.isnan(rows[:, column])
            centred, source = np.nan_to_num(rows[told] - self.center), source[told]
            rest, target = centred[:, column] - centred @ self.forward @ weights, self.kept[source]
            offset = rest / weights[source] * self.backward[source, target]
            rows[told, target] = self.center[target] + offset
            rows[told, column] = np.nan
        return rows

    @property
    def log_jacobian(self) -> float:
        return float(np.linalg.slogdet(self.forward[self.kept])[1])

    def log_jacobians(self, x: np.ndarray) -> np.ndarray:
        return ~np.isnan(x[:, : len(self.kept)]) @ np.log(np.diag(self.forward[self.kept]))

    @property
    def _origin(self) -> np.ndarray:
        return np.where(np.equal(self.reasons, "empty"), np.nan, self.center)

    def restore(self, x: np.ndarray) -> np.ndarray:
        gaps = np.isnan(x := x[:, : len(self.kept)])
        rows = self._origin + np.where(gaps, 0, x) @ self.backward
        return np.where(gaps.astype(float) @ (self.backward != 0) > 0, np.nan, rows)

    @property
    def dropped(self) -> dict[str, str]:
        return {name: why for name, why in zip(self.names, self.reasons, strict=True) if why}

    def decode(self, description: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            "mean": self._origin + description["mean"] @ self.backward,
            "covariance": self.backward.T @ description["covariance"] @ self.backward,
        }


class Weighted(Standardized):
    """Standardised columns, and an empty one for the weights."""

    @staticmethod
    def blank(x: np.ndarray | Array) -> np.ndarray:
        """`x` with that column added."""
        return np.pad(x, ((0, 0), (0, 1)), constant_values=np.nan)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return self.blank(Standardized(**vars(self)).encode(rows))


def standardize(
    rows: np.ndarray, names: Sequence[str], *, drop: bool, decorrelate: bool
) -> Standardized:
    """Centre and scale each column, ignoring its most extreme values.

    Args:
        rows: (N, D) values, with NaN for those that are missing.
        names: The columns' names.
        drop: Leave out constant columns, and those that earlier columns determine.
        decorrelate: Replace a column that earlier ones nearly determine by what it adds to them.
    """
    num_rows, num_columns = rows.shape
    gaps, whole = np.isnan(rows), rows
    empty = gaps.all(0)
    if empty.all() or (empty.any() and not drop):
        raise ValueError(f"column {names[int(empty.argmax())]} of X has no values; leave it out")
    if gaps.any():  # Each column's own values, repeated, have its centre and spread.
        whole = np.where(empty, 0, rows)[~gaps[:, ~empty].any(1)]
        rows = np.column_stack([np.resize(a[~np.isnan(a)], num_rows) for a in rows.T])
    tail = max(num_rows // 100, num_rows >= 10)
    low, high = np.partition(rows, [tail, num_rows - 1 - tail], axis=0)[[tail, -1 - tail]]
    clipped = np.clip(rows, low, high)
    center = np.where(low < high, clipped.mean(0), low)
    spread = np.where(low < high, clipped.std(0), (rows - center).std(0))
    constant = np.ptp(rows, axis=0) <= 4 * np.spacing(np.abs(center))
    spread[constant] = 1
    reasons = ["constant" if drop and flag and not constant.all() else "" for flag in constant]
    reasons = ["empty" if flag else reason for flag, reason in zip(empty, reasons, strict=True)]
    kept = np.flatnonzero([not reason for reason in reasons])
    forward, backward = np.diag(1 / spread)[:, kept], np.diag(spread)[kept]

    # With few distinct rows, columns determine each other by chance.
    varied = len(whole) > 0 and (np.ptp(whole, axis=0) > 0)[kept].all()
    search = drop and varied and not constant.all()
    if search and len(np.unique(whole[:10_000], axis=0)) > 2 * num_columns + 2:
        center_all = whole.mean(0)
        factor = np.linalg.qr((whole - center_all) @ forward, mode="r") / np.sqrt(len(whole))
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
