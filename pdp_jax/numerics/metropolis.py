"""Random-walk Metropolis updates for a few scalar hyperparameters."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from pdp_jax.numerics import variates

_Pair = tuple[Array, Array]


def random_walk(
    key: Array, log_density: Callable[[Array], Array], position: Array, scales: Array
) -> tuple[Array, Array]:
    """Take one Metropolis step for each row of `scales`. Leaves `log_density` invariant.

    Args:
        key: Random key.
        log_density: Maps a position to terms whose sum is the log density. Ratios are summed
            term by term, because float32 loses the difference of two large totals.
        position: (P,) starting point.
        scales: (steps, P) for each step, a direction that it goes along by a standard normal.

    Returns:
        The last position, and for each step whether it was accepted.
    """
    u_step, u_accept = variates.uniforms(key, (len(scales), 1), (len(scales),))

    def step(carry: _Pair, inputs: _Pair) -> tuple[_Pair, Array]:
        (position, terms), (jump, threshold) = carry, inputs
        proposed = log_density(position + jump)
        accept = (threshold < (proposed - terms).sum()) | (threshold == -jnp.inf)
        return (position + accept * jump, jnp.where(accept, proposed, terms)), accept

    # A first step of length zero that cannot be refused evaluates the start, so that the density
    # is compiled once.
    jumps = jnp.pad(scales * variates.normal(u_step), ((1, 0), (0, 0)))
    thresholds = jnp.pad(jnp.log(u_accept), (1, 0), constant_values=-jnp.inf)
    start = (position, jnp.zeros_like(log_density(position)))
    (position, _), accepted = lax.scan(step, start, (jumps, thresholds))
    return position, accepted[1:]
