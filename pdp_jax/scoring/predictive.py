"""What the draws say about rows: the posterior predictive density, and cluster membership."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from pdp_jax.likelihoods.base import (
    Likelihood,
    Stats,
    block_size,
    cells_of,
    densities,
    summarize_observed,
)
from pdp_jax.likelihoods.gaps import allowing
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions import counting
from pdp_jax.partitions.summary import owners
from pdp_jax.priors.laws import Law

_BLOCK_CELLS = 2**18


class Draws(NamedTuple):
    """Draws along a leading axis: labels in the caller's row order, and the hyperparameters."""

    labels: Any
    law: Law
    likelihood: Any

    def pooled(self) -> Draws:
        """The draws of all chains, from draws with leading axes (chains, samples)."""
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), self)

    def spaced(self, most: int) -> Draws:
        """At most `most` draws, evenly spread over the chains and their length."""
        count = len(self.labels)
        return take(self, np.linspace(0, count - 1, min(most, count)).astype(int))


class _Mixture(NamedTuple):
    likelihood: Likelihood
    predictors: Any
    log_weights: Array
    occupied: Array
    stats: Stats


def log_shares(law: Law, sizes: Array) -> Array:
    """The log probability that one more row takes each slot."""
    return jax.nn.log_softmax(law.log_slot_weights(sizes))


def slots_for(labels: np.ndarray) -> int:
    """Room for every label and one more, in a few sizes that share compiled code."""
    return max(8, 2 ** (int(labels.max()) + 1).bit_length())


def _mixture(law: Law, likelihood: Likelihood, stats: Stats, sizes: Array) -> _Mixture:
    return _Mixture(
        likelihood, densities(likelihood, stats), log_shares(law, sizes), sizes > 0, stats
    )


@partial(jax.jit, static_argnums=2)
def _mixtures(x: Array, draws: Draws, num_slots: int) -> _Mixture:
    def mixture(draw: Draws) -> _Mixture:
        stats = summarize_observed(draw.likelihood, x, draw.labels, num_slots)
        return _mixture(draw.law, draw.likelihood, stats, counting.sizes(draw.labels, num_slots))

    return lax.map(mixture, draws)


@jax.jit
def _only_mixture(law: Law, likelihood: Likelihood, stats: Stats, sizes: Array) -> _Mixture:
    return take(_mixture(law, likelihood, stats, sizes), None)


def _log_joint(mixture: _Mixture, rows: Array) -> Array:
    return (
        cells_of(mixture.likelihood).predictive_scores(mixture.predictors, rows)
        + mixture.log_weights[:, None]
    )


@jax.jit
def _log_density(mixtures: _Mixture, rows: Array) -> Array:
    each = lax.map(lambda mixture: logsumexp(_log_joint(mixture, rows), 0), mixtures)
    return logsumexp(each, 0) - jnp.log(len(each))


@jax.jit
def _membership(mixtures: _Mixture, owned: Array, rows: Array) -> Array:
    """Unnormalised weight of each summary cluster; `owned` (S, K, T) says which slots are its."""

    def add(carry: tuple[Array, Array], inputs: tuple[_Mixture, Array]) -> tuple[Any, None]:
        (top, total), (mixture, owner) = carry, inputs
        scores = jnp.where(mixture.occupied[:, None], _log_joint(mixture, rows), -jnp.inf)
        new_top = jnp.maximum(top, scores.max(0))
        added = jnp.matmul(owner, jnp.exp(scores - new_top), precision="highest")
        return (new_top, total * jnp.exp(top - new_top) + added), None

    lowest = jnp.full(len(rows), jnp.finfo(rows.dtype).min)
    start = lowest, jnp.zeros((owned.shape[1], len(rows)), rows.dtype)
    return lax.scan(add, start, (mixtures, owned))[0][1]


@jax.jit
def _imputed(mixtures: _Mixture, draw: Array, key: Array, rows: Array) -> tuple[Array, Array]:
    """Under one mixture, an occupied slot for each row, and the row with its gaps drawn there."""
    mixture, keys = take(mixtures, draw), jax.random.split(key, 3)
    likelihood, stats = (
        mixture.likelihood,
        jax.vmap(cells_of(mixture.likelihood).adopt)(mixture.stats),
    )
    scores = jnp.where(mixture.occupied[:, None], _log_joint(mixture, rows), -jnp.inf)
    slots = jax.random.categorical(keys[0], scores, 0)
    parameters = jax.vmap(likelihood.sample_parameters)(
        jax.random.split(keys[1], len(scores)), stats
    )
    return slots, cells_of(likelihood).impute(keys[2], parameters, rows, slots)


class Predictive:
    """The distribution of one more row, averaged over S mixtures.

    Args:
        mixtures: Each with T slots, of which at least one is empty.
        owner: (S, T) the summary cluster that each slot belongs to.
        width: The number of encoded columns.
    """

    def __init__(
        self, mixtures: _Mixture, owner: np.ndarray, num_clusters: int, width: int
    ) -> None:
        self._mixtures, self._dtype = mixtures, mixtures.log_weights.dtype
        self._owner = owner
        self._block = max(64, _BLOCK_CELLS // (owner.shape[1] * width))
        owned = owner[:, None, :] == np.arange(num_clusters)[:, None]
        self._owned = jax.device_put(owned.astype(self._dtype))

    @classmethod
    def of_draws(cls, x: Array, draws: Draws, labels: np.ndarray) -> Predictive:
        """From draws of the whole posterior, and their summary `labels`."""
        # The fewer the rows, the more the draws differ, and the cheaper they are to average.
        draws = draws.spaced(int(np.clip(2**15 // len(x), 16, 2048)))
        num_slots = slots_for(draws.labels)
        owner = np.stack([owners(labels, draw, num_slots) for draw in draws.labels])
        return cls(_mixtures(x, draws, num_slots), owner, labels.max() + 1, x.shape[1])

    @classmethod
    def of_slots(
        cls,
        model: tuple[Law, Likelihood],
        stats: Stats,
        sizes: np.ndarray,
        owner: np.ndarray,
        width: int,
    ) -> Predictive:
        """From one set of occupied slots."""
        extra = slots_for(np.arange(len(sizes))) - len(sizes)
        stats, sizes, owner = jax.tree.map(
            lambda leaf: np.pad(leaf, [(0, extra)] + [(0, 0)] * (leaf.ndim - 1)),
            (stats, sizes, owner),
        )
        return cls(_only_mixture(*model, stats, sizes), owner[None], owner.max() + 1, width)

    def _blocks(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Blocks padded to one of two sizes, each with its true length."""
        size = 64 if len(x) <= 256 else self._block
        for start in range(0, len(x), size):
            block = x[start : start + size].astype(self._dtype)
            yield np.pad(block, ((0, size - len(block)), (0, 0)), "edge"), len(block)

    def _ready(self, x: np.ndarray) -> _Mixture:
        return self._mixtures._replace(likelihood=allowing(self._mixtures.likelihood, x))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """(M,) log density of encoded rows, with the chance of a new cluster included."""
        mixtures = self._ready(x)
        parts = [np.asarray(_log_density(mixtures, rows))[:n] for rows, n in self._blocks(x)]
        return np.concatenate(parts, dtype=np.float64)

    def membership(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """Block by block, the probability of each summary cluster, given that the row joins one."""
        mixtures = self._ready(x)
        for rows, length in self._blocks(x):
            weights = np.asarray(_membership(mixtures, self._owned, rows), np.float64)
            yield (weights / weights.sum(0)).T[:length]

    def impute(self, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """One draw of each row's summary cluster, and of the rows with their gaps filled."""
        mixtures, labels, filled = self._ready(x), [], []
        for rows, length in self._blocks(x):
            draw, key = rng.integers(len(self._owner)), jax.random.key(rng.integers(2**31))
            slots, rows = jax.device_get(_imputed(mixtures, draw, key, rows))
            labels.append(self._owner[draw, slots[:length]])
            filled.append(rows[:length])
        return np.concatenate(labels), np.concatenate(filled, dtype=np.float64)


def leave_one_out(x: Array, draws: Draws, points: np.ndarray) -> np.ndarray:
    """The log density of each of `points` as a new row, given all the other rows.

    This is the harmonic mean, over draws, of its density given the other rows' labels.
    """
    draws = draws.spaced(int(np.clip(2**22 // (len(points) * x.shape[1] ** 2), 16, 128)))
    num_slots = max(32, slots_for(draws.labels))
    return np.asarray(_leave_one_out(x, draws, points, num_slots), np.float64)


@partial(jax.jit, static_argnums=3)
def _leave_one_out(x: Array, draws: Draws, points: Array, num_slots: int) -> Array:
    def held_out(draw: Draws) -> Array:
        likelihood, slots = draw.likelihood, jnp.arange(num_slots)
        stats = summarize_observed(likelihood, x, draw.labels, num_slots)
        sizes = counting.sizes(draw.labels, num_slots)

        def one(inputs: tuple[Array, Array, Array]) -> Array:
            row, label, scores = inputs
            cluster = take(stats, label[None])
            alone = cells_of(likelihood).accumulate_after(
                cluster, row[None], jnp.zeros(1, label.dtype), 1
            )
            rest = densities(
                likelihood, jax.vmap(partial(likelihood.combine, sign=-1))(cluster, alone)
            )
            own = cells_of(likelihood).predictive_scores(rest, row[None])[0, 0]
            shares = log_shares(draw.law, sizes - (slots == label))
            return logsumexp(jnp.where(slots == label, own, scores) + shares)

        scores = cells_of(likelihood).predictive_scores(densities(likelihood, stats), x[points]).T
        inputs = (x[points], draw.labels[points], scores)
        return lax.map(one, inputs, batch_size=block_size(likelihood, x))

    return jnp.log(len(draws.labels)) - logsumexp(-lax.map(held_out, draws), 0)
