"""Gaussian clusters, as the user states them: in the data's own units, with gaps to be learned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from pdp_jax.data.principal import Principal
from pdp_jax.data.resolution import error_variance
from pdp_jax.data.standardize import Standardized, Weighted, standardize
from pdp_jax.likelihoods import hierarchical
from pdp_jax.likelihoods.base import Prepared
from pdp_jax.likelihoods.gaps import allowing
from pdp_jax.likelihoods.heavy import HeavyWishart
from pdp_jax.numerics.branching import is_traced
from pdp_jax.support import checks, memory

MAX_FULL_COLUMNS = 500
_MAX_AUTO_FULL_COLUMNS = 50
MAX_FLOAT32_NU = 1e5
_BYTES_PER_PAIR = 200  # Of columns: the encoding, and the covariances of a result's slots.
_MAX_DF, _FIRST_DF = 1000, 4.0
_MIN_BLUR = 1e-10  # Near what float32 resolves in a column of unit spread.


def _on_device(value: ArrayLike, dtype: np.dtype) -> jax.Array:
    return jnp.array(value, dtype) if is_traced(value) else jax.device_put(np.asarray(value, dtype))


@dataclass(frozen=True)
class Gaussian:
    """Gaussian clusters: Sigma ~ InverseWishart(nu, scale) and mu ~ Normal(mean, Sigma / kappa).

    A given value is fixed, in the data's own units. Of those left as None, `mean` is the data's
    centre and the others are learned; a learned scale is diagonal. Inside a NumPyro model, a
    given value may be a sampled one.

    Args:
        covariance: "full"; or "diagonal" for independent columns, each with its own
            one-dimensional InverseWishart(nu, scale[d, d]). Or "reduced": full along 20 principal
            axes, with a remainder that all clusters share; it takes no `mean`, `scale` or
            `resolution`. "auto" is "full" up to 50 columns, and above that "reduced" if it can be.
        mean: A number, or one for each column.
        kappa: Above 0. The squared ratio of a cluster's width to the spread of the clusters.
        nu: Degrees of freedom: above D - 1 for a full covariance, above 0 for a diagonal one.
        scale: A positive definite (D, D) matrix, its diagonal, or one number for every column.
        resolution: The standard deviation of the error in a recorded value: a number, or one for
            each column. No cluster is narrower. By default it is judged from repeated values if
            the scale is learned, and is zero if the scale is given.

    Example:
        >>> from pdp_jax import Gaussian, datasets
        >>> Gaussian("diagonal").prepare(datasets.diamond(300)[0]).x.shape
        (300, 2)
    """

    takes_gaps: ClassVar[bool] = True

    covariance: Literal["full", "diagonal", "reduced", "auto"] = "full"
    mean: ArrayLike | None = None
    kappa: float | None = None
    nu: float | None = None
    scale: ArrayLike | None = None
    resolution: ArrayLike | None = None

    def __post_init__(self) -> None:
        checks.choice("covariance", self.covariance, ("full", "diagonal", "reduced", "auto"))
        if self.covariance == "reduced" and self._describes_columns:
            raise ValueError("covariance='reduced' takes no mean, scale or resolution")
        for name in ("kappa", "nu"):
            if (value := getattr(self, name)) is not None and not is_traced(value):
                checks.scalar(name, value, "finite and positive")
        if self.resolution is not None:
            checks.real("resolution", self.resolution, "finite and not negative")

    @property
    def num_columns(self) -> int | None:
        """The number of columns, if the shape of `mean` or `scale` tells it."""
        given = (jnp.asarray(value) for value in (self.mean, self.scale) if value is not None)
        return next((len(value) for value in given if value.ndim), None)

    @property
    def _describes_columns(self) -> bool:
        return any(value is not None for value in (self.mean, self.scale, self.resolution))

    @property
    def _is_open(self) -> bool:
        """Whether it says nothing about which columns there are."""
        return self.covariance == "auto" and not self._describes_columns

    def _suited(self, num_columns: int) -> Self:
        """With "auto" settled. A full covariance costs the cube of the number of columns."""
        if self.covariance != "auto":
            return self
        if num_columns <= _MAX_AUTO_FULL_COLUMNS:
            return replace(self, covariance="full")
        return replace(self, covariance="diagonal" if self._describes_columns else "reduced")

    def prepare(self, rows: np.ndarray, names: Sequence[str] | None = None) -> Prepared:
        """Return the (N, D) rows standardised, the likelihood in those units, and the encoding."""
        rows = rows if is_traced(rows) else np.asarray(rows, np.float64)
        names = names or [str(column) for column in range(rows.shape[1])]
        family = self._suited(rows.shape[1])
        columns = family._columns(rows, names)
        if family.covariance != "reduced":
            return family._encoded(rows, columns)
        principal = Principal.of(rows, columns)
        y, full = principal.project(rows), replace(self, covariance="full")
        x, likelihood, inner = full._encoded(y, principal.scaling)
        return Prepared(x, likelihood, principal.replace(inner=inner))

    def _encoded(self, rows: np.ndarray, columns: Standardized) -> Prepared:
        full = self.covariance == "full"
        x = rows if is_traced(rows) else columns.encode(rows)
        size = x.shape[1]
        width = size if full else 1
        dtype = jnp.result_type(float)
        nu = width + 1 + math.exp(hierarchical.NU_PRIOR[0]) if self.nu is None else self.nu
        if not is_traced(nu) and nu <= width - 1:
            raise ValueError(f"nu must be above {width - 1} for {size} columns; got {nu}")
        if not is_traced(nu) and nu > MAX_FLOAT32_NU and dtype == np.float32:
            raise ValueError(
                f"nu must be at most {MAX_FLOAT32_NU:g} in float32; got {nu:g}. "
                "Lower nu and scale together, or enable jax_enable_x64"
            )

        mean = np.zeros(size)
        if self.mean is not None:
            mean = columns.encode(self._per_column("mean", rows.shape[1]))
        scale = nu * (np.eye(size) if full else np.ones(size))
        if self.scale is not None:
            scale = columns.forward.T @ self._scale(size) @ columns.forward
            scale = scale if full else scale.diagonal()
        shape, rate = hierarchical.KAPPA_PRIOR
        likelihood = hierarchical.HierarchicalWishart(
            _on_device(mean.reshape(-1, width), dtype),
            _on_device(shape / rate if self.kappa is None else self.kappa, dtype),
            _on_device(nu, dtype),
            _on_device(scale.reshape(-1, width, width), dtype),
            _on_device(self._blur(rows, x, columns).reshape(-1, width), dtype),
            learned=tuple(name for name in ("scale", "kappa", "nu") if getattr(self, name) is None),
        )
        ready = likelihood if is_traced(x) else allowing(likelihood, x)
        return Prepared(_on_device(x, dtype), ready, columns)

    def _columns(self, rows: np.ndarray, names: Sequence[str]) -> Standardized:
        full, free_scale = self.covariance == "full", self.scale is None
        if full and rows.shape[1] > MAX_FULL_COLUMNS:
            raise ValueError(
                f"a full covariance takes at most {MAX_FULL_COLUMNS} columns, and X has "
                f"{rows.shape[1]}; use covariance='diagonal', or reduce the dimension first"
            )
        memory.require(
            _BYTES_PER_PAIR * rows.shape[1] ** 2,
            f"A fit of {rows.shape[1]:,} real columns",
            "reduce the dimension first",
        )
        if not is_traced(rows):
            return standardize(rows, names, drop=free_scale, decorrelate=free_scale and full)
        if free_scale or self.mean is None:
            raise ValueError(
                "give Gaussian its mean and scale: they cannot be set from rows that are being "
                "simulated, or are computed or passed inside jit or vmap"
            )
        return Standardized.identity(names)

    def _blur(self, rows: np.ndarray, x: np.ndarray, columns: Standardized) -> np.ndarray:
        if self.resolution is not None:
            variance = self._per_column("resolution", rows.shape[1]) ** 2 @ columns.forward**2
        elif self.scale is None:
            variance = error_variance(rows, x, columns)
        else:
            variance = np.zeros(x.shape[1])
        return variance + _MIN_BLUR * (self.scale is None)

    def _numbers(self, name: str) -> Any:
        value = getattr(self, name)
        return jnp.asarray(value) if is_traced(value) else checks.real(name, value)

    def _per_column(self, name: str, size: int) -> np.ndarray:
        value = self._numbers(name)
        if value.shape not in ((), (size,)):
            raise ValueError(f"{name} must be a number or have shape ({size},); got {value.shape}")
        return value * np.ones((1, size))

    def _scale(self, size: int) -> np.ndarray:
        scale = self._numbers("scale")
        if scale.shape not in ((), (size,), (size, size)):
            raise ValueError(
                f"scale must be a number or have shape ({size},) or ({size}, {size}); "
                f"got {scale.shape}"
            )
        matrix = scale if scale.ndim == 2 else scale * np.eye(size)
        if is_traced(matrix):
            return matrix
        spread = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
        unit = matrix / np.outer(spread, spread)
        if not np.allclose(unit, unit.T, atol=1e-6) or np.linalg.eigvalsh(unit)[0] <= 0:
            raise ValueError("scale must be symmetric and positive definite")
        if self.covariance == "diagonal" and np.count_nonzero(matrix) > size:
            raise ValueError("scale must be diagonal when covariance='diagonal'")
        return matrix


@dataclass(frozen=True)
class StudentT(Gaussian):
    """Heavy-tailed clusters: a row is Normal(mu, Sigma / w), with w ~ Gamma(df / 2, rate df / 2).

    An outlier or a long tail then needs no cluster of its own. The other arguments are those of
    `Gaussian`.

    Args:
        df: Degrees of freedom, above 2. The lower, the heavier the tails. None learns them.

    Example:
        >>> from pdp_jax import StudentT, datasets
        >>> StudentT(df=5.0).prepare(datasets.diamond(300)[0]).x.shape  # two columns, and w
        (300, 3)
    """

    df: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.df is not None and not 2 < checks.scalar("df", self.df) <= _MAX_DF:
            raise ValueError(f"df must be above 2 and at most {_MAX_DF}; got {self.df}")

    def _encoded(self, rows: np.ndarray, columns: Standardized) -> Prepared:
        """With one more column, for the unknown w."""
        x, likelihood, _ = super()._encoded(rows, columns)
        heavy = HeavyWishart(**vars(likelihood), df=_on_device(self.df or _FIRST_DF, x.dtype))
        if self.df is None:
            heavy = heavy.replace(learned=(*heavy.learned, "df"))
        return Prepared(jnp.asarray(Weighted.blank(x)), heavy, Weighted(**vars(columns)))
