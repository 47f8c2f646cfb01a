"""The priors as NumPyro distributions over N cluster labels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import promote_shapes

from pdp_jax.partitions import counting
from pdp_jax.priors import simulate
from pdp_jax.priors.laws import ExchangeableLaw, Law, PitmanYorLaw, SequentialLaw
from pdp_jax.support import checks


class Labelling(constraints.Constraint):
    """Labels numbered by first appearance or, with `max_clusters`, any labels below it."""

    is_discrete = True
    event_dim = 1

    def __init__(self, max_clusters: int | None) -> None:
        self.max_clusters = max_clusters

    def __call__(self, value: Array) -> Array:
        value = jnp.asarray(value)
        if self.max_clusters is None:
            highest = jax.lax.cummax(value, value.ndim - 1)
            allowed = jnp.diff(highest, prepend=-1) <= 1
        else:
            allowed = value < self.max_clusters
        return (allowed & (value >= 0) & (value % 1 == 0)).all(-1)

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, Labelling) and other.max_clusters == self.max_clusters

    def feasible_like(self, prototype: Array) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, int | None]]]:
        return (), ((), {"max_clusters": self.max_clusters})


@jax.jit
def _log_prob(law: Law, value: Array) -> Array:
    num_slots = law.max_clusters or len(value)
    ranks = counting.ranks(jnp.clip(value, 0, num_slots - 1).astype(jnp.int32), num_slots)
    log_prob = law.log_prob(ranks) + law.log_labelling((ranks == 0).sum())
    return jnp.where(Labelling(law.max_clusters)(value), log_prob, -jnp.inf)


class PartitionDistribution(Distribution):
    """Shapes, broadcasting and checks that all the priors share."""

    law_type: ClassVar[Callable[..., Law]]
    pytree_aux_fields = ("num_points", "max_clusters")

    def __init__(
        self,
        num_points: int,
        max_clusters: int | None,
        validate_args: bool | None,
        **parameters: ArrayLike,
    ) -> None:
        self.num_points = checks.count("num_points", num_points)
        if max_clusters is not None:
            max_clusters = checks.count("max_clusters", max_clusters)
        self.max_clusters = max_clusters
        if validate_args is not False:
            for name, value in parameters.items():
                checks.parameter(name, value)
        values = promote_shapes(*(jnp.asarray(value, float) for value in parameters.values()))
        for name, value in zip(parameters, values, strict=True):
            setattr(self, name, value)
        batch_shape = jnp.broadcast_shapes(*map(jnp.shape, values))
        super().__init__(batch_shape, (self.num_points,), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Labelling:
        """The label vectors that are numbered as this prior numbers them."""
        return Labelling(self.max_clusters)

    @property
    def law(self) -> Law:
        """The formulas behind this distribution, with parameters of shape `batch_shape`."""
        values = jnp.broadcast_arrays(*(getattr(self, name) for name in self.arg_constraints))
        parameters = dict(zip(self.arg_constraints, values, strict=True))
        return type(self).law_type(**parameters, max_clusters=self.max_clusters)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw labels of shape `sample_shape + batch_shape + (num_points,)`."""
        shape = (*sample_shape, *self.batch_shape)
        keys = jax.random.split(key, math.prod(shape))
        keys = keys.reshape(*shape, *keys.shape[1:])
        draw: Callable[..., Array] = partial(simulate.sample, num_points=self.num_points)
        for _ in self.batch_shape:
            draw = jax.vmap(draw)
        for _ in sample_shape:
            draw = jax.vmap(draw, (0, None))
        return draw(keys, self.law)

    def log_prob(self, value: ArrayLike) -> Array:
        """Log probability of labels of shape `(..., num_points)`; -inf outside the support."""
        value = jnp.asarray(value)
        if value.shape[-1:] != (self.num_points,):
            raise ValueError(
                f"value must have num_points={self.num_points} labels on its last axis; "
                f"got shape {value.shape}"
            )
        leaves, structure = jax.tree.flatten(self.law)

        def single(value: Array, *leaves: Array) -> Array:
            return _log_prob(jax.tree.unflatten(structure, leaves), value)

        return jnp.vectorize(single, signature="(n),(),()->()")(value, *leaves)


def as_law(prior: PartitionDistribution | Law, num_points: int, learn: Sequence[str] = ()) -> Law:
    """The law of one partition of `num_points`, checked to have the parameters in `learn`."""
    if isinstance(prior, PartitionDistribution):
        if (shape := prior.shape()) != (num_points,):
            raise ValueError(f"prior must have shape ({num_points},) to match x; got {shape}")
        prior = prior.law
    for name in learn:
        checks.choice("each of learn", name, prior.parameter_names)
    return prior


class PoweredDirichletProcess(PartitionDistribution):
    """Each point in turn joins a cluster of size n with weight n^r, or opens one with `alpha`.

    This is Eq. 9 of Poux-Medard, Velcin and Loudcher (2023). r = 1 is the Dirichlet process and
    r = 0 the uniform process. Except at r = 1, the probability depends on the order of the points.

    Args:
        alpha: Concentration, above 0.
        r: Power, any real number.
        num_points: Number of labels in a value.
        max_clusters: If None, labels are numbered 0, 1, ... by first appearance. Otherwise a new
            cluster takes a random empty slot of 0..max_clusters-1, and none opens after that many.
        validate_args: As in NumPyro.

    Example:
        >>> import jax.numpy as jnp
        >>> from pdp_jax import PoweredDirichletProcess
        >>> prior = PoweredDirichletProcess(alpha=1.0, r=0.0, num_points=3)
        >>> print(f"{jnp.exp(prior.log_prob([0, 1, 0])):.4f}")  # 1 * 1/2 * 1/3
        0.1667
    """

    law_type = SequentialLaw
    arg_constraints: ClassVar = {"alpha": constraints.positive, "r": constraints.real}

    def __init__(
        self,
        alpha: ArrayLike,
        r: ArrayLike,
        num_points: int,
        max_clusters: int | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(num_points, max_clusters, validate_args, alpha=alpha, r=r)


class ExchangeablePoweredProcess(PartitionDistribution):
    """The law proportional to alpha^K prod_k Gamma(n_k)^r, whatever the order of the points.

    The textbook Gibbs sweep with weights n^r samples this law. It equals
    `PoweredDirichletProcess` only at r = 1. `sample` and `log_prob` take O(N^2) time.

    Args:
        alpha: Concentration, above 0.
        r: Power, any real number.
        num_points: Number of labels in a value; they are numbered by first appearance.
        validate_args: As in NumPyro.

    Example:
        >>> import jax.numpy as jnp
        >>> from pdp_jax import ExchangeablePoweredProcess
        >>> ExchangeablePoweredProcess(alpha=1.0, r=jnp.array([0.5, 1.0]), num_points=100).shape()
        (2, 100)
    """

    law_type = ExchangeableLaw
    arg_constraints: ClassVar = {"alpha": constraints.positive, "r": constraints.real}

    def __init__(
        self, alpha: ArrayLike, r: ArrayLike, num_points: int, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(num_points, None, validate_args, alpha=alpha, r=r)


class PitmanYorProcess(PartitionDistribution):
    """A point joins a cluster of size n with weight n - discount, or opens with alpha + K discount.

    Args:
        alpha: Concentration, above 0.
        discount: At least 0 and below 1; 0 is the Dirichlet process.
        num_points: Number of labels in a value.
        max_clusters: As for `PoweredDirichletProcess`.
        validate_args: As in NumPyro.

    Example:
        >>> import jax.numpy as jnp
        >>> from pdp_jax import PitmanYorProcess
        >>> prior = PitmanYorProcess(alpha=1.0, discount=0.5, num_points=2)
        >>> print(f"{jnp.exp(prior.log_prob([0, 0])):.2f}")  # (1 - 0.5) / (1 + 1)
        0.25
    """

    law_type = PitmanYorLaw
    arg_constraints: ClassVar = {
        "alpha": constraints.positive,
        "discount": constraints.unit_interval,
    }

    def __init__(
        self,
        alpha: ArrayLike,
        discount: ArrayLike,
        num_points: int,
        max_clusters: int | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(num_points, max_clusters, validate_args, alpha=alpha, discount=discount)
