"""Numerical kernels that stay accurate in float32."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

# Up to these sizes, formulas written out entry by entry fuse into one vectorised loop, which on a
# CPU is several times faster than a LAPACK call or a matrix product.
_UNROLLED_FACTOR = 3
_UNROLLED_PRODUCT = 12


def log_rising(a: Array, n: ArrayLike) -> Array:
    """lgamma(a + n) - lgamma(a) for a > 0, by Stirling's series so that nothing large cancels."""
    shift = 4 if a.dtype == jnp.float32 else 24

    def correction(x: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x

    low, high = a + shift, a + shift + n
    shifted = (low - 0.5) * jnp.log1p(n / low) + n * (jnp.log(high) - 1)
    return (
        shifted
        + (correction(high) - correction(low))
        - sum(jnp.log1p(n / (a + i)) for i in range(shift))
    )


def whitener(matrix: Array) -> tuple[Array, Array]:
    """Lower-triangular W with W' W = inverse(matrix), and log det W, over leading axes.

    Both are always finite. A matrix whose smallest directions are lost to rounding, such as the
    scatter of a cluster that holds one extreme outlier, is treated as its diagonal.
    """
    size = matrix.shape[-1]
    eye = jnp.eye(size, dtype=matrix.dtype)
    variances = _diagonal(matrix)
    if size <= _UNROLLED_FACTOR:
        rows: list[Array] = []
        for i in range(size):
            loadings = [sum(row[..., j] * matrix[..., i, j] for j in range(i)) for row in rows]
            residual = eye[i] - sum(
                jnp.expand_dims(a, -1) * row for a, row in zip(loadings, rows, strict=True)
            )
            pivot = matrix[..., i, i] - sum(a**2 for a in loadings)
            rows.append(residual * lax.rsqrt(pivot)[..., None])
        root = jnp.stack(rows, -2)
    else:
        lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
        root = lax.linalg.triangular_solve(
            lower, jnp.broadcast_to(eye, matrix.shape), left_side=True, lower=True
        )
    resolved = (_diagonal(root) ** 2 * variances < 0.25 / jnp.finfo(matrix.dtype).eps).all(-1)
    root = jnp.where(resolved[..., None, None], root, eye * lax.rsqrt(variances)[..., None])
    return root, jnp.log(_diagonal(root)).sum(-1)


def _diagonal(matrix: Array) -> Array:
    size = matrix.shape[-1]
    return matrix.reshape(*matrix.shape[:-2], size * size)[..., :: size + 1]


def squared_distance(root: Array, x: Array, center: Array, shift: Array | None = None) -> Array:
    """|root (x - center) - shift|^2 over leading axes, for a lower-triangular `root`."""
    size = x.shape[-1]
    shift = jnp.zeros_like(center) if shift is None else shift
    if size > _UNROLLED_PRODUCT:
        # Two products, so that mapping over rows and clusters gives one matrix multiplication.
        white, origin = (
            jnp.einsum("...ij,...j->...i", root, v, precision="highest") for v in (x, center)
        )
        return ((white - (origin + shift)) ** 2).sum(-1)
    delta = [x[..., j] - center[..., j] for j in range(size)]
    return jnp.asarray(
        sum(
            (sum(root[..., i, j] * delta[j] for j in range(i + 1)) - shift[..., i]) ** 2
            for i in range(size)
        )
    )
