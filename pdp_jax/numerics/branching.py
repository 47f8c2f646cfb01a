"""Branches that are still skipped under `vmap`, and messages from compiled code."""

from collections.abc import Callable

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap

from pdp_jax.numerics.pytrees import select, take, zeros_like


@custom_vmap
def anywhere(flag: Array) -> Array:
    """`flag`, or under `vmap` whether it holds for any member of the batch.

    `lax.cond` runs both branches when its predicate is batched. This one never is.
    """
    return flag


@anywhere.def_vmap
def _any_of_batch(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return anywhere(flag.any()), False


def when[Tree](flag: Array | None, update: Callable[[Tree], Tree], value: Tree) -> Tree:
    """`update(value)` if `flag` holds, else `value`. With None, `update` is not even compiled."""
    if flag is None:
        return value
    return lax.cond(anywhere(flag), lambda: select(flag, update(value), value), lambda: value)


def for_used[Slot, Tree](function: Callable[[Slot], Tree], slots: Slot, used: Array | None) -> Tree:
    """Map over the leading axis of `slots`, one at a time. Those not `used` give zeros."""
    if used is None:
        return lax.map(function, slots)
    blank = zeros_like(jax.eval_shape(function, take(slots, 0)))
    return lax.map(lambda slot: when(slot[1], lambda _: function(slot[0]), blank), (slots, used))


def is_traced(tree: object) -> bool:
    """Whether any leaf has no value yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_host[Tree](report: Callable[[Tree], None], value: Tree) -> None:
    """Call `report(value)` now or, if `value` is traced, once it has been computed."""
    if is_traced(value):
        jax.debug.callback(report, value)
    else:
        report(value)
