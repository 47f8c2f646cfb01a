"""Loops over blocks of rows, which stay in a processor's cache and need no padded copies."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pdp_jax.numerics.pytrees import select


class Block(NamedTuple):
    """`size` rows from `start`. The last block is moved back, so it begins with `repeated` rows."""

    start: Array | int
    size: int
    repeated: Array | None

    @property
    def positions(self) -> Array:
        """The rows' numbers."""
        return self.start + jnp.arange(self.size, dtype=jnp.int32)

    def of(self, rows: Array, fill: int | None = None) -> Array:
        """This block of an array; with `fill` in place of the repeated rows, if it is given."""
        part = lax.dynamic_slice_in_dim(rows, self.start, self.size, allow_negative_indices=False)
        if fill is None or self.repeated is None:
            return part
        return select(jnp.arange(self.size) < self.repeated, jnp.full_like(part, fill), part)


def fold[Tree](
    update: Callable[[Tree, Block], Tree], value: Tree, num_rows: int, max_size: int
) -> Tree:
    """Apply `update` for each block in turn."""
    if num_rows <= max_size:
        return update(value, Block(0, num_rows, None))
    count = -(-num_rows // max_size)
    size = min(max_size, -(-num_rows // (16 * count)) * 16)

    def step(value: Tree, wanted: Array) -> tuple[Tree, None]:
        start = jnp.minimum(wanted, num_rows - size)
        return update(value, Block(start, size, wanted - start)), None

    return lax.scan(step, value, jnp.arange(0, num_rows, size, dtype=jnp.int32))[0]
