"""What the draws of a fit say about documents, new or fitted."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax
from scipy import sparse
from scipy.special import logsumexp, softmax

from pdp_jax.data.documents import Documents
from pdp_jax.documents import urns
from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.urns import Urns
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions import counting
from pdp_jax.partitions.summary import owners
from pdp_jax.scoring.predictive import Draws, slots_for
from pdp_jax.support.counts import fingerprints

_STORED_CELLS = 2**25
_WORKING_CELLS = 2**20
_NUM_RESAMPLES = 200


class HeldOut(NamedTuple):
    """The log probability of some documents together.

    Attributes:
        log_probability: The log of an unbiased estimate, which errs low if `ess` is small.
        error: Its Monte Carlo standard error, by a bootstrap over the particles.
        per_word: `log_probability` over the number of tokens.
        ess: The effective number of particles.
    """

    log_probability: float
    error: float
    per_word: float
    ess: float


def _keys(count: int, seed: int = 0) -> Array:
    return jax.random.split(jax.random.key(seed), count)


def _affordable(data: Documents, draws: Draws, most: int) -> Draws:
    """As many draws as are worth restoring."""
    cells = data.width * slots_for(draws.labels) + 4 * data.counts.sum()
    return draws.spaced(int(np.clip(_STORED_CELLS // cells, 4, most)))


@partial(jax.jit, static_argnums=3)
def _restored(keys: Array, corpus: Corpus, draws: Draws, num_slots: int) -> Urns:
    return lax.map(lambda a: urns.restore(a[0], corpus, a[1], num_slots)[0], (keys, draws))


@jax.jit
def _log_joints(keys: Array, states: Urns, new: Corpus, documents: Array, streams: Array) -> Array:
    each = jax.vmap(urns.log_joint, (0, 0, None, None, None))
    return lax.map(lambda a: each(keys, states, new, *a), (documents, streams))


class DocumentPredictive:
    """The distribution of one more document, averaged over draws whose summary is `labels`."""

    def __init__(self, data: Documents, draws: Draws, labels: np.ndarray) -> None:
        draws, self._base = _affordable(data, draws, 1024), data.base
        self._keys, num_slots = _keys(len(draws.labels), 1), slots_for(draws.labels)
        self._states = _restored(_keys(len(self._keys)), data.unshuffled, draws, num_slots)
        # Documents without words neither make a slot a cluster nor say which one it is.
        labels, worded = labels[~data.empty], np.asarray(draws.labels)[:, ~data.empty]
        owner = np.concatenate([owners(labels, draw, num_slots) for draw in worded])
        self._occupied = np.ravel([np.bincount(draw, minlength=num_slots) for draw in worded]) > 0
        shape = len(owner), labels.max() + 1
        self._owned = sparse.csr_array((np.ones(len(owner)), (np.arange(len(owner)), owner)), shape)

    def _blocks(self, counts: sparse.csr_array) -> Iterator[np.ndarray]:
        """For some documents at a time, their log joint with each slot of each draw."""
        new, streams = Corpus.of(counts, self._base), fingerprints(counts).astype(np.int32)
        size = int(np.clip(_WORKING_CELLS // len(self._occupied), 1, 64))
        for start in range(0, len(new), size):
            block = np.minimum(np.arange(start, start + size), len(new) - 1)
            joint = _log_joints(self._keys, self._states, new, block, streams[block])
            yield np.asarray(joint, np.float64).reshape(size, -1)[: len(new) - start]

    def log_density(self, counts: sparse.csr_array) -> np.ndarray:
        """(M,) log probability of each document's words, with new clusters included."""
        sums = np.concatenate([logsumexp(joint, 1) for joint in self._blocks(counts)])
        return sums - np.log(len(self._keys))

    def membership(self, counts: sparse.csr_array) -> Iterator[np.ndarray]:
        """Block by block, the probability of each summary cluster, given that it joins one."""
        for joint in self._blocks(counts):
            yield softmax(np.where(self._occupied, joint, -np.inf), 1) @ self._owned


@partial(jax.jit, static_argnums=4)
def _particles(
    keys: Array, corpus: Corpus, draws: Draws, new: Corpus, num_slots: int
) -> tuple[Array, Array]:
    def particle(inputs: tuple[Array, Draws]) -> tuple[Array, Array]:
        old_key, new_key = jax.random.split(inputs[0])
        return urns.in_turn(new_key, urns.restore(old_key, corpus, inputs[1], num_slots)[0], new)

    return lax.map(particle, (keys, draws))


def held_out(
    data: Documents, draws: Draws, counts: sparse.csr_array, num_particles: int, seed: int
) -> HeldOut:
    """Sequential importance sampling, with each particle starting from one of `draws`."""
    new, keys, limit = (
        Corpus.of(counts, data.base),
        _keys(num_particles, seed),
        draws.law.max_clusters,
    )
    chosen = np.linspace(0, len(draws.labels) - 1, num_particles).astype(int)
    logs: list[float] = []
    num_slots = slots_for(draws.labels)
    size = max(
        1, _WORKING_CELLS // 2**8 // (data.counts.sum() + counts.sum())
    )  # Short calls, for Ctrl-C.
    while len(logs) < num_particles:
        num_slots, part = min(num_slots, limit or num_slots), np.s_[len(logs) : len(logs) + size]
        factors, full = _particles(
            keys[part], data.unshuffled, take(draws, chosen[part]), new, num_slots
        )
        if full.any():
            num_slots *= 2
        else:
            logs.extend(np.asarray(factors, np.float64).sum(1))
    estimate, ess = logsumexp(logs) - np.log(len(logs)), 1 / (softmax(logs) ** 2).sum()
    per_word = estimate / max(counts.sum(), 1)
    return HeldOut(*map(float, (estimate, _error(np.array(logs)), per_word, ess)))


def _error(logs: np.ndarray) -> float:
    """Of the log of a mean of exponentials.

    Where one particle outweighs the rest, resampling sees only its lead over the next, which may
    be small by chance. So the logs are also simulated from a normal, and the larger error stands.
    """
    rng, shape = np.random.default_rng(0), (_NUM_RESAMPLES, len(logs))
    trials = rng.choice(logs, shape), rng.normal(0, logs.std(ddof=1), shape)
    return max(logsumexp(trial, 1).std() for trial in trials)


@partial(jax.jit, static_argnums=4)
def _left_out(keys: Array, corpus: Corpus, draws: Draws, documents: Array, num_slots: int) -> Array:
    def each(inputs: tuple[Array, Draws]) -> Array:
        (old_key, new_key), draw = jax.random.split(inputs[0]), inputs[1]
        state, drawn = urns.restore(old_key, corpus, draw, num_slots)
        return urns.left_out(new_key, state, corpus, drawn, draw.labels, documents)

    return lax.map(each, (keys, draws))


def leave_one_out(data: Documents, draws: Draws, documents: np.ndarray) -> np.ndarray:
    """As `predictive.leave_one_out`, for documents."""
    draws = _affordable(data, draws, 128)
    logs = _left_out(
        _keys(len(draws.labels)), data.unshuffled, draws, documents, slots_for(draws.labels)
    )
    return np.log(len(logs)) - logsumexp(-np.asarray(logs, np.float64), 0)


@partial(jax.jit, static_argnums=(4, 5))
def _joints(
    keys: Array, corpus: Corpus, draws: Draws, order: Array, num_slots: int, normalized: bool
) -> tuple[Array, Array]:
    def each(inputs: tuple[Array, Draws]) -> tuple[Array, Array]:
        key, (labels, law, model) = inputs
        state, drawn = urns.restore(key, corpus, inputs[1], num_slots)
        log_likelihood = model.log_likelihood(
            corpus, state.counts.at_tokens(corpus, drawn, labels), drawn
        )
        ranks = counting.ranks(labels[order], num_slots)
        log_prior = law.log_prob(ranks) if normalized else law.log_terms(ranks).sum()
        return log_likelihood + log_prior, log_likelihood

    return lax.map(each, (keys, draws))


def log_joints(
    data: Documents, draws: Draws, order: np.ndarray, normalized: bool
) -> tuple[Array, Array]:
    """The log joint and the log likelihood of each draw, as the sampler records them."""
    return _joints(
        _keys(len(draws.labels)), data.unshuffled, draws, order, slots_for(draws.labels), normalized
    )
