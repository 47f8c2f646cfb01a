"""Gaussian clusters, as the user states them: in the data's own units, with gaps to be learned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pdp_jax import checks
from pdp_jax.likelihoods import resolution, wishart
from pdp_jax.likelihoods.base import Prepared
from pdp_jax.likelihoods.standardize import standardize

MAX_FULL_COLUMNS = 500


@dataclass(frozen=True)
class Gaussian:
    """Gaussian clusters: Sigma ~ InverseWishart(nu, scale) and mu ~ Normal(mean, Sigma / kappa).

    A given value is fixed, in the data's own units. Of those left as None, `mean` is the data's
    centre and the others are learned; a learned scale is diagonal.

    Args:
        covariance: "full", or "diagonal" for independent columns, each with its own
            one-dimensional InverseWishart(nu, scale[d, d]).
        mean: A number, or one for each column.
        kappa: Above 0. The squared ratio of a cluster's width to the spread of the clusters.
        nu: Degrees of freedom: above D - 1 for a full covariance, above 0 for a diagonal one.
        scale: A positive definite (D, D) matrix, its diagonal, or one number for every column.
    """

    covariance: str = "full"
    mean: ArrayLike | None = None
    kappa: float | None = None
    nu: float | None = None
    scale: ArrayLike | None = None

    def __post_init__(self) -> None:
        checks.choice("covariance", self.covariance, ("full", "diagonal"))
        for name in ("kappa", "nu"):
            if getattr(self, name) is not None:
                checks.scalar(name, getattr(self, name), "finite and positive")

    def prepare(self, rows: np.ndarray, names: Sequence[str] | None = None) -> Prepared:
        """Standardise (N, D) rows, and state the likelihood in the standardised units."""
        rows = np.asarray(rows, np.float64)
        full, free_scale = self.covariance == "full", self.scale is None
        if full and rows.shape[1] > MAX_FULL_COLUMNS:
            raise ValueError(
                f"a full covariance takes at most {MAX_FULL_COLUMNS} columns, and X has "
                f"{rows.shape[1]}; use covariance='diagonal', or reduce the dimension first"
            )
        names = names or [str(column) for column in range(rows.shape[1])]
        columns = standardize(rows, names, drop=free_scale, decorrelate=free_scale and full)
        x = columns.encode(rows)
        size = x.shape[1]
        width = size if full else 1
        if self.nu is not None and self.nu <= width - 1:
            raise ValueError(f"nu must be above {width - 1} for {size} columns; got {self.nu}")

        nu = self.nu or width + 1 + math.exp(wishart.NU_PRIOR[0])
        mean = np.zeros(size) if self.mean is None else columns.encode(self._mean(rows.shape[1]))
        if free_scale:
            variances, blur = np.full(size, nu), resolution.blur(rows, x, columns)
            scale = np.diag(variances) if full else variances
        else:
            scale = columns.forward.T @ self._scale(size) @ columns.forward
            scale, blur = scale if full else np.diag(scale), np.zeros(size)
        values = {
            "mean": mean.reshape(-1, width),
            "kappa": self.kappa or wishart.KAPPA_PRIOR[0] / wishart.KAPPA_PRIOR[1],
            "nu": nu,
            "scale": scale.reshape(-1, width, width),
            "blur": blur.reshape(-1, width),
        }
        dtype = jnp.result_type(float)
        likelihood = wishart.NormalInverseWishart(
            **{name: jax.device_put(np.asarray(value, dtype)) for name, value in values.items()},
            learned=tuple(name for name in ("scale", "kappa", "nu") if getattr(self, name) is None),
        )
        return Prepared(jax.device_put(x.astype(dtype)), likelihood, columns)

    def _mean(self, size: int) -> np.ndarray:
        mean = checks.real("mean", self.mean)
        if mean.shape not in ((), (size,)):
            raise ValueError(f"mean must be a number or have shape ({size},); got {mean.shape}")
        return np.broadcast_to(mean, (1, size))

    def _scale(self, size: int) -> np.ndarray:
        scale = checks.real("scale", self.scale)
        if scale.shape not in ((), (size,), (size, size)):
            raise ValueError(
                f"scale must be a number or have shape ({size},) or ({size}, {size}); "
                f"got {scale.shape}"
            )
        matrix = scale if scale.ndim == 2 else scale * np.eye(size)
        spread = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
        unit = matrix / np.outer(spread, spread)
        if not np.allclose(unit, unit.T, atol=1e-6) or np.linalg.eigvalsh(unit)[0] <= 0:
            raise ValueError("scale must be symmetric and positive definite")
        if self.covariance == "diagonal" and np.count_nonzero(matrix) > size:
            raise ValueError("scale must be diagonal when covariance='diagonal'")
        return matrix
