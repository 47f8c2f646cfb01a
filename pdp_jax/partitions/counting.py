"""Counting and renumbering of cluster labels."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from pdp_jax.numerics.pytrees import in_blocks

_BLOCK = 32
_MAX_TABLE_SLOTS = 1024


def sizes(labels: Array, num_slots: int) -> Array:
    """The number of points in each slot."""
    return jnp.zeros(num_slots, jnp.int32).at[labels].add(1)


def ranks(labels: Array, num_slots: int) -> Array:
    """For each point, the number of earlier points with the same label."""
    if num_slots > _MAX_TABLE_SLOTS:
        order = jnp.argsort(labels, stable=True)
        counts = sizes(labels, num_slots)
        position = jnp.zeros(len(labels), jnp.int32).at[order].set(jnp.arange(len(labels)))
        return position - (jnp.cumsum(counts) - counts)[labels]
    blocks = in_blocks(labels, _BLOCK)
    block = jnp.arange(len(blocks))[:, None]
    earlier = np.tri(blocks.shape[1], k=-1, dtype=bool)
    inside = ((blocks[:, :, None] == blocks[:, None, :]) & earlier).sum(-1, dtype=jnp.int32)
    counts = jnp.zeros((len(blocks), num_slots), jnp.int32).at[block, blocks].add(1)
    before = (jnp.cumsum(counts, 0) - counts)[block, blocks]
    return (before + inside).ravel()[: len(labels)]


def by_first_appearance(labels: Array, num_slots: int) -> Array:
    """The same partition, with clusters numbered 0, 1, ... in the order that they appear."""
    index = jnp.arange(len(labels), dtype=jnp.int32)
    first = jnp.full(num_slots, len(labels), jnp.int32).at[labels].min(index)[labels]
    return jnp.cumsum(first == index, dtype=jnp.int32)[first] - 1
