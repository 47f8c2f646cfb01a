"""The update of r, alpha or the discount, given the partition."""

import jax.numpy as jnp
from jax import Array

from pdp_jax.numerics.metropolis import random_walk
from pdp_jax.priors.hyperpriors import Hyperpriors
from pdp_jax.priors.laws import Law


def resample_law(
    key: Array, law: Law, ranks: Array, hyperpriors: Hyperpriors, step_sizes: dict[str, Array]
) -> tuple[Law, dict[str, Array]]:
    """Metropolis steps on each named parameter in turn; leaves p(parameters | partition) invariant.

    Returns:
        The new law, and the acceptance rate of each parameter.
    """
    priors = {name: hyperpriors.on(name) for name in step_sizes}

    def at(position: Array) -> Law:
        values = {name: priors[name].to_value(position[i]) for i, name in enumerate(priors)}
        return law.replace(**values)

    def log_density(position: Array) -> Array:
        moved = at(position)
        log_prior = sum(prior.log_density(position[i]) for i, prior in enumerate(priors.values()))
        return jnp.append(moved.log_terms(ranks), log_prior - moved.log_constant(len(ranks)))

    start = jnp.stack([prior.to_position(getattr(law, name)) for name, prior in priors.items()])
    directions = jnp.diag(jnp.stack(list(step_sizes.values())))
    if law.order_matters and len(priors) == 2:
        # At a higher r, as many clusters open only if alpha grows with a typical cluster's weight.
        r, alpha = (list(priors).index(name) for name in ("r", "alpha"))
        typical_size = jnp.sqrt((ranks >= 0).sum() / (ranks == 0).sum())
        directions = directions.at[r, alpha].set(step_sizes["r"] * jnp.log(typical_size))
    rounds = 1 if law.costly_constant else 3
    position, accepted = random_walk(key, log_density, start, jnp.tile(directions, (rounds, 1)))
    rates = accepted.reshape(rounds, -1).mean(0, dtype=position.dtype)
    return at(position), dict(zip(priors, rates, strict=True))
