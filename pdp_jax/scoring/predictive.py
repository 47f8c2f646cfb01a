"""Averages over a posterior's draws, for any kind of data: densities, membership and log joints."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax.partitions import counting
from pdp_jax.priors.laws import Law
from pdp_jax.support.programs import Program


class Mixture[Block](Protocol):
    """A pytree of T weighted slots, of which at least one is empty."""

    @property
    def occupied(self) -> Array:
        """(T,) mask of the slots that are clusters."""

    def log_joint(self, rows: Block) -> Array:
        """(T, M) log probability that a new row takes each slot and has its values."""


def joining[Block](mixture: Mixture[Block], rows: Block) -> Array:
    """`log_joint` with the clusters alone."""
    return jnp.where(mixture.occupied[:, None], mixture.log_joint(rows), -jnp.inf)


@Program
def _log_density[Block](mixtures: Mixture[Block], rows: Block) -> Array:
    each = lax.map(lambda mixture: logsumexp(mixture.log_joint(rows), 0), mixtures)
    return logsumexp(each, 0) - jnp.log(len(each))


@Program
def _membership[Block](mixtures: Mixture[Block], owned: Array, rows: Block) -> Array:
    """Unnormalised weight of each summary cluster; `owned` (S, K, T) says which slots are its."""
    type Sums = tuple[Array, Array]

    def add(sums: Sums, inputs: tuple[Mixture[Block], Array]) -> tuple[Sums, None]:
        (top, total), scores = sums, joining(inputs[0], rows)
        new_top = jnp.maximum(top, scores.max(0))
        added = jnp.matmul(inputs[1], jnp.exp(scores - new_top), precision="highest")
        return (new_top, total * jnp.exp(top - new_top) + added), None

    size = len(jax.tree.leaves(rows)[-1])
    lowest = jnp.full(size, jnp.finfo(owned.dtype).min, owned.dtype)
    start = lowest, jnp.zeros((owned.shape[1], size), owned.dtype)
    return lax.scan(add, start, (mixtures, owned))[0][1]


class Predictive[Encoded, Block](ABC):
    """The distribution of one more row, averaged over S mixtures.

    Args:
        owner: (S, T) the summary cluster that each slot belongs to.
    """

    def __init__(self, owner: np.ndarray, num_clusters: int, dtype: np.dtype) -> None:
        self._owner = owner
        owned = owner[:, None, :] == np.arange(num_clusters)[:, None]
        self._owned = jax.device_put(owned.astype(dtype))

    @abstractmethod
    def _blocks(self, x: Encoded) -> Iterator[tuple[Mixture[Block], Block, int]]:
        """The stacked mixtures, a padded block as long as its last leaf, and its true length."""

    def log_density(self, x: Encoded) -> np.ndarray:
        """(M,) log density of encoded rows, with the chance of a new cluster included."""
        parts = [np.asarray(_log_density(each, rows))[:n] for each, rows, n in self._blocks(x)]
        return np.concatenate(parts, dtype=np.float64)

    def membership(self, x: Encoded) -> Iterator[np.ndarray]:
        """Block by block, the probability of each summary cluster, given that the row joins one."""
        for mixtures, rows, length in self._blocks(x):
            weights = np.asarray(_membership(mixtures, self._owned, rows), np.float64)
            yield (weights / weights.sum(0)).T[:length]


class Scorer(Protocol):
    """What one posterior says of its own rows, and of new ones."""

    @property
    def predictive(self) -> Predictive:
        """The distribution of one more row."""

    def left_out(self) -> np.ndarray:
        """(S, M) the log density of some rows, in their units, given the others' labels."""

    def log_likelihoods(self) -> Array:
        """(S,) log p(encoded rows | labels) of the draws of a variational fit."""


@Program
def log_priors(law: Law, draws: Array, order: Array, *, num_slots: int, normalized: bool) -> Array:
    """(S,) log probability of each of the draws, as the sampler records it."""
    sums = lax.map(lambda z: law.log_terms(counting.ranks(z[order], num_slots)).sum(), draws)
    return sums - (law.log_constant(len(order)) if normalized else 0)
