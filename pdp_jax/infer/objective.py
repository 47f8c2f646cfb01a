"""`PDPELBO`: the bound of a variational fit, as an objective for `numpyro.infer.SVI`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.infer.elbo import ELBO

from pdp_jax.gibbs.state import Assignment
from pdp_jax.infer.density import Density
from pdp_jax.infer.guide import Frame, PDPGuide
from pdp_jax.infer.sites import Position
from pdp_jax.likelihoods.base import summarize_soft
from pdp_jax.numerics.branching import anywhere
from pdp_jax.partitions import counting
from pdp_jax.support import checks
from pdp_jax.variational import bound, tally
from pdp_jax.variational.tally import Bins


@jax.custom_vjp
def _weights(logits: Array) -> Array:
    """A softmax that passes back the natural gradient.

    The plain one vanishes at a confident label, which could then never change.
    """
    return jax.nn.softmax(logits)


def _natural(weights: Array, slopes: Array) -> tuple[Array]:
    return (slopes - (weights * slopes).sum(-1, keepdims=True),)


_weights.defvjp(lambda logits: (jax.nn.softmax(logits),) * 2, _natural)


def _log_prior(key: Array, law: Any, weights: Array) -> Array:
    """The bound on E[log p(labels)]. For r beyond its range, a draw of labels gives the rest."""
    num_points, num_open = weights.shape
    bins = Bins(num_points, num_points)
    inside = law.replace(r=jnp.clip(law.r, *bound.R_RANGE)) if hasattr(law, "r") else law
    value = bound.of_tally(inside, bins, tally.count(bins, weights), law.max_clusters or num_open)
    value -= law.log_constant(num_points)
    if inside is law:
        return value

    def rest() -> Array:
        labels = jax.random.categorical(key, jnp.log(lax.stop_gradient(weights)))
        ranks = counting.ranks(labels, num_open)
        both = jax.tree.map(lambda *leaves: jnp.stack(leaves), law, inside)
        terms = jax.vmap(lambda law: law.log_terms(ranks))(both)
        return (terms[0] - terms[1]).sum()

    return value + lax.cond(anywhere(inside.r != law.r), rest, lambda: jnp.zeros_like(value))


def _log_rest(frame: Frame, density: Density, position: Position, weights: Array) -> Array:
    """The mean over labels of every other site's log density, without the closed slots."""
    layout = frame.layout
    labels = jnp.full(layout.num_points, frame.slots[0], jnp.int32)
    terms = density.terms(position, Assignment.of(labels, frame.num_slots))
    labelled = {layout.partition, *layout.point_axes, *layout.direct}
    terms = density.without(terms, frame.closed)
    total = sum((terms[name].sum() for name in terms if name not in labelled), jnp.zeros(()))
    if layout.collapsed:
        x, likelihood, columns = density.collapsed(position)
        marginals = jax.vmap(likelihood.log_marginal)(summarize_soft(likelihood, x, weights))
        return total + marginals.sum() + len(x) * columns.log_jacobian
    # A point that is impossible in a slot gets a weight of zero there, and no NaN.
    return total + (weights * jnp.maximum(density.table(position, frame.slots), -1e10)).sum()


class PDPELBO(ELBO):
    """Minus a lower bound on the model's log evidence, for a `PDPGuide`.

    Labels are summed out, and continuous sites are drawn by reparameterisation.

    Args:
        num_particles: Draws of the continuous sites for each estimate.

    Example:
        >>> from pdp_jax import PDPELBO
        >>> loss = PDPELBO(num_particles=4)  # for SVI(model, PDPGuide(model), optimizer, loss)
        >>> loss.num_particles
        4
    """

    can_infer_discrete = True

    def __init__(self, num_particles: int = 1) -> None:
        super().__init__(checks.count("num_particles", num_particles))

    def loss(
        self,
        rng_key: Array,
        param_map: dict[str, Array],
        model: Callable[..., object],
        guide: PDPGuide,
        *args: object,
        **kwargs: object,
    ) -> Array:
        """An unbiased estimate of the objective, for the model that `guide` was given."""
        if not isinstance(guide, PDPGuide):
            raise ValueError(f"PDPELBO needs a PDPGuide; got {guide!r}")
        frame, density = guide.bind(param_map, args, kwargs)
        logits = param_map["pdp_logits"]
        weights = _weights(logits)

        def particle(key: Array) -> Array:
            position_key, label_key = jax.random.split(key)
            position = frame.draw(position_key, density, param_map)
            log_prior = _log_prior(label_key, density.law(position), weights)
            return log_prior + _log_rest(frame, density, position, weights)

        energy = jax.vmap(particle)(jax.random.split(rng_key, self.num_particles)).mean()
        entropy = -(weights * lax.stop_gradient(jax.nn.log_softmax(logits))).sum()
        return -(energy + entropy + frame.entropy(param_map))
