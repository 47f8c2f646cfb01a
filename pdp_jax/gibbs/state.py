"""The state of one chain, and what one step reports."""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pdp_jax.likelihoods.base import Likelihood, Stats
from pdp_jax.numerics.pytrees import Pytree, pad_to
from pdp_jax.partitions import counting
from pdp_jax.priors.hyperpriors import HYPERPRIORS, Hyperpriors
from pdp_jax.priors.laws import Law


class Assignment(NamedTuple):
    """Labels in T slots, with the counts that every move needs. Slot numbers mean nothing."""

    labels: Array
    ranks: Array
    sizes: Array

    @classmethod
    def of(cls, labels: Array, num_slots: int) -> Assignment:
        """Count `labels`."""
        ranks = jnp.where(labels < num_slots, counting.ranks(labels, num_slots), -1)
        return cls(labels, ranks, counting.sizes(labels, num_slots))

    @property
    def num_slots(self) -> int:
        """The number of slots, occupied or not."""
        return self.sizes.shape[-1]

    @property
    def num_clusters(self) -> Array:
        """The number of occupied slots."""
        return (self.sizes > 0).sum(-1)


class GibbsState(Pytree):
    """One chain.

    Attributes:
        assignment: The partition.
        stats: Sufficient statistics of each slot.
        law: The prior on partitions, at its current parameters.
        likelihood: The cluster likelihood, at its current hyperparameters.
        tuning: Log step sizes and log fractions of points to update, set in warm-up.
        learned: The names of the parameters of `law` that are sampled.
        rows: The rows with their latent cells drawn, if the likelihood has any.
        hyperpriors: The priors of the `learned` parameters.
    """

    assignment: Assignment
    stats: Stats
    law: Law
    likelihood: Likelihood
    tuning: dict[str, Array]
    learned: tuple[str, ...] = jax.tree.static()
    rows: Array | None = field(default=None, kw_only=True)
    hyperpriors: Hyperpriors = jax.tree.static(default=HYPERPRIORS, kw_only=True)

    @property
    def labels(self) -> Array:
        """(N,) slot of each row."""
        return self.assignment.labels


class GibbsInfo(NamedTuple):
    """Label-free summaries of the state after a step.

    Attributes:
        num_clusters: Occupied slots.
        log_likelihood: log p(x | labels, hyperparameters).
        log_joint: That plus log p(partition | r, alpha). Under the exchangeable law with r and
            alpha fixed, the constant log Z_N is left out.
        overflow: A move found no empty slot where the prior allows another cluster. The chain is
            then confined to fewer clusters than the posterior holds: call `grow`.
        acceptance: The acceptance rate of each Metropolis move.
    """

    num_clusters: Array
    log_likelihood: Array
    log_joint: Array
    overflow: Array
    acceptance: dict[str, Array]


def grow(state: GibbsState, num_slots: int) -> GibbsState:
    """The same state, or batch of states, with empty slots added to make `num_slots`.

    Example:
        >>> import jax
        >>> from pdp_jax import Gaussian, PitmanYorProcess, datasets, gibbs
        >>> x, likelihood, _ = Gaussian().prepare(datasets.diamond(300)[0])
        >>> state = jax.eval_shape(gibbs.init, x, PitmanYorProcess(1.0, 0.1, 300), likelihood)
        >>> jax.eval_shape(lambda state: gibbs.grow(state, 64), state).assignment.num_slots
        64
    """
    sizes, stats = pad_to((state.assignment.sizes, state.stats), num_slots, state.labels.ndim - 1)
    return state.replace(assignment=state.assignment._replace(sizes=sizes), stats=stats)
