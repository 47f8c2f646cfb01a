"""Running a model at a position, and scoring its sites entry by entry."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import Distribution, Independent, biject_to
from numpyro.distributions.transforms import Transform
from numpyro.distributions.util import sum_rightmost

type Model = Callable[[], object]
"""A NumPyro model with its arguments bound."""

type Site = dict[str, Any]
"""A message of NumPyro's handlers, whose keys depend on its type."""

type Values = dict[str, Array]
"""Arrays by the names of their sites."""

type Position = dict[str, Array]
"""The continuous latent sites, in NumPyro's unconstrained coordinates."""


def entrywise(site: Site) -> Distribution:
    """The site's distribution without `to_event`, which would sum over points or slots."""
    fn = site["fn"]
    while isinstance(fn, Independent):
        fn = fn.base_dist
    return fn


def transform(site: Site) -> Transform:
    """The map from unconstrained coordinates to the site's value."""
    return biject_to(entrywise(site).support)


def run(model: Model, values: Values, position: Callable[[Site], Array | None]) -> dict[str, Site]:
    """The trace with some `values` as they are, and other sites at their unconstrained position."""

    def value(site: Site) -> Array | None:
        if site["type"] != "sample" or site["name"] in values:
            return values.get(site["name"])
        unconstrained = position(site)
        return None if unconstrained is None else transform(site)(unconstrained)

    return handlers.trace(handlers.substitute(model, substitute_fn=value)).get_trace()


def log_terms(site: Site, position: Position) -> Array:
    """The log density of each entry of a site; for a latent one, in unconstrained coordinates."""
    terms = entrywise(site).log_prob(site["value"])
    if site["scale"] is not None:
        terms = terms * site["scale"]
    if site["name"] in position:
        volume = transform(site).log_abs_det_jacobian(position[site["name"]], site["value"])
        terms += sum_rightmost(volume, max(jnp.ndim(volume) - jnp.ndim(terms), 0))
    return jnp.asarray(terms, float)


def along(terms: Array, axis: int) -> Array:
    """Sum over every axis but one, as a product: XLA is slow to reduce short axes on a CPU."""
    if terms.ndim == 1:
        return terms
    table = jnp.moveaxis(terms, axis, 0).reshape(terms.shape[axis], -1)
    return jnp.matmul(table, jnp.ones(table.shape[1]), precision="highest")
