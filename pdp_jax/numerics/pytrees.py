"""Frozen dataclasses that pass through `jit` and `vmap`, and leafwise operations on them."""

import dataclasses
from typing import Self, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, jax.tree.static))
class Pytree:
    """Base class that makes each subclass a frozen dataclass and a JAX pytree."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def classes(structure: jax.tree_util.PyTreeDef) -> list[type]:
    """Those of all the nodes of a tree, a user's own among them."""
    data = structure.node_data()
    below = [cls for child in structure.children() for cls in classes(child)]
    return [data[0], *below] if data else below


def take[Tree](tree: Tree, index: object) -> Tree:
    """Index the leading axes of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def select[Tree](mask: Array, chosen: Tree, other: Tree) -> Tree:
    """Leafwise `where`, with `mask` lined up with the leading axes of `other`."""

    def where(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(mask, range(jnp.ndim(mask), jnp.ndim(b))), a, b)

    return jax.tree.map(where, chosen, other)


def zeros_like[Tree](tree: Tree) -> Tree:
    """Zeros in the shape of every leaf, which may come from `jax.eval_shape`."""
    return jax.tree.map(jnp.zeros_like, tree)


def pad_to[Tree](tree: Tree, size: int, axis: int = -1, fill: float = 0) -> Tree:
    """Lengthen one axis of every leaf to `size`."""

    def pad(leaf: Array) -> Array:
        widths = [(0, 0)] * leaf.ndim
        widths[axis] = (0, size - leaf.shape[axis])
        return jnp.pad(leaf, widths, constant_values=fill)

    return jax.tree.map(pad, tree)


def in_blocks(rows: Array, max_size: int, fill: int = 0) -> Array:
    """Cut the leading axis into equal blocks of at most `max_size`, padding the last."""
    count = -(-len(rows) // max_size)
    size = -(-len(rows) // count)
    return pad_to(rows, count * size, 0, fill).reshape(count, size, *rows.shape[1:])
