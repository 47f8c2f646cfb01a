"""The distribution of a table given its partition, with cluster parameters integrated out."""

import copy
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.primitives import Messenger

from pdp_jax.infer.sites import Site
from pdp_jax.likelihoods.base import Family, Prepared, summarize
from pdp_jax.numerics.branching import is_traced
from pdp_jax.support import checks, inputs
from pdp_jax.support.inputs import Rows


class Collapsed(Distribution):
    """(N, D) rows whose clusters are `z`, with the parameters of each cluster integrated out.

    The log probability is the sum of the clusters' marginal likelihoods. Rows are not independent,
    so the site stays outside any plate.

    Args:
        likelihood: A `Gaussian`, or an instance of your own `Likelihood`. Its values may be
            sampled ones. `PDPGibbs` adds a site for each that a `Gaussian` leaves to be learned.
        z: (N,) integer labels.
        num_columns: D. Only `sample` needs it, and only if the likelihood does not tell it.
        validate_args: As in NumPyro.

    Example:
        >>> import numpy as np
        >>> import jax
        >>> from pdp_jax import Collapsed, Gaussian
        >>> likelihood = Gaussian(mean=0.0, kappa=0.1, nu=3.0, scale=1.0)
        >>> rows = Collapsed(likelihood, z=[0, 0, 1])
        >>> round(float(jax.jit(rows.log_prob)(np.array([0.1, 0.2, 5.0]))), 1)
        -6.3
    """

    support = constraints.real_matrix
    pytree_data_fields = ("likelihood", "z", "hyperparameters")
    pytree_aux_fields = ("num_columns",)

    def __init__(
        self,
        likelihood: Family,
        z: ArrayLike,
        num_columns: int | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        checks.family(likelihood)
        self.likelihood, self.z = likelihood, z if isinstance(z, Array) else jnp.asarray(z)
        if self.z.ndim != 1 or not jnp.issubdtype(self.z.dtype, jnp.integer):
            raise ValueError(f"z must be a vector of integers; got {self.z.dtype}{self.z.shape}")
        self.num_columns = getattr(likelihood, "num_columns", None)
        if num_columns is not None:
            self.num_columns = checks.count("num_columns", num_columns)
        self.hyperparameters: dict[str, Array] = {}
        super().__init__((), (len(self.z), self.num_columns or 1), validate_args=validate_args)

    def prepare(
        self, value: Any, sample: Callable[[str, Distribution], Array] | None = None
    ) -> Prepared:
        """The encoded rows and their likelihood. `sample` supplies its learned hyperparameters."""
        rows = value.reshape(len(value), -1) if is_traced(value) else inputs.as_rows(value)
        if len(rows) != len(self.z):
            raise ValueError(f"Collapsed got {len(rows)} rows for {len(self.z)} labels")
        x, likelihood, columns = self.likelihood.prepare(rows)
        return Prepared(x, likelihood.with_hyperpriors(sample or self._hyperparameter), columns)

    def _hyperparameter(self, name: str, prior: Distribution) -> Array:
        if name not in self.hyperparameters:
            raise ValueError(
                "the likelihood of Collapsed leaves hyperparameters to be learned; give them all, "
                "or pass the observed rows to PDPGibbs(model).model, which has sites for them"
            )
        return self.hyperparameters[name]

    def log_prob(self, value: Rows) -> Array:
        """Log density of `(..., N, D)` rows, in their own units. A vector is one column."""
        if np.ndim(value) > 2:
            return jax.vmap(self.log_prob)(jnp.asarray(value))
        x, likelihood, columns = self.prepare(value)
        labels = jnp.unique(self.z, return_inverse=True, size=len(x))[1]
        stats = summarize(likelihood, x, labels, len(x))
        return jax.vmap(likelihood.log_marginal)(stats).sum() + len(x) * columns.log_jacobian

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """`(*sample_shape, N, D)` rows, given a draw of each cluster's parameters a priori."""
        if self.num_columns is None:
            raise ValueError("give Collapsed its num_columns to simulate rows")

        def draw(key: Array, blank: Array) -> Array:
            likelihood = self.prepare(blank).likelihood
            empty = jax.tree.map(jnp.zeros_like, likelihood.statistics(blank[0]))
            cluster_key, row_key = jax.random.split(key)

            def row(key: Array, label: Array) -> Array:
                own_key = jax.random.fold_in(cluster_key, label)
                return likelihood.sample_row(key, likelihood.sample_parameters(own_key, empty))

            return jax.vmap(row)(jax.random.split(row_key, len(self.z)), self.z)

        count = math.prod(sample_shape)
        rows = jax.vmap(draw)(jax.random.split(key, count), jnp.zeros((count, *self.event_shape)))
        return rows.reshape(*sample_shape, *self.event_shape)


class WithHyperpriors(Messenger):
    """A model with a site for each hyperparameter that an observed `Collapsed` leaves open."""

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "sample" and isinstance(msg["fn"], Collapsed) and msg["is_observed"]:
            values = {}

            def sample(name: str, prior: Distribution) -> Array:
                values[name] = numpyro.sample(f"{msg['name']}_{name}", prior)
                return values[name]

            msg["fn"] = copy.copy(msg["fn"])
            msg["fn"].prepare(msg["value"], sample)
            msg["fn"].hyperparameters = values
