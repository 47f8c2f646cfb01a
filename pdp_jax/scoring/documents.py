"""What the draws of a fit say about documents, new or fitted."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import sparse
from scipy.special import logsumexp, softmax

from pdp_jax.data.documents import Documents
from pdp_jax.data.posterior import Draws, Posterior
from pdp_jax.documents import urns
from pdp_jax.documents.corpus import Corpus
from pdp_jax.documents.model import WordModel
from pdp_jax.documents.urns import Urns
from pdp_jax.numerics.pytrees import take
from pdp_jax.partitions.padding import slots_for
from pdp_jax.partitions.summary import owners
from pdp_jax.scoring.predictive import Predictive
from pdp_jax.support.counts import fingerprints
from pdp_jax.support.programs import Program

_STORED_CELLS = 2**25
_WORKING_CELLS = 2**20
_TOKENS_PER_CALL = 2**12  # Short calls, for Ctrl-C.
_NUM_RESAMPLES = 200
_LEFT_OUT = 500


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


@Program
def _restored(keys: Array, corpus: Corpus, draws: Draws, *, num_slots: int) -> Urns:
    return lax.map(lambda a: urns.restore(a[0], corpus, a[1], num_slots)[0], (keys, draws))


type _Block = tuple[Corpus, np.ndarray, np.ndarray]
"""New documents, the ones to score, and a random stream for each."""


class _Mixture(NamedTuple):
    """The slots of all draws side by side, since a document is read against them all at once."""

    keys: Array
    states: Urns
    occupied: Array

    def log_joint(self, rows: _Block) -> Array:
        each = jax.vmap(urns.log_joint, (0, 0, None, None, None))
        joints = lax.map(lambda own: each(self.keys, self.states, rows[0], *own).ravel(), rows[1:])
        return joints.T - math.log(len(self.keys))


class DocumentPredictive(Predictive[sparse.csr_array, _Block]):
    """The distribution of one more document, averaged over draws whose summary is `labels`."""

    def __init__(self, data: Documents, draws: Draws, labels: np.ndarray) -> None:
        draws, self._base = _affordable(data, draws, 1024), data.base
        count, num_slots = len(draws.labels), slots_for(draws.labels)
        states = _restored(_keys(count), data.unshuffled, draws, num_slots=num_slots)
        # Documents without words neither make a slot a cluster nor say which one it is.
        labels, worded = labels[~data.empty], draws.labels[:, ~data.empty]
        owner = np.concatenate([owners(labels, draw, num_slots) for draw in worded])
        sizes = jnp.asarray(np.ravel([np.bincount(draw, minlength=num_slots) for draw in worded]))
        self._mixtures = take(_Mixture(_keys(count, 1), states, sizes > 0), None)
        super().__init__(owner[None], labels.max() + 1, data.unshuffled.dtype)

    def _blocks(self, x: sparse.csr_array) -> Iterator[tuple[_Mixture, _Block, int]]:
        new, streams = Corpus.of(x, self._base), fingerprints(x).astype(np.int32)
        size = int(np.clip(_WORKING_CELLS // self._owner.size, 1, 64))
        for start in range(0, len(new), size):
            block = np.minimum(np.arange(start, start + size), len(new) - 1)
            yield self._mixtures, (new, block, streams[block]), len(new) - start


class DocumentScorer:
    """The `Scorer` of a posterior of documents."""

    def __init__(self, data: Documents, found: Posterior[WordModel]) -> None:
        self._data, self._draws, self._labels = data, found.pooled(), found.labels

    @cached_property
    def predictive(self) -> DocumentPredictive:
        return DocumentPredictive(self._data, self._draws, self._labels)

    def left_out(self) -> np.ndarray:
        rows = np.random.default_rng(0).permutation(self._data.num_rows)[:_LEFT_OUT]
        draws = _affordable(self._data, self._draws, 128)
        keys, num_slots = _keys(len(draws.labels)), slots_for(draws.labels)
        logs = _left_out(keys, self._data.unshuffled, draws, rows, num_slots=num_slots)
        return np.asarray(logs, np.float64)

    def log_likelihoods(self) -> Array:
        keys, num_slots = _keys(len(self._draws.labels)), slots_for(self._draws.labels)
        return _log_likelihoods(keys, self._data.unshuffled, self._draws, num_slots=num_slots)


@Program
def _particles(
    keys: Array, corpus: Corpus, draws: Draws, new: Corpus, *, num_slots: int
) -> tuple[Array, Array]:
    def particle(inputs: tuple[Array, Draws]) -> tuple[Array, Array]:
        old_key, new_key = jax.random.split(inputs[0])
        return urns.in_turn(new_key, urns.restore(old_key, corpus, inputs[1], num_slots)[0], new)

    return lax.map(particle, (keys, draws))


def held_out(
    data: Documents, draws: Draws, counts: sparse.csr_array, num_particles: int, seed: int
) -> HeldOut:
    """Sequential importance sampling, with each particle starting from one of `draws`."""
    new, keys = Corpus.of(counts, data.base), _keys(num_particles, seed)
    chosen = np.linspace(0, len(draws.labels) - 1, num_particles).astype(int)
    num_slots, limit = slots_for(draws.labels), draws.law.max_clusters
    size = max(1, _TOKENS_PER_CALL // (data.counts.sum() + counts.sum()))
    logs: list[float] = []
    while len(logs) < num_particles:
        num_slots, part = min(num_slots, limit or num_slots), np.s_[len(logs) : len(logs) + size]
        factors, full = _particles(
            keys[part], data.unshuffled, take(draws, chosen[part]), new, num_slots=num_slots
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


@Program
def _left_out(
    keys: Array, corpus: Corpus, draws: Draws, documents: Array, *, num_slots: int
) -> Array:
    def each(inputs: tuple[Array, Draws]) -> Array:
        (old_key, new_key), draw = jax.random.split(inputs[0]), inputs[1]
        state, drawn = urns.restore(old_key, corpus, draw, num_slots)
        return urns.left_out(new_key, state, corpus, drawn, draw.labels, documents)

    return lax.map(each, (keys, draws))


@Program
def _log_likelihoods(keys: Array, corpus: Corpus, draws: Draws, *, num_slots: int) -> Array:
    def each(inputs: tuple[Array, Draws]) -> Array:
        key, draw = inputs
        state, drawn = urns.restore(key, corpus, draw, num_slots)
        cells = state.counts.at_tokens(corpus, drawn, draw.labels)
        return draw.likelihood.log_likelihood(corpus, cells, drawn)

    return lax.map(each, (keys, draws))
