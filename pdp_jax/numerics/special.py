"""Numerical kernels that stay accurate in float32."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

# Up to this size, a product written out entry by entry fuses into one vectorised loop, which on a
# CPU is several times faster than a matrix multiplication.
_UNROLLED_PRODUCT = 6
_UNROLLED_SUM = 32  # Likewise for a sum of squares, against a reduction.
_MAX_ELIMINATED = 12  # LAPACK's cost for each matrix would double the time of a fit of few columns.


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """A matrix product in full precision, which is not the default on an accelerator."""
    return jnp.matmul(a, b, precision="highest")


def running_sum(values: Array) -> Array:
    """The cumulative sum along the last axis.

    On a CPU, XLA pads the axis to a multiple of 16 and fuses whatever computes `values` into that
    padding, where it is not vectorised. Filling the axis with real entries is three times faster.
    """
    size = values.shape[-1]
    filled = jnp.concatenate([values, values[..., : -size % 16]], -1)
    return jnp.cumsum(filled, -1)[..., :size]


@jax.custom_jvp
def running_log_sum(log_values: Array) -> Array:
    """`lax.cumlogsumexp` of a finite vector, whose own derivative takes seconds to compile."""
    return lax.cumlogsumexp(log_values)


@running_log_sum.defjvp
def _running_log_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    totals = running_log_sum(*primals)

    def blend(mean: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        share, tangent = inputs
        return (mean + share * (tangent - mean),) * 2

    shares = jnp.exp(primals[0] - totals)
    return totals, lax.scan(blend, tangents[0][0], (shares, tangents[0]))[1]


def log_rising(a: Array, n: ArrayLike) -> Array:
    """lgamma(a + n) - lgamma(a) for a > 0, by Stirling's series so that nothing large cancels."""
    shift = 4 if a.dtype == jnp.float32 else 24

    def correction(x: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x

    low, high = a + shift, a + shift + n
    shifted = (low - 0.5) * jnp.log1p(n / low) + n * (jnp.log(high) - 1)
    shifted += correction(high) - correction(low)
    return shifted - sum(jnp.log1p(n / (a + i)) for i in range(shift))


def whitener(matrix: Array, *, indefinite: bool = False) -> Array:
    """Lower-triangular W with W' W = inverse(matrix), over leading axes.

    It is always finite. A matrix whose smallest directions are lost to rounding, such as the
    scatter of a cluster that holds one extreme outlier, is treated as its diagonal. With
    `indefinite`, a direction of negative curvature is given the curvature on the diagonal.
    """
    size, index = matrix.shape[-1], jnp.arange(matrix.shape[-1])
    scales = lax.rsqrt(diagonal(matrix))
    unit = matrix * scales[..., :, None] * scales[..., None, :]
    lower, pivots = _eliminate(unit) if indefinite or size <= _MAX_ELIMINATED else _factor(unit)
    if indefinite:
        pivots = jnp.where(pivots < 0, 1, pivots)
    resolved = (pivots > 4 * jnp.finfo(matrix.dtype).eps).all(-1, keepdims=True)
    norms = lax.rsqrt(jnp.where(resolved, pivots, 1))
    below = resolved[..., None] & (index[:, None] > index)
    lower = jnp.where(below, lower, index[:, None] == index)
    return lower * norms[..., :, None] * scales[..., None, :]


def _factor(matrix: Array) -> tuple[Array, Array]:
    """For matrix = L D L' with ones on the diagonal of L: L's inverse, and the pivots D."""
    root = lax.linalg.cholesky(matrix, symmetrize_input=False)
    ones = jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
    inverse = lax.linalg.triangular_solve(root, ones, left_side=True, lower=True)
    return inverse * diagonal(root)[..., :, None], diagonal(root) ** 2


def _eliminate(matrix: Array) -> tuple[Array, Array]:
    """`_factor` in plain operations, right only below the diagonal. Pivots may be negative."""
    size, index = matrix.shape[-1], jnp.arange(matrix.shape[-1])

    def pivot(work: Array, i: Array | int) -> tuple[Array, Array]:
        row = work[..., i, :]
        factors = jnp.where(index > i, row / row[..., i, None], 0)
        # The added 1 leaves minus the factors in the cleared column: the inverse, built in place.
        return factors, row + (index == i)

    def clear(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        work, factors, row = carry
        work -= factors[..., :, None] * row[..., None, :]
        return work, *pivot(work, i + 1)

    work = lax.fori_loop(0, size - 1, clear, (matrix, *pivot(matrix, 0)), unroll=size <= 2)[0]
    return work, diagonal(work)


def log_det(root: Array, over: Array | None = None) -> Array:
    """Total log determinant of triangular matrices, less that of `over` without cancellation."""
    return jnp.log(diagonal(root) / (1 if over is None else diagonal(over))).sum()


def diagonal(matrix: Array) -> Array:
    """The diagonal of the last two axes."""
    size = matrix.shape[-1]
    return matrix.reshape(*matrix.shape[:-2], size * size)[..., :: size + 1]


def squared_distance(root: Array, x: Array, center: Array, shift: Array | None = None) -> Array:
    """|root (x - center) - shift|^2 over leading axes, for a lower-triangular `root`."""
    size = x.shape[-1]
    shift = jnp.zeros_like(center) if shift is None else shift
    if size > _UNROLLED_PRODUCT:
        # Two products, so that mapping over rows and clusters gives one matrix multiplication.
        whiten = partial(jnp.einsum, "...ij,...j->...i", root, precision="highest")
        white, origin = whiten(x), whiten(center)
        if size > _UNROLLED_SUM:
            return ((white - (origin + shift)) ** 2).sum(-1)
        origin += shift
        return jnp.asarray(sum((white[..., i] - origin[..., i]) ** 2 for i in range(size)))
    delta = [x[..., j] - center[..., j] for j in range(size)]
    cells = (sum(root[..., i, j] * delta[j] for j in range(i + 1)) for i in range(size))
    return jnp.asarray(sum((cell - shift[..., i]) ** 2 for i, cell in enumerate(cells)))
