"""Priors on the parameters of a law, for when they are learned.

Each is stated on an unconstrained position, where samplers and optimisers move:
r ~ Normal(1, 0.5) cut at four standard deviations, log alpha ~ Normal(0, 1.5), and
discount ~ Uniform(0, 1).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

R_RANGE = (-1.0, 3.0)


class Hyperprior(NamedTuple):
    """A starting value, maps to and from the position, and the position's log density."""

    start: float
    to_position: Callable[[Array], Array]
    to_value: Callable[[Array], Array]
    log_density: Callable[[Array], Array]


def _log_density_r(r: Array) -> Array:
    return jnp.where((r >= R_RANGE[0]) & (r <= R_RANGE[1]), -(((r - 1) / 0.5) ** 2) / 2, -jnp.inf)


HYPERPRIORS = {
    "r": Hyperprior(1.0, jnp.asarray, jnp.asarray, _log_density_r),
    "alpha": Hyperprior(1.0, jnp.log, jnp.exp, lambda x: -((x / 1.5) ** 2) / 2),
    "discount": Hyperprior(
        0.1,
        jax.scipy.special.logit,
        jax.nn.sigmoid,
        lambda x: jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x),
    ),
}
