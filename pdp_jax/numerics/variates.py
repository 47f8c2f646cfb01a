"""Random variates as plain functions of uniforms.

Each call into JAX's generator adds about a tenth of a second of compilation on a CPU, and
`jax.random.gamma` close to one. So a move draws all its uniforms at once and transforms them.
"""

import math
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pdp_jax.numerics.pytrees import pad_to

_MAX_UNROLLED = 32
_ATTEMPTS = 6
GAMMA_UNIFORMS = 2 * _ATTEMPTS + 1


@jax.jit
def uniform_at(key: Array, index: Array) -> Array:
    """Entries of `jax.random.uniform` under a Threefry key, kept strictly inside (0, 1).

    JAX runs the 20 rounds of Threefry (Salmon et al., 2011) as a loop on a CPU. Written out they
    are one fused operation, which compiles and runs three times as fast.
    """
    data = jax.random.key_data(key)
    words = [data[0], data[1], data[0] ^ data[1] ^ np.uint32(0x1BD11BDA)]
    a, b = words[0], index.astype(jnp.uint32) + words[1]
    for i in range(5):
        for turn in ((13, 15, 26, 6), (17, 29, 16, 24))[i % 2]:
            a += b
            b = (b << turn | b >> 32 - turn) ^ a
        a, b = a + words[(i + 1) % 3], b + words[(i + 2) % 3] + (i + 1)
    info = jnp.finfo(jnp.result_type(float))
    bits = a ^ b if info.bits == 32 else a.astype(jnp.uint64) << 32 | b
    return jnp.maximum((bits >> info.bits - info.nmant).astype(float) * info.eps, info.epsneg)


def uniforms(key: Array, *shapes: tuple[int, ...]) -> list[Array]:
    """One array of uniforms strictly inside (0, 1) for each shape."""
    sizes = [math.prod(shape) for shape in shapes]
    parts = jnp.split(uniform_at(key, jnp.arange(sum(sizes))), np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def normal(u: Array) -> Array:
    """Standard normal variates."""
    return math.sqrt(2) * lax.erf_inv(2 * u - 1)


def gamma_attempt(
    u_normal: Array, u_accept: Array, u_scale: Array, shape: Array
) -> tuple[Array, Array]:
    """A value, and whether it is accepted; if so it is a Gamma(shape, 1) variate.

    This is one round of Marsaglia and Tsang's (2000) rejection method for shape + 1, scaled down
    to shape. It fails less than one time in 20.
    """
    d, z = shape + 2 / 3, normal(u_normal)
    t = jnp.maximum(z * lax.rsqrt(9 * d), -1.0)
    excess = t * (3 + t * (3 + t))  # (1 + t)^3 - 1, which would cancel for large shapes
    accepted = jnp.log(u_accept) < z**2 / 2 + d * (3 * jnp.log1p(t) - excess)
    return d * (1 + excess) * jnp.exp(jnp.log(u_scale) / shape), accepted


def gamma(u: Array, shape: Array) -> Array:
    """Gamma(shape, 1) variates from uniforms with a leading axis of `GAMMA_UNIFORMS`.

    All attempts fail less often than a float32 uniform is 0.
    """
    values, accepted = gamma_attempt(u[:_ATTEMPTS], u[_ATTEMPTS:-1], u[-1], shape)
    value = jnp.broadcast_to(shape, values.shape[1:])
    for attempt in range(_ATTEMPTS):
        value = jnp.where(accepted[attempt], values[attempt], value)
    return value


def integer(u: Array, stop: Array | int) -> Array:
    """Integers in 0..stop-1."""
    return jnp.minimum((u * stop).astype(jnp.int32), stop - 1)


def total(weights: Array) -> Array:
    """The sum along the first axis. A short one is written out, so that it fuses with its terms."""
    return weights.sum(0) if len(weights) > _MAX_UNROLLED else reduce(lax.add, jnp.unstack(weights))


def categorical(u: Array, weights: Array) -> Array:
    """Indices along the first axis, drawn in proportion to non-negative `weights`."""
    size = len(weights)
    if weights.ndim == 1:
        # Naming the last positive weight under the threshold, in place of counting, means that
        # rounding can never choose an index whose weight is zero.
        below = jnp.cumsum(weights)
        reached = (weights > 0) & (below - weights <= u * below[-1])
        return jnp.where(reached, jnp.arange(size, dtype=jnp.int32), 0).max()
    return _descend(u, weights)[0]


def _descend(u: Array, weights: Array) -> tuple[Array, Array]:
    """The index at the share `u` of the total weight, and the share of its own weight there.

    A short running sum that is written out fuses into one loop, which is several times faster than
    `cumsum` or a matrix product. Among more weights, a group is chosen first.
    """
    if len(weights) > _MAX_UNROLLED:
        width = min(2 ** (len(weights).bit_length() // 2), _MAX_UNROLLED)
        groups = pad_to(weights, -(-len(weights) // width) * width, 0)
        groups = groups.reshape(-1, width, *weights.shape[1:])
        group, u = _descend(u, groups.sum(1))
        member, u = _descend(u, jnp.take_along_axis(groups, group[None, None], 0)[0])
        return group * width + member, u
    rows = jnp.unstack(weights)
    left = u * total(weights)
    index, share = jnp.zeros(left.shape, jnp.int32), left
    for i, weight in enumerate(rows):
        reached = (weight > 0) & (left >= 0)
        index, share = jnp.where(reached, i, index), jnp.where(reached, left / weight, share)
        left -= weight
    return index, share


def scattered_order(u: Array, num_points: int, positions: np.ndarray) -> Array:
    """The points at `positions` in a random tour of all points, without the cost of a sort.

    The tour has a random start and direction, and strides by the golden section, so any stretch
    of it is spread evenly over the rows and is as likely as its own reverse.
    """
    stride = round(0.618 * num_points)
    while math.gcd(stride, num_points) != 1:
        stride += 1
    offsets = (positions.astype(np.int64) * stride % num_points).astype(np.int32)
    return (integer(u[0], num_points) + jnp.where(u[1] < 0.5, offsets, -offsets)) % num_points
