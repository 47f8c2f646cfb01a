"""The normaliser Z_N of the exchangeable law, and the cluster sizes that it implies.

Conditioning on the size j of the first point's cluster gives, for a_n = Z_n / n!,

    n a_n = sum_{j=1..n} alpha Gamma(j)^(r-1) a_{n-j},    a_0 = 1.

Solving it takes O(N^2) time and O(N) memory.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln, logsumexp


def _log_size_weights(alpha: Array, r: Array, num_points: int) -> Array:
    return jnp.log(alpha) + (r - 1) * gammaln(jnp.arange(1, num_points + 1, dtype=r.dtype))


def _log_table(alpha: Array, r: Array, num_points: int) -> Array:
    """log a_N, ..., log a_0, then N entries of -inf, so that one slice lines up with the sizes."""
    weights = _log_size_weights(alpha, r, num_points)

    def fill(n: Array, table: Array) -> Array:
        rest = lax.dynamic_slice(table, (num_points - n + 1,), (num_points,))
        return table.at[num_points - n].set(logsumexp(weights + rest) - jnp.log(n))

    start = jnp.full(2 * num_points + 1, -jnp.inf, weights.dtype).at[num_points].set(0)
    return lax.fori_loop(1, num_points + 1, fill, start)


def _log_normalizer(alpha: Array, r: Array, num_points: int) -> Array:
    """log Z_N(alpha, r)."""
    return _log_table(alpha, r, num_points)[0] + gammaln(num_points + 1.0)


log_normalizer = jax.custom_jvp(_log_normalizer, nondiff_argnums=(2,))


@log_normalizer.defjvp
def _log_normalizer_jvp(
    num_points: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # Reverse mode through the recursion would store N tables; two forward passes store none.
    value_and_slopes = jax.jacfwd(
        lambda alpha, r: (_log_normalizer(alpha, r, num_points),) * 2, (0, 1), has_aux=True
    )
    slopes, value = value_and_slopes(*primals)
    return value, slopes[0] * tangents[0] + slopes[1] * tangents[1]


@partial(jax.jit, static_argnums=2)
def log_first_size(alpha: Array, r: Array, num_points: int) -> Array:
    """(N,) log probability that the first point's cluster has each size from 1."""
    rest = _log_table(alpha, r, num_points)[1 : num_points + 1]
    return jax.nn.log_softmax(_log_size_weights(alpha, r, num_points) + rest)


def sample_starts(key: Array, alpha: Array, r: Array, num_points: int) -> Array:
    """Draw cluster sizes, as a mask of where each cluster starts when they are laid end to end."""
    weights = _log_size_weights(alpha, r, num_points)
    table = _log_table(alpha, r, num_points)

    def add_cluster(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        placed, starts = carry
        rest = lax.dynamic_slice(table, (placed + 1,), (num_points,))
        size = 1 + jax.random.categorical(jax.random.fold_in(key, placed), weights + rest)
        return placed + size.astype(placed.dtype), starts.at[placed].set(True)

    start = (jnp.int32(0), jnp.zeros(num_points, bool))
    return lax.while_loop(lambda carry: carry[0] < num_points, add_cluster, start)[1]
