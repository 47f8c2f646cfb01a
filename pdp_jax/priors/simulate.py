"""Draws of a partition from a law."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax.numerics import variates
from pdp_jax.partitions import counting
from pdp_jax.priors import exchangeable
from pdp_jax.priors.laws import ExchangeableLaw, Law

_FANOUT = 16

_Seating = tuple[Array, Array, list[Array]]


@partial(jax.jit, static_argnums=2)
def sample(key: Array, law: Law, num_points: int) -> Array:
    """Labels numbered by first appearance, or random slots if the law has `max_clusters`."""
    key, shuffle_key = jax.random.split(key)
    if isinstance(law, ExchangeableLaw):
        starts = exchangeable.sample_starts(key, law.alpha, law.r, num_points)
        labels = jax.random.permutation(shuffle_key, jnp.cumsum(starts) - 1)
        return counting.by_first_appearance(labels, num_points)
    labels = _seat_in_order(key, law, num_points)
    if law.max_clusters is None:
        return labels
    return jax.random.permutation(shuffle_key, law.max_clusters)[labels]


def _seat_in_order(key: Array, law: Law, num_points: int) -> Array:
    """Seat the points one at a time. A tree of log weights makes each choice O(log N)."""
    num_slots = min(num_points, law.max_clusters or num_points)
    tree: list[Array] = []
    nodes = num_slots
    while not tree or nodes > 1:
        nodes = -(-nodes // _FANOUT)
        tree.append(jnp.full((nodes, _FANOUT), -jnp.inf, law.alpha.dtype))

    def seat(carry: _Seating, u: Array) -> tuple[_Seating, Array]:
        num_clusters, sizes, tree = carry
        label = jnp.int32(0)
        for level, u_level in zip(reversed(tree), u[1:], strict=True):
            weights = jnp.exp(level[label] - level[label].max())
            label = label * _FANOUT + variates.categorical(u_level, weights)
        opens = u[0] < jax.nn.sigmoid(law.log_open(num_clusters) - logsumexp(tree[-1]))
        label = jnp.where(opens, num_clusters, label)
        sizes = sizes.at[label].add(1)
        node, weight, updated = label, law.log_join(sizes[label]), []
        for level in tree:
            node, child = divmod(node, _FANOUT)
            updated.append(level.at[node, child].set(weight))
            weight = logsumexp(updated[-1][node])
        return (num_clusters + opens, sizes, updated), label

    (u,) = variates.uniforms(key, (num_points, len(tree) + 1))
    return lax.scan(seat, (jnp.int32(0), jnp.zeros(num_slots, jnp.int32), tree), u)[1]
