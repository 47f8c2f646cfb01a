"""Priors on the parameters of a law, for when they are learned.

Each is stated on an unconstrained position, where samplers and optimisers move: r and log alpha are
normal, and the discount is uniform. docs/model.md gives the reasons.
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


class Hyperpriors(NamedTuple):
    """The mean and standard deviation of r, which is cut to `R_RANGE`, and of log alpha."""

    r: tuple[float, float]
    log_alpha: tuple[float, float]

    def on(self, name: str) -> Hyperprior:
        """The prior of one parameter."""
        return {
            "r": Hyperprior(1.0, jnp.asarray, jnp.asarray, self._log_density_r),
            "alpha": Hyperprior(1.0, jnp.log, jnp.exp, lambda x: _log_normal(x, *self.log_alpha)),
            "discount": Hyperprior(0.1, jax.scipy.special.logit, jax.nn.sigmoid, _log_logistic),
        }[name]

    def _log_density_r(self, r: Array) -> Array:
        return jnp.where((r >= R_RANGE[0]) & (r <= R_RANGE[1]), _log_normal(r, *self.r), -jnp.inf)


def _log_normal(x: Array, mean: float, sd: float) -> Array:
    return -(((x - mean) / sd) ** 2) / 2


def _log_logistic(x: Array) -> Array:
    return jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)


HYPERPRIORS = Hyperpriors(r=(1.0, 0.2), log_alpha=(-2.0, 1.0))
