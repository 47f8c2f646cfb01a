"""Wide tables: clusters differ along the leading principal axes, and share all that remains."""

import numpy as np
lazy from sklearn.utils.extmath import randomized_svd

from pdp_jax.data.standardize import Standardized
from pdp_jax.likelihoods.base import Columns

_MAX_AXES = 20
_ROWS_PER_AXIS = 5
_MIN_VARIANCE = 1e-10  # Of columns of unit spread; any less is rounding.


class Principal(Columns):
    """Standardised rows are z = y axes' + e, and the clusters model y.

    The remainder e is normal, with one variance in every direction that the axes leave out.

    Attributes:
        outer: From the user's rows to z.
        axes: (D, Q) orthonormal.
        variances: (Q,) of y, over all rows.
        noise: The variance of e.
        inner: From y to the likelihood's rows.
    """

    outer: Standardized
    axes: np.ndarray
    variances: np.ndarray
    noise: float
    inner: Columns

    @classmethod
    def of(cls, rows: np.ndarray, outer: Standardized) -> Principal:
        """The axes of these rows, with an `inner` that changes nothing."""
        z = outer.encode(rows)
        seen, z = ~np.isnan(z), np.nan_to_num(z)
        count = int(np.clip(len(z) // _ROWS_PER_AXIS, 1, min(_MAX_AXES, z.shape[1])))
        _, lengths, axes = randomized_svd(z, count, random_state=0)
        variances = np.maximum(lengths**2 / len(z), _MIN_VARIANCE)
        kept = (variances > _MIN_VARIANCE) | (np.arange(count) == 0)
        axes = axes[kept].T
        # The axes were fitted to these rows, so new ones leave more.
        freedom = seen.mean() * (len(z) - 1 - kept.sum()) * (z.shape[1] - kept.sum())
        noise = ((z - z @ axes @ axes.T)[seen] ** 2).sum() / max(freedom, 1)
        return cls(outer, axes, variances[kept], max(float(noise), _MIN_VARIANCE), Columns())

    def _filled(self, z: np.ndarray) -> np.ndarray:
        """Gaps take their means given the rest of the row, were all rows one Gaussian."""
        gappy = np.isnan(z).any(1)
        seen, known, size = ~np.isnan(z[gappy]), np.nan_to_num(z[gappy]), len(self.variances)
        products = np.einsum("di,dj->dij", self.axes, self.axes).reshape(len(self.axes), -1)
        precision = (seen @ products).reshape(-1, size, size) + np.diag(self.noise / self.variances)
        y = np.linalg.solve(precision, (known @ self.axes)[..., None])[..., 0]
        filled = z.copy()
        filled[gappy] = np.where(seen, known, y @ self.axes.T)
        return filled

    @property
    def scaling(self) -> Standardized:
        """An `inner` that gives the first axis unit spread, and keeps the others in proportion."""
        same = Standardized.identity([f"axis {i}" for i in range(len(self.variances))])
        spread = np.sqrt(self.variances[0])
        return same.replace(forward=same.forward / spread, backward=same.backward * spread)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return self.inner.encode(self.project(rows))

    def project(self, rows: np.ndarray) -> np.ndarray:
        """(N, Q) the y of each row, or NaN if it has too few cells to place it."""
        z = self.outer.encode(rows)
        return np.where(self._placed(z)[:, None], self._filled(z) @ self.axes, np.nan)

    def _placed(self, z: np.ndarray) -> np.ndarray:
        return (~np.isnan(z)).sum(1) >= len(self.variances)

    @property
    def _log_typical(self) -> float:
        """The mean log density of a remainder, in the user's units."""
        size = len(self.axes) - len(self.variances)
        return self.outer.log_jacobian - size * (1 + np.log(2 * np.pi * self.noise)) / 2

    @property
    def log_jacobian(self) -> float:
        return self.inner.log_jacobian + self._log_typical

    def log_jacobians(self, x: np.ndarray) -> np.ndarray:
        return self.inner.log_jacobians(x) + self._log_typical

    def log_remainders(self, rows: np.ndarray) -> np.ndarray:
        z = self.outer.encode(rows)
        filled, seen = self._filled(z), ~np.isnan(z)
        remainders = (filled - filled @ self.axes @ self.axes.T) * seen
        size = seen.sum(1) - len(self.variances)
        cost = (remainders**2).sum(1) / self.noise + size * np.log(2 * np.pi * self.noise)
        unplaced_cost = np.nansum(z**2 + np.log(2 * np.pi), 1)  # as independent standard normals
        cost = np.where(self._placed(z), cost, unplaced_cost)
        return self.outer.log_jacobians(z) - cost / 2 - self._log_typical

    def restore(self, x: np.ndarray) -> np.ndarray:
        return self.outer.restore(self.inner.restore(x) @ self.axes.T)

    def simulate(self, x: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        e = rng.normal(0, np.sqrt(self.noise), (len(x), len(self.axes)))
        drawn = e + (self.inner.restore(x) - e @ self.axes) @ self.axes.T
        # A filled cell errs as much as it would in a drawn row that had the same gaps.
        z = self.outer.encode(rows)
        errors = drawn - self._filled(np.where(np.isnan(z), np.nan, drawn))
        placed = self._placed(z)[:, None]
        return self.outer.restore(np.where(placed, self._filled(z) + errors, drawn))

    @property
    def dropped(self) -> dict[str, str]:
        return self.outer.dropped

    def decode(self, description: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        own = self.inner.decode(description)
        beyond_noise = own["covariance"] - self.noise * np.eye(len(self.variances))
        covariance = self.axes @ beyond_noise @ self.axes.T + self.noise * np.eye(len(self.axes))
        return self.outer.decode({"mean": own["mean"] @ self.axes.T, "covariance": covariance})
